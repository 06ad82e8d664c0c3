"""What every route has in common: access policy, size limits, parameters and error codes."""

import re

import pytest

from tests.support.api import UserClient, assert_json_response, assert_problem_response
from tests.support.audio import TEST_CLIP, synthesize_wav
from tests.support.docs import REPOSITORY_ROOT
from tests.support.server import build_auth_header
from tonefit.core.exceptions import TonefitError

pytestmark = pytest.mark.sqlite

MONITORING_PATHS = {"/healthz", "/readyz", "/metrics"}


@pytest.fixture(scope="module")
def operations(client):
    """The method and path pattern of each operation in the OpenAPI document."""
    paths = assert_json_response(client.get("/openapi.json"))["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_every_operation_rejects_unknown_query_parameter(client, operations, user):
    sample = user.add_sample(TEST_CLIP)
    for method, path in operations:
        if path not in MONITORING_PATHS:
            url = path.format(user_id=user.id, sample_id=sample["id"])
            body = {"label": "anger"} if method == "PATCH" else None
            response = client.request(method, url, params={"misspelled": 1}, json=body)
            assert "`misspelled`" in assert_problem_response(response, 422, "unknown_parameter")
    assert user.list_samples() == [sample]


def test_every_operation_rejects_oversized_body_without_executing(client, operations, user):
    sample = user.add_sample(TEST_CLIP)
    for method, path in operations:
        if path not in MONITORING_PATHS:
            url = path.format(user_id=user.id, sample_id=sample["id"])
            response = client.request(method, url, headers={"Content-Length": str(2**33)})
            assert_problem_response(response, 413, "content_too_large")
    assert user.list_samples() == [sample]


@pytest.mark.parametrize(
    ("path", "content_type", "size_bytes"),
    [
        ("/tokens", "application/json", 100_000),
        ("/samples", "audio/wav", 26_000_000),
        ("/samples", "multipart/form-data; boundary=x", 26_000_000),
    ],
)
def test_oversized_chunked_body_is_problem(user, path, content_type, size_bytes):
    part_header = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    chunks = iter([part_header, bytes(size_bytes)])
    headers = {"Content-Type": content_type}
    response = user.client.post(user.url + path, content=chunks, headers=headers)
    assert_problem_response(response, 413, "content_too_large")


def test_stream_token_is_forbidden_on_every_http_operation_of_its_user(client, operations, user):
    headers = build_auth_header(user.create_token(scope="stream"))
    for method, path in operations:
        if path not in {"/healthz", "/readyz", "/emotions"}:
            url = path.format(user_id=user.id, sample_id="1")
            assert_problem_response(client.request(method, url, headers=headers), 403, "forbidden")


@pytest.mark.parametrize("path", ["/metrics", "/users", "/users/other/export", "/users/other/"])
def test_head_request_has_policy_of_get_route(client, user, path):
    assert client.head(path, headers={"Authorization": ""}).status_code == 401
    assert client.head(path, headers=build_auth_header(user.create_token())).status_code == 403


def test_path_without_route_requires_api_key(client, user):
    headers = build_auth_header(user.create_token())
    assert_problem_response(client.get(f"{user.url}/new", headers=headers), 403, "forbidden")
    assert_problem_response(client.get(f"{user.url}/new"), 404, "not_found")


@pytest.mark.parametrize("use_token", [False, True])
def test_upload_with_trailing_slash_has_limit_of_its_route(server, use_token):
    user, clip = UserClient(server.client), synthesize_wav(duration_s=5)
    assert len(clip) > 100_000
    headers = build_auth_header(user.create_token()) if use_token else {}
    response = server.client.post(
        f"{user.url}/samples/", content=clip, headers=headers, follow_redirects=True
    )
    assert assert_json_response(response, 201)["duration_s"] == 5


@pytest.mark.parametrize(
    ("accept", "expected_type"),
    [
        ("*/*", "application/json"),
        ("text/*", "text/vtt"),
        ("TEXT/CSV", "text/csv"),
        ("text/*, text/vtt;q=0", "text/csv"),
        ("application/json, text/plain, */*", "application/json"),
        ("text/csv, application/json", "text/csv"),
        ("application/x-ndjson, application/json", "application/x-ndjson"),
        ("text/csv;q=0.9, */*", "text/csv"),
        ("text/csv; charset=utf-8, junk", "text/csv"),
        ("text/csv;q=0", "application/json"),
        ("image/png", "application/json"),
        ("not a media type;;q=", "application/json"),
    ],
)
def test_timeline_format_is_negotiated(user, accept, expected_type):
    response = user.client.post(
        f"{user.url}/timeline", content=TEST_CLIP, headers={"Accept": accept}
    )
    assert response.status_code == 200
    assert response.headers["content-type"].partition(";")[0] == expected_type


def test_documented_error_codes_are_those_of_exception_classes():
    def collect_codes(error_type):
        subclass_codes = map(collect_codes, error_type.__subclasses__())
        return {(error_type.status, error_type.code)}.union(*subclass_codes)

    rows = re.findall(
        r"^\| (\d{3}) \| `(\w+)` \|", (REPOSITORY_ROOT / "docs/api.md").read_text(), re.MULTILINE
    )
    assert {(int(status), code) for status, code in rows} == collect_codes(TonefitError)
