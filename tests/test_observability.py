"""Metrics and logs describe requests without identifying users."""

import json

from tests.support.api import UserClient, assert_problem_response, start_test_client, wait_until
from tests.support.audio import TEST_CLIP
from tests.support.server import API_KEY


def test_metrics_count_by_route_and_omit_identifiers(server, server_user):
    labels = {"method": "POST", "route": "/users/{user_id}/samples", "status": "201"}
    initial_count = server.get_metric("tonefit_requests_total", **labels)

    sample = server_user.add_sample(TEST_CLIP, "sad")
    server_user.get_json(f"/samples/{sample['id']}")
    server.client.get(f"/{server_user.id}")
    server.client.get(server_user.url, headers={"Authorization": ""})

    wait_until(lambda: server.get_metric("tonefit_requests_total", **labels) == initial_count + 1)
    assert server.get_metric("tonefit_request_seconds_sum", route=labels["route"]) > 0
    for stage in ("decode", "detect", "encode"):
        assert server.get_metric("tonefit_stage_seconds_sum", stage=stage) > 0
    for text in (server.client.get("/metrics").text, server.read_log()):
        for private_value in (server_user.id, sample["id"], API_KEY, "RIFF"):
            assert private_value not in text


def test_log_lines_are_json_with_request_id(server, server_user):
    def send_request_id(request_id):
        response = server.client.get(server_user.url, headers={"X-Request-ID": request_id})
        return response.headers["x-request-id"]

    assert send_request_id("trace-17") == "trace-17"
    generated_id = send_request_id('a", "level": "ERROR')
    assert generated_id.isalnum()
    wait_until(lambda: generated_id in server.read_log())

    records = [json.loads(line) for line in server.read_log().splitlines()]
    assert all(record["timestamp"] for record in records)
    [record] = [record for record in records if record.get("request_id") == "trace-17"]
    assert (record["level"], record["route"], record["status"]) == ("INFO", "/users/{user_id}", 404)


def test_unhandled_exception_is_logged_and_returns_problem(data_dir, monkeypatch, caplog):
    monkeypatch.setattr("tonefit.services.users.UserService.get_user", lambda *_: 1 / 0)
    with start_test_client(data_dir) as client:
        response = client.get(UserClient(client).url)
    assert "X-Request-ID" in assert_problem_response(response, 500, "internal_error")
    assert response.headers["x-request-id"]
    assert "ZeroDivisionError" in caplog.text
