"""Stored data survives restarts, and cached models are verified before use."""

import pickle
from dataclasses import replace
from unittest.mock import Mock

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from tests.support.api import UserClient, assert_problem_response, start_test_client
from tests.support.audio import TEST_CLIP, synthesize_wav
from tests.support.database import MaliciousPickle, execute_sql, get_database_url
from tonefit.adaptation.population import fit_population_prior
from tonefit.core.exceptions import ConfigurationError
from tonefit.datasets.corpus_file import CorpusFile, read_projection, write_corpus_file
from tonefit.db.models import Base
from tonefit.settings import BUNDLED_CORPUS_PATH


def read_stored_model(data_dir):
    return execute_sql(data_dir, "SELECT pickle, signature FROM models")[0]


def test_migrations_match_declared_tables(data_dir):
    engine = create_engine(get_database_url(data_dir))
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    engine.dispose()


def test_startup_rejects_database_from_newer_release(data_dir):
    execute_sql(data_dir, "UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(ConfigurationError, match="future"), start_test_client(data_dir):
        pass


def test_restart_reuses_stored_model_and_corpus(data_dir, corpus):
    with start_test_client(data_dir) as client:
        snapshot = UserClient(client, "alice").enroll_samples().get_snapshot()
    # Retraining would now produce a different model.
    execute_sql(data_dir, "UPDATE samples SET vector = ? WHERE label = 'anger'", bytes(4 * 384))

    with start_test_client(data_dir) as client:
        assert UserClient(client, "alice").get_snapshot() == snapshot

    model = pickle.loads(read_stored_model(data_dir)[0])
    assert type(model.forest.classifier).__name__ == "RandomForestClassifier"
    assert execute_sql(data_dir, "SELECT count(*) FROM corpus_rows") == [(len(corpus.vectors),)]


def test_startup_refits_population_only_if_stored_one_is_corrupt(data_dir, monkeypatch):
    fit_spy, predictions = Mock(wraps=fit_population_prior), []
    monkeypatch.setattr("tonefit.services.population.fit_population_prior", fit_spy)

    def restart_and_count_fits():
        with start_test_client(data_dir) as client:
            predictions.append(UserClient(client).predict_clip(TEST_CLIP))
        return fit_spy.call_count

    assert restart_and_count_fits() == 0
    execute_sql(data_dir, "UPDATE population_pieces SET content = ? WHERE number = 3", bytes(2**20))
    assert [restart_and_count_fits(), restart_and_count_fits()] == [1, 1]
    assert predictions[0] == predictions[1] == predictions[2]


def test_forged_corrupt_or_stale_pickle_is_replaced_without_loading(data_dir, tmp_path):
    # No model fits in this cache, so every request reads the stored one.
    with start_test_client(data_dir, model_cache_mb=0.001) as client:
        user = UserClient(client, "alice").enroll_samples()
        stale_row = read_stored_model(data_dir)
        user.add_sample(TEST_CLIP, "happiness")
        snapshot, (content, signature) = user.get_snapshot(), read_stored_model(data_dir)
        forged = pickle.dumps(MaliciousPickle(tmp_path / "unpickled"))
        for row in [(forged, signature), (content[:-9], signature), (content, b""), stale_row]:
            execute_sql(data_dir, "UPDATE models SET pickle = ?, signature = ?", *row)
            assert user.get_snapshot() == snapshot
            assert read_stored_model(data_dir) != row
    assert not (tmp_path / "unpickled").exists()


def test_pickle_from_other_scikit_learn_version_is_replaced(data_dir, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tonefit.services.population.version", lambda _: "0.1")
        with start_test_client(data_dir) as client:
            snapshot = UserClient(client, "alice").enroll_samples().get_snapshot()
    _, old_signature = read_stored_model(data_dir)
    with start_test_client(data_dir) as client:
        assert UserClient(client, "alice").get_snapshot() == snapshot
    assert read_stored_model(data_dir)[1] != old_signature


def test_reencoded_samples_match_new_uploads(data_dir, tmp_path, corpus):
    projection, corpus_path = read_projection(BUNDLED_CORPUS_PATH), tmp_path / "other.npz"
    columns = slice(199, None, -1)
    projection = replace(
        projection, matrix=projection.matrix[:, columns], scale=projection.scale[columns]
    )
    projected_corpus = replace(corpus, vectors=corpus.vectors[:, columns])
    write_corpus_file(CorpusFile(projection, projected_corpus), corpus_path)
    with start_test_client(data_dir) as client:
        original = UserClient(client, "alice").enroll_samples().get_snapshot()

    with start_test_client(data_dir, corpus_file=corpus_path) as client:
        user = UserClient(client, "alice")
        reencoded = user.get_snapshot()
        assert reencoded.sample_page == original.sample_page
        assert reencoded.clip_prediction != original.clip_prediction
        assert execute_sql(data_dir, "SELECT DISTINCT length(vector) FROM samples") == [(200 * 4,)]
        client.delete(user.url)
        uploaded = user.enroll_samples().get_snapshot()
    assert (reencoded.model, reencoded.clip_prediction) == (
        uploaded.model,
        uploaded.clip_prediction,
    )
    assert (
        reencoded.sample_prediction["probabilities"] == uploaded.sample_prediction["probabilities"]
    )


def test_labels_survive_changes_to_configured_emotions(data_dir):
    emotions, clip = "neutral, Angry, sadness, fear, frustration", synthesize_wav("happiness", 9)
    with start_test_client(data_dir, emotions=emotions) as client:
        user = UserClient(client, "alice").enroll_samples()
        probabilities = user.predict_clip(clip)["probabilities"]
        assert list(probabilities) == ["anger", "fear", "frustration", "neutral", "sadness"]
        assert probabilities["frustration"] == 0 < probabilities["fear"]
        for seed in range(3):
            user.add_sample(synthesize_wav("happiness", seed), "Frustrated")
        assert user.predict_clip(clip)["emotion"] == "frustration"
        snapshot = user.get_snapshot()

    with start_test_client(data_dir) as client:
        user = UserClient(client, "alice")
        assert user.get_json("/samples") == snapshot.sample_page
        assert user.get_json("/model")["labeled_samples"] == 2
        response = user.post_file("/samples", TEST_CLIP, label="frustration")
        assert_problem_response(response, 422, "unknown_label")

    with start_test_client(data_dir, emotions=emotions) as client:
        assert UserClient(client, "alice").get_snapshot() == snapshot


def test_startup_rejects_emotions_absent_from_corpus(data_dir):
    with (
        pytest.raises(ConfigurationError, match="TONEFIT_EMOTIONS"),
        start_test_client(data_dir, emotions="frustration"),
    ):
        pass
