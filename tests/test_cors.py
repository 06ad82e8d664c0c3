"""Cross-origin requests, and the static files that need no API key."""

import pytest

from tests.support.api import assert_problem_response, start_test_client

pytestmark = pytest.mark.sqlite

ORIGIN = "https://app.example.com"
ALLOW_ORIGIN_HEADER = "access-control-allow-origin"


def send_preflight(client, origin):
    headers = {
        "Origin": origin,
        "Authorization": "",
        "Access-Control-Request-Method": "PATCH",
        "Access-Control-Request-Headers": "authorization,idempotency-key",
    }
    return client.options("/users/alice/samples/1", headers=headers)


def test_cors_allows_no_origin_by_default(client):
    assert ALLOW_ORIGIN_HEADER not in send_preflight(client, ORIGIN).headers
    assert ALLOW_ORIGIN_HEADER not in client.get("/users", headers={"Origin": ORIGIN}).headers


def test_cors_normalizes_configured_origins_and_covers_errors(data_dir):
    origins = "HTTPS://App.Example.com:443/, capacitor://localhost"
    with start_test_client(data_dir, cors_origins=origins) as client:
        for origin in (ORIGIN, "capacitor://localhost"):
            assert send_preflight(client, origin).headers[ALLOW_ORIGIN_HEADER] == origin
        assert ALLOW_ORIGIN_HEADER not in send_preflight(client, f"{ORIGIN}.org").headers
        response = client.get("/users", headers={"Origin": ORIGIN, "Authorization": ""})
    assert_problem_response(response, 401, "unauthorized")
    assert response.headers[ALLOW_ORIGIN_HEADER] == ORIGIN


@pytest.mark.parametrize(
    "path",
    [
        "/console/%2E%2E/settings.py",
        "/console/..%2Fsettings.py",
        "/docs/%2E%2E/users",
        "/console/%00",
    ],
)
def test_static_routes_reject_path_traversal(client, path):
    assert client.get(path, headers={"Authorization": ""}).status_code == 404
