"""Fixtures and hooks. Helpers are in `tests.support`."""

import os
import shutil
from contextlib import nullcontext

import hypothesis
import pytest

from tests.support.api import UserClient, start_server_process, start_test_client
from tests.support.browser import launch_chromium, open_monitored_page
from tests.support.cli import CommandResult
from tests.support.database import POSTGRES_URLS, start_cluster
from tests.support.server import API_KEY
from tonefit.cli.main import main
from tonefit.datasets.corpus_file import read_corpus
from tonefit.settings import BUNDLED_CORPUS_PATH


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="run the database tests on Postgres")


def pytest_configure():
    hypothesis.settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None)
    hypothesis.settings.load_profile("quick")
    # A developer's settings must not point the tests at their data. Model files are safe to share.
    for name in list(os.environ):
        if name.startswith("TONEFIT_") and name != "TONEFIT_MODEL_DIR":
            del os.environ[name]


def pytest_collection_modifyitems(config, items):
    """Deselect the other database's tests and, with `--postgres`, those that use no database."""
    use_postgres = config.getoption("postgres")
    deselected = [
        item
        for item in items
        if item.get_closest_marker("sqlite" if use_postgres else "postgres")
        or (use_postgres and "cluster" not in item.fixturenames)
    ]
    config.hook.pytest_deselected(items=deselected)
    items[:] = [item for item in items if item not in deselected]


@pytest.fixture(scope="session")
def cluster(request):
    """The Postgres cluster with `--postgres`, otherwise None."""
    with start_cluster() if request.config.getoption("postgres") else nullcontext() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def data_dir_factory(cluster, tmp_path_factory):
    """A function that creates a data directory and its database: empty, or copied from `source`."""

    def create_data_dir(source=None):
        directory = tmp_path_factory.mktemp("data")
        if source:
            shutil.copytree(source, directory, dirs_exist_ok=True)
        if cluster:
            template = POSTGRES_URLS.get(source, "template1")
            POSTGRES_URLS[directory] = cluster.create_database(template)
        return directory

    return create_data_dir


@pytest.fixture(scope="session")
def template_data_dir(data_dir_factory):
    """A data directory with the corpus loaded. Copy it with `data_dir_factory`."""
    with start_test_client(directory := data_dir_factory()):
        return directory


@pytest.fixture
def data_dir(data_dir_factory, template_data_dir, cluster):
    """A data directory for one test, with the corpus loaded."""
    directory = data_dir_factory(template_data_dir)
    yield directory
    shutil.rmtree(directory)
    if cluster:
        cluster.drop_database(POSTGRES_URLS[directory])


@pytest.fixture(scope="session")
def client(data_dir_factory, template_data_dir):
    with start_test_client(data_dir_factory(template_data_dir)) as client:
        yield client


@pytest.fixture(scope="session")
def server(data_dir_factory, template_data_dir):
    """A server subprocess, for tests that need real sockets."""
    with start_server_process(data_dir_factory(template_data_dir)) as server:
        yield server


@pytest.fixture
def user(client):
    return UserClient(client)


@pytest.fixture
def server_user(server):
    return UserClient(server.client)


@pytest.fixture(scope="session")
def corpus():
    return read_corpus(BUNDLED_CORPUS_PATH)


@pytest.fixture
def run_command(server, tmp_path, monkeypatch, capsys):
    """A function that runs `tonefit` against `server`, with `tmp_path` as working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TONEFIT_URL", server.url)
    monkeypatch.setenv("TONEFIT_API_KEY", API_KEY)
    return lambda *arguments: CommandResult(main(arguments), *capsys.readouterr())


# Not session-scoped, because Playwright's event loop would block other tests from running one.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with launch_chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_monitored_page(browser) as page:
        yield page
