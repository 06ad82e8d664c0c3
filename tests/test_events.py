"""Delivery of live events by Server-Sent Events and by webhook."""

import base64
import hmac
import json
from urllib.parse import urlencode

import pytest

from tests.support.api import UserClient, start_server_process, start_test_client
from tests.support.audio import PCM_PARAMS, encode_pcm, synthesize_call, synthesize_speech
from tests.support.database import execute_sql, read_data_files
from tests.support.http_servers import WebhookReceiver
from tests.support.server import build_auth_header
from tests.support.streaming import (
    STOP_MESSAGE,
    open_stream,
    read_until_summary,
    send_and_collect_events,
    subscribe_to_events,
)

WEBHOOK_KEY = b"a secret of at least 24 bytes"
CALL_MESSAGES = [
    encode_pcm(synthesize_call("anger")),
    encode_pcm(synthesize_speech(duration_s=3)),
    STOP_MESSAGE,
]


def stream_call(server, user):
    with open_stream(server, user, **PCM_PARAMS) as websocket:
        return send_and_collect_events(websocket, CALL_MESSAGES)


def stream_empty_call_in_process(user):
    with user.client.websocket_connect(f"{user.url}/stream?{urlencode(PCM_PARAMS)}") as websocket:
        websocket.send_text(STOP_MESSAGE)
        websocket.receive_json()


def read_call_without_ids(subscription):
    events = read_until_summary(subscription)
    return [{name: value for name, value in event.items() if name != "id"} for event in events]


def start_server_with_webhook(data_dir, receiver):
    secret = "whsec_" + base64.b64encode(WEBHOOK_KEY).decode()
    return start_server_process(data_dir, webhook_url=receiver.webhook_url, webhook_secret=secret)


def test_subscription_receives_only_new_events_in_its_scope(server, server_user):
    path = f"{server_user.url}/events"
    stream_call(server, server_user)
    with subscribe_to_events(server.client, path, headers={"Last-Event-ID": "0"}) as history:
        read_until_summary(history)
    token_auth = {"params": {"token": server_user.create_token()}, "headers": {"Authorization": ""}}
    with (
        subscribe_to_events(server.client, path, **token_auth) as user_subscription,
        subscribe_to_events(server.client, "/events") as global_subscription,
    ):
        other_events = stream_call(server, UserClient(server.client))
        events = stream_call(server, server_user)

        assert [event["type"] for event in events] == ["segment", "interim", "segment", "summary"]
        assert read_call_without_ids(user_subscription) == events
        assert read_call_without_ids(global_subscription) == other_events
        assert read_call_without_ids(global_subscription) == events


def test_subscription_resumes_after_last_event_id(server, server_user):
    path = f"{server_user.url}/events"
    with subscribe_to_events(server.client, path) as subscription:
        events = stream_call(server, server_user)
        headers = {"Last-Event-ID": next(subscription)["id"]}
    with subscribe_to_events(server.client, path, headers=headers) as subscription:
        assert read_call_without_ids(subscription) == events[1:]


def test_subscription_ends_when_token_expires(server, server_user):
    headers = build_auth_header(server_user.create_token(ttl_s=2))
    with subscribe_to_events(server.client, f"{server_user.url}/events", headers=headers) as events:
        assert list(events) == []


def test_webhook_is_signed_and_retried_without_following_redirects(data_dir):
    with WebhookReceiver() as receiver, start_server_with_webhook(data_dir, receiver) as server:
        receiver.queued_statuses = [307]
        events = stream_call(server, UserClient(server.client, "방재훈"))
        deliveries = [receiver.wait_for_delivery() for _ in range(4)]

    assert {delivery.path for delivery in deliveries} == {"/hook"}
    assert [delivery.response_status for delivery in deliveries] == [307, 204, 204, 204]
    accepted_events = [json.loads(delivery.body) for delivery in deliveries[1:]]
    accepted_events.sort(key=lambda event: event["sequence"])
    assert accepted_events == [event for event in events if event["type"] != "interim"]
    assert len({delivery.headers["webhook-id"] for delivery in deliveries}) == 3
    for _, _, headers, body in deliveries:
        signed_content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(WEBHOOK_KEY, signed_content, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"


def test_shutdown_closes_streams_and_webhooks_resume_after_restart(data_dir):
    with WebhookReceiver() as receiver:
        receiver.default_status = 500
        with (
            start_server_with_webhook(data_dir, receiver) as server,
            subscribe_to_events(server.client, "/events") as subscription,
        ):
            with open_stream(server, UserClient(server.client), **PCM_PARAMS) as websocket:
                websocket.send(CALL_MESSAGES[0])
                next(subscription)
                server.process.terminate()
                send_and_collect_events(websocket, [])
            assert websocket.close_code == 1012
            assert {event["type"] for event in subscription} <= {"error", "summary"}
            server.process.wait()
        receiver.default_status = 204
        with start_server_with_webhook(data_dir, receiver):
            accepted_by_type = {}
            while len(accepted_by_type) < 3:
                delivery = receiver.wait_for_delivery()
                if delivery.response_status == 204:
                    event = json.loads(delivery.body)
                    accepted_by_type[event["type"]] = event
    assert accepted_by_type.keys() == {"segment", "error", "summary"}
    assert accepted_by_type["error"]["code"] == "shutting_down"


def test_expired_events_and_tokens_are_deleted(data_dir):
    with start_test_client(data_dir) as client:
        for user in (UserClient(client, "old"), UserClient(client, "new")):
            user.create_token()
            stream_empty_call_in_process(user)
    for table, column in [("events", "created_at"), ("tokens", "expires_at")]:
        statement = f"UPDATE {table} SET {column} = '2020-01-01 00:00:00' WHERE user_id = 'old'"
        execute_sql(data_dir, statement)
    with start_test_client(data_dir):
        pass
    query = "SELECT user_id FROM events UNION ALL SELECT user_id FROM tokens"
    assert execute_sql(data_dir, query) == [("new",), ("new",)]


def test_erasure_deletes_events_of_user_without_samples(data_dir):
    with start_test_client(data_dir) as client:
        user = UserClient(client)
        stream_empty_call_in_process(user)
        assert [client.delete(user.url).status_code for _ in range(2)] == [204, 404]
    assert user.id.encode() not in read_data_files(data_dir)


@pytest.mark.parametrize("secret", [None, "hunter2", "whsec_c2hvcnQ="])
def test_webhook_requires_strong_secret(data_dir, secret):
    settings = {"webhook_url": "http://127.0.0.1/hook", "webhook_secret": secret}
    with pytest.raises(ValueError, match="24 bytes"), start_test_client(data_dir, **settings):
        pass
