"""Servers on a test's data directory, a per-user HTTP client, and assertions on responses."""

import time
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import quote
from uuid import uuid4

from fastapi.testclient import TestClient

from tests.support.audio import TEST_CLIP, synthesize_wav
from tests.support.database import get_database_settings
from tests.support.server import API_KEY, build_auth_header, start_server
from tonefit.api.application import create_app
from tonefit.settings import Settings

TIMEOUT_S = 60


class UserSnapshot(NamedTuple):
    """The responses that depend on a user's samples and model."""

    sample_page: dict
    sample_prediction: dict
    model: dict
    clip_prediction: dict


class UserClient:
    """An HTTP client for the routes under `/users/{user_id}`. The default id is random."""

    def __init__(self, client, user_id=None):
        self.client = client
        self.id = user_id or uuid4().hex
        self.url = f"/users/{quote(self.id, safe='')}"

    def get_json(self, path="", **params):
        return assert_json_response(self.client.get(self.url + path, params=params))

    def post_file(self, path, file, **fields):
        return self.client.post(self.url + path, files={"file": file}, data=fields)

    def add_sample(self, file, label=""):
        return assert_json_response(self.post_file("/samples", file, label=label), 201)

    def set_label(self, sample, label):
        return self.client.patch(f"{self.url}/samples/{sample['id']}", json={"label": label})

    def predict_clip(self, file, **fields):
        return assert_json_response(self.post_file("/predict", file, **fields))

    def create_timeline(self, file, **fields):
        return assert_json_response(self.post_file("/timeline", file, **fields))

    def create_token(self, **body):
        response = self.client.post(f"{self.url}/tokens", json=body)
        return assert_json_response(response, 201)["token"]

    def enroll_samples(self):
        """Add an angry, a sad and an unlabeled sample, and return `self`."""
        for seed, label in enumerate(["anger", "sadness", ""]):
            self.add_sample(synthesize_wav(label or "neutral", seed), label)
        return self

    def list_samples(self, **params):
        return self.get_json("/samples", **params)["items"]

    def list_labels(self):
        """Return the samples' labels, oldest first."""
        return [sample["label"] for sample in self.list_samples(order="oldest")]

    def get_snapshot(self):
        responses = [self.get_json(path) for path in ("/samples", "/predict", "/model")]
        return UserSnapshot(*responses, self.predict_clip(TEST_CLIP))

    def exists(self):
        return self.client.get(self.url).status_code != 404


def assert_json_response(response, status=200):
    """Assert that `response` has `status`, and return its JSON body."""
    assert response.status_code == status, response.text
    return response.json()


def assert_problem_response(response, status, code):
    """Assert that `response` is a problem with `status` and `code`, and return its `detail`."""
    problem = assert_json_response(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert (problem["status"], problem["code"]) == (status, code), problem
    assert problem["title"]
    assert problem["detail"]
    return problem["detail"]


def wait_until(condition):
    """Poll `condition` until it returns a true value, and fail after `TIMEOUT_S` seconds."""
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {TIMEOUT_S} s."
        time.sleep(0.05)


@contextmanager
def start_test_client(data_dir, **settings):
    """Run the application in this process, and yield a client that sends the API key."""
    settings = {"api_keys": API_KEY, **get_database_settings(data_dir), **settings}
    app = create_app(Settings(data_dir=data_dir, **settings))
    with TestClient(app, headers=build_auth_header(API_KEY)) as client:
        yield client


def start_server_process(data_dir, **settings):
    """Return a context manager for a server subprocess on the database of `data_dir`."""
    return start_server(data_dir, **get_database_settings(data_dir) | settings)
