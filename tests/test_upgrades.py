"""Stored data survives a migration, a restore and a change of feature extractor."""

import os
import re
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import MetaData, create_engine, insert, select

from tests.support.api import UserClient, start_test_client, wait_until
from tests.support.audio import TEST_CLIP, synthesize_wav
from tests.support.database import (
    POSTGRES_URLS,
    execute_sql,
    find_postgres_bin_directory,
    get_database_settings,
    get_database_url,
)
from tests.support.docs import REPOSITORY_ROOT, extract_code_blocks
from tests.support.server import build_auth_header, build_environment
from tonefit.cli.main import main
from tonefit.datasets.corpus_file import CorpusFile, read_projection, write_corpus_file
from tonefit.db.database import Database
from tonefit.settings import BUNDLED_CORPUS_PATH

REVISIONS = sorted(path.name[:4] for path in REPOSITORY_ROOT.glob("migrations/versions/0*.py"))


def read_user_state(user):
    urls = [f"{user.url}/samples/{sample['id']}/audio" for sample in user.list_samples()]
    return user.get_json(), user.get_snapshot(), [user.client.get(url).content for url in urls]


@pytest.fixture(scope="module")
def populated_database(data_dir_factory, template_data_dir):
    """A data directory with one user, the user's token, and the user's state."""
    with start_test_client(data_dir := data_dir_factory(template_data_dir)) as client:
        user = UserClient(client, "방재훈").enroll_samples()
        return data_dir, user.create_token(ttl_s=3600), read_user_state(user)


def copy_rows(source_dir, target_dir):
    """Copy the tables and columns that the target has, except the corpus, which startup loads."""
    source_engine = create_engine(get_database_url(source_dir))
    target_engine = create_engine(get_database_url(target_dir))
    metadata = MetaData()
    metadata.reflect(target_engine)
    with source_engine.connect() as source, target_engine.begin() as target:
        for table in metadata.sorted_tables:
            if not table.name.startswith(("alembic", "corpus", "population")):
                for row in source.execute(select(table)).mappings():
                    target.execute(insert(table).values(**row))
    source_engine.dispose()
    target_engine.dispose()


@pytest.mark.parametrize("revision", REVISIONS)
def test_migration_from_revision_preserves_data(data_dir_factory, populated_database, revision):
    source_dir, token, expected_state = populated_database
    data_dir = data_dir_factory()
    with closing(Database(get_database_url(data_dir))) as database:
        database.upgrade_schema(revision)
    copy_rows(source_dir, data_dir)
    assert execute_sql(data_dir, "SELECT version_num FROM alembic_version") == [(revision,)]

    with start_test_client(data_dir) as client:
        user = UserClient(client, "방재훈")
        assert read_user_state(user) == expected_state
        response = client.get(user.url, headers=build_auth_header(token))
        assert response.is_success == (revision >= "0002")
        user.add_sample(TEST_CLIP, "sad")
    assert execute_sql(data_dir, "SELECT version_num FROM alembic_version") == [(REVISIONS[-1],)]


def test_documented_backup_of_running_server_restores(data_dir, data_dir_factory, tmp_path):
    use_postgres = data_dir in POSTGRES_URLS
    if not use_postgres and not shutil.which("sqlite3"):
        pytest.skip("requires sqlite3")
    # Four consecutive blocks: SQLite's backup and restore, then Postgres's.
    blocks = extract_code_blocks("docs/data.md", "sh")
    backup_program = "pg_dump" if use_postgres else "sqlite3"
    backup_index = next(index for index, block in enumerate(blocks) if backup_program in block)
    backup_script, restore_script = blocks[backup_index : backup_index + 2]

    def run_script(script, directory):
        environment = build_environment(data_dir=directory, **get_database_settings(directory))
        environment["PATH"] += f"{os.pathsep}{find_postgres_bin_directory()}"
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)

    with start_test_client(data_dir) as client:
        user = UserClient(client, "alice").enroll_samples()
        expected_state = read_user_state(user)
        run_script(backup_script, data_dir)
        user.add_sample(TEST_CLIP, "sad")
    for directory in (data_dir, data_dir_factory()):
        run_script(restore_script, directory)
        with start_test_client(directory) as client:
            assert read_user_state(UserClient(client, "alice")) == expected_state


def test_imported_corpus_is_reencoded_for_new_extractor(
    data_dir, tmp_path, corpus, monkeypatch, caplog
):
    (tmp_path / "a.wav").write_bytes(synthesize_wav("anger"))
    manifest = tmp_path / "custom.csv"
    manifest.write_text("\ufeffOur clips;;\r\n\r\nPath;Speaker;EMOTION\r\na.wav;1;Angry")
    environment = build_environment(data_dir=data_dir, **get_database_settings(data_dir))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert main(["corpus", "import", str(manifest)]) == 0
    projection, corpus_path = read_projection(BUNDLED_CORPUS_PATH), tmp_path / "other.npz"
    projection = replace(
        projection, matrix=projection.matrix[:, :100], scale=projection.scale[:100]
    )
    subset = corpus.select_rows(slice(None, None, 5))
    subset = replace(subset, vectors=subset.vectors[:, :100])
    write_corpus_file(CorpusFile(projection, subset), corpus_path)

    with start_test_client(data_dir, corpus_file=corpus_path):
        wait_until(
            lambda: re.search(rf"{len(subset.vectors) + 1} rows.*initial, custom", caplog.text)
        )
    assert execute_sql(data_dir, "SELECT DISTINCT length(vector) FROM corpus_rows") == [(400,)]

    # The stored population contains the source's rows, so removal must delete it too.
    assert execute_sql(data_dir, "SELECT number FROM population_pieces")
    assert main(["corpus", "remove", "custom"]) == 0
    assert execute_sql(data_dir, "SELECT number FROM population_pieces") == []
