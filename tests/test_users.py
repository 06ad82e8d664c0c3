"""User ids, erasure, retention, API keys and health checks."""

import sqlite3
import stat
from contextlib import closing

import pytest

from tests.support.api import (
    UserClient,
    assert_json_response,
    assert_problem_response,
    start_test_client,
    wait_until,
)
from tests.support.audio import synthesize_wav
from tests.support.database import execute_sql, read_data_files
from tests.support.server import API_KEY, build_auth_header

CLIP = synthesize_wav()


@pytest.mark.parametrize(
    "user_id",
    ["a@example.com", "+15550100", "방재훈", "PJSIP/1001", "50%25 off?", "x'; DROP TABLE users;--"],
)
def test_user_id_accepts_arbitrary_text(client, user_id):
    user = UserClient(client, user_id)
    assert user.add_sample(CLIP)["user_id"] == user.get_json()["id"] == user_id


@pytest.mark.parametrize("escaped_id", ["a%00b", "a%0Ab", "%FF", "%20", "x" * 257])
def test_invalid_user_id_is_rejected(client, escaped_id):
    response = client.post(f"/users/{escaped_id}/samples", content=CLIP)
    assert_problem_response(response, 422, "invalid_user_id")


def test_user_list_is_paginated_with_sample_counts(data_dir):
    with start_test_client(data_dir) as client:
        for user_id, label in [("b", "sad"), ("+a", ""), ("é", ""), ("b", "")]:
            UserClient(client, user_id).add_sample(CLIP, label)
        first_page = assert_json_response(client.get("/users?limit=2"))
        last_page = assert_json_response(client.get(f"/users?limit=2&cursor={first_page['next']}"))

    users = first_page["items"] + last_page["items"]
    counts = [(user["id"], user["samples"], user["labeled_samples"]) for user in users]
    assert counts == [("+a", 1, 0), ("b", 2, 1), ("é", 1, 0)]
    assert last_page["next"] is None


def test_erasure_removes_all_data_and_allows_id_reuse(data_dir):
    with start_test_client(data_dir) as client:
        user = UserClient(client)
        sample = user.add_sample(CLIP, "anger")
        flac = client.get(f"{user.url}/samples/{sample['id']}/audio").content

        assert client.delete(user.url).status_code == 204

        assert user.id.encode() not in read_data_files(data_dir)
        assert flac[9000:9064] not in read_data_files(data_dir)
        for table in ("users", "samples", "sample_audio", "models"):
            assert execute_sql(data_dir, f"SELECT * FROM {table}") == []
        assert user.add_sample(CLIP, "sadness")["prediction"] == sample["prediction"]
        assert "anger" in user.get_json("/model")["absent_emotions"]


@pytest.mark.parametrize("path", ["", "/model", "/predict", "/profile", "/samples", "/samples/1"])
def test_unknown_user_returns_404(user, path):
    assert_problem_response(user.client.get(user.url + path), 404, "user_not_found")


@pytest.mark.parametrize(
    "authorization", ["", "Bearer", "Bearer wrong", f"Basic {API_KEY}", API_KEY]
)
def test_routes_other_than_health_checks_require_api_key(client, authorization):
    paths = assert_json_response(client.get("/openapi.json"))["paths"]
    statuses = {
        (path, client.request(method, path, headers={"Authorization": authorization}).status_code)
        for path, methods in paths.items()
        for method in methods
    }
    assert statuses == {(path, 200 if path in ("/healthz", "/readyz") else 401) for path in paths}


def test_unauthorized_response_names_bearer_scheme(client):
    response = client.get("/users", headers={"Authorization": ""})
    assert "Authorization: Bearer" in assert_problem_response(response, 401, "unauthorized")
    assert response.headers["www-authenticate"] == "Bearer"


@pytest.mark.sqlite
def test_generated_api_key_is_private_and_persistent(tmp_path):
    data_dir = tmp_path / "new"
    with start_test_client(data_dir, api_keys=()) as client:
        headers = build_auth_header((data_dir / "api-key").read_text().strip())
        assert client.get("/users").status_code == 401
        assert client.get("/users", headers=headers).status_code == 200
        assert {stat.S_IMODE(path.stat().st_mode) for path in data_dir.iterdir()} == {0o600}
    with start_test_client(data_dir, api_keys=()) as client:
        assert client.get("/users", headers=headers).status_code == 200


def test_every_configured_api_key_authorizes(data_dir):
    with start_test_client(data_dir, api_keys="one, two,") as client:
        statuses = [
            client.get("/users", headers=build_auth_header(api_key)).status_code
            for api_key in ("one", "two", "", "one, two")
        ]
    assert statuses == [200, 200, 401, 401]


def test_missing_table_fails_readiness_but_not_liveness(data_dir, caplog):
    with start_test_client(data_dir) as client:
        execute_sql(data_dir, "ALTER TABLE users RENAME TO renamed")
        response = client.get("/readyz")
        assert_problem_response(response, 503, "database_unavailable")
        assert response.headers["retry-after"]
        assert client.get("/healthz").status_code == 200
        # On other routes it is a bug, which clients must not retry.
        assert_problem_response(client.get("/users"), 500, "internal_error")
    assert "Traceback" in caplog.text


@pytest.mark.sqlite
def test_erased_bytes_leave_files_after_long_read_ends(data_dir):
    with start_test_client(data_dir) as client:
        users = [UserClient(client) for _ in range(12)]
        for user in 2 * users:
            user.add_sample(CLIP)

        def is_in_files(user):
            return user.id.encode() in read_data_files(data_dir)

        erased_users = users[::6]
        with closing(sqlite3.connect(data_dir / "tonefit.db")) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM users").fetchall()
            for user in erased_users:
                assert client.delete(user.url).status_code == 204
            assert is_in_files(erased_users[0])
        wait_until(lambda: not any(map(is_in_files, erased_users)))
        assert is_in_files(users[1])


def test_retention_deletes_only_old_unlabeled_samples(data_dir):
    with start_test_client(data_dir) as client:
        user = UserClient(client, "alice").enroll_samples()
        query = "SELECT flac FROM sample_audio JOIN samples ON id = sample_id WHERE label IS NULL"
        [(flac,)] = execute_sql(data_dir, query)
        execute_sql(data_dir, "UPDATE samples SET created_at = '2020-01-01 00:00:00'")
        recent_sample = user.add_sample(synthesize_wav(seed=5))
    with start_test_client(data_dir) as client:
        assert UserClient(client, "alice").get_json("/model")["unlabeled_samples"] == 2
    with start_test_client(data_dir, retention_days=30) as client:
        user = UserClient(client, "alice")
        wait_until(lambda: user.get_json("/model")["unlabeled_samples"] == 1)
        assert user.list_samples(labeled=False) == [recent_sample]
        assert user.get_json()["labeled_samples"] == 2
    assert flac[9000:9064] not in read_data_files(data_dir)
