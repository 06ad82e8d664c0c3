"""User tokens and sign-in codes: scope, expiry and revocation."""

import time
from datetime import UTC, datetime

import pytest
from websockets import InvalidStatus

from tests.support.api import UserClient, assert_json_response, assert_problem_response, wait_until
from tests.support.audio import PCM_PARAMS, synthesize_wav
from tests.support.database import read_data_files
from tests.support.server import API_KEY, build_auth_header
from tests.support.streaming import (
    STOP_MESSAGE,
    connect_websocket,
    open_stream,
    send_and_collect_events,
)
from tonefit.core.credentials import create_sign_in_code


def send_with_token(user, token, method, path):
    return user.client.request(method, path, headers=build_auth_header(token))


def test_token_authorizes_only_its_user(client):
    user = UserClient(client, "PJSIP/1001")
    user.add_sample(synthesize_wav())
    token = user.create_token()
    paths = assert_json_response(client.get("/openapi.json"))["paths"]

    assert assert_json_response(send_with_token(user, token, "GET", f"{user.url}/samples"))["items"]
    response = send_with_token(user, token, "POST", f"{user.url}/tokens")
    assert_problem_response(response, 403, "forbidden")
    for path in paths.keys() - {"/healthz", "/readyz", "/emotions"}:
        for method in paths[path]:
            for other_id in ("PJSIP", "PJSIP%2F10011", "PJSIP%252F1001", "PJSIP/1001"):
                url = path.format(user_id=other_id, sample_id="1")
                assert_problem_response(send_with_token(user, token, method, url), 403, "forbidden")


def test_stream_token_authorizes_only_streaming(server, server_user):
    token = server_user.create_token(scope="stream")
    for method, path in [("GET", "/samples"), ("GET", "/events"), ("DELETE", "")]:
        response = send_with_token(server_user, token, method, server_user.url + path)
        assert "`stream`" in assert_problem_response(response, 403, "forbidden")
    with open_stream(server, server_user, **PCM_PARAMS, token=token) as websocket:
        assert send_and_collect_events(websocket, [STOP_MESSAGE])[0]["type"] == "summary"


def test_token_expiry_does_not_close_open_stream(server, server_user):
    response = server.client.post(f"{server_user.url}/tokens", json={"ttl_s": 2})
    issued = assert_json_response(response, 201)
    with open_stream(server, server_user, **PCM_PARAMS, token=issued["token"]) as websocket:
        wait_until(lambda: datetime.now(UTC) > datetime.fromisoformat(issued["expires_at"]))
        response = send_with_token(server_user, issued["token"], "GET", server_user.url)
        assert_problem_response(response, 401, "unauthorized")
        assert send_and_collect_events(websocket, [STOP_MESSAGE])[0]["type"] == "summary"


def test_erasure_revokes_tokens(user):
    user.add_sample(synthesize_wav())
    token = user.create_token()
    user.client.delete(user.url)
    response = send_with_token(user, token, "POST", f"{user.url}/samples")
    assert_problem_response(response, 401, "unauthorized")


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("ttl_s", 0, "invalid_parameter"),
        ("ttl_s", 10**6, "invalid_parameter"),
        ("scope", "all", "invalid_parameter"),
        ("ttl", 1, "unknown_parameter"),
    ],
)
def test_token_request_rejects_invalid_field(user, name, value, code):
    response = user.client.post(f"{user.url}/tokens", json={name: value})
    assert f"`{name}`" in assert_problem_response(response, 422, code)


def test_handshake_requires_user_token_and_persists_no_credential(server, server_user):
    token, other_token = server_user.create_token(), UserClient(server.client).create_token()
    for query, status in [
        ("", 401),
        (f"token={API_KEY}", 401),
        (f"access_token={token}", 401),
        (f"token={other_token}", 403),
    ]:
        with pytest.raises(InvalidStatus) as raised:
            connect_websocket(server.get_websocket_url(f"{server_user.url}/stream?{query}"))
        assert raised.value.response.status_code == status
    with open_stream(server, server_user, **PCM_PARAMS, token=token) as websocket:
        send_and_collect_events(websocket, [STOP_MESSAGE])
    server.client.get(f"{server_user.url}/samples?token={token}")

    assert "/stream" in server.read_log()
    log_and_database = read_data_files(server.log_path.parent)
    private_values = (token, other_token, API_KEY, server_user.id + "/")
    assert [value for value in private_values if value.encode() in log_and_database] == []


def test_rate_limit_applies_per_user_and_only_to_tokens(user):
    token, other_user = user.create_token(), UserClient(user.client)
    responses = (send_with_token(user, token, "GET", user.url) for _ in range(5_000))
    rejection = next(response for response in responses if response.status_code != 404)
    assert "200 requests" in assert_problem_response(rejection, 429, "rate_limited")
    assert rejection.headers["retry-after"]
    assert not user.exists()
    response = send_with_token(other_user, other_user.create_token(), "GET", other_user.url)
    assert_problem_response(response, 404, "user_not_found")


def test_sign_in_code_authorizes_until_expiry(client, monkeypatch):
    def list_users(code):
        return client.get("/users", headers=build_auth_header(code))

    code, now = create_sign_in_code(API_KEY), time.time()
    assert list_users(code).is_success
    prefix, expiry, signature = code.split("_")
    for forged_code in (
        create_sign_in_code("other"),
        f"{prefix}_{int(expiry) + 1}_{signature}",
        "tfs_",
        code[:-1],
    ):
        detail = assert_problem_response(list_users(forged_code), 401, "unauthorized")
        assert "`tonefit console`" in detail
    monkeypatch.setattr(time, "time", lambda: now + 12 * 3600 + 1)
    assert_problem_response(list_users(code), 401, "unauthorized")
