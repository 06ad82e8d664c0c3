"""The examples in the documentation run, and its links resolve."""

import csv
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler
from xml.etree import ElementTree

import httpx2
import numpy as np
import pytest
from scipy.signal import resample_poly
from standardwebhooks import WebhookVerificationError

from tests.support.api import UserClient, start_server_process
from tests.support.audio import (
    SAMPLE_RATE,
    encode_mu_law,
    encode_pcm,
    encode_wav,
    synthesize_call,
    synthesize_wav,
)
from tests.support.browser import launch_chromium, open_monitored_page, requires_chromium
from tests.support.cli import write_files
from tests.support.docs import REPOSITORY_ROOT, extract_code_blocks
from tests.support.http_servers import BackgroundHttpServer, WebhookReceiver
from tests.support.server import API_KEY, TONEFIT_EXECUTABLE
from tests.support.streaming import (
    build_twilio_messages,
    connect_websocket,
    read_until_summary,
    receive_event,
    send_and_collect_events,
    split_frames,
)
from tonefit import Client

INTEGRATION_GUIDE = "docs/integration.md"
CALL_CENTER_GUIDE = "docs/call-centres.md"
WEBHOOK_SECRET = "whsec_" + "c2VjcmV0" * 4
CUSTOMER_CALL = synthesize_call("sadness", "anger", pause_s=3)

requires_curl = pytest.mark.skipif(not shutil.which("curl"), reason="requires curl")


@pytest.fixture(scope="module")
def app_origin(tmp_path_factory):
    """The origin of an application's page, which the server allows."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path_factory.mktemp("site"))
    with BackgroundHttpServer(handler) as web_server:
        yield web_server.url


@pytest.fixture(scope="module")
def webhook_receiver():
    with WebhookReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def server(data_dir_factory, template_data_dir, app_origin, webhook_receiver):
    with start_server_process(
        data_dir_factory(template_data_dir),
        cors_origins=app_origin,
        webhook_url=webhook_receiver.webhook_url,
        webhook_secret=WEBHOOK_SECRET,
    ) as server:
        yield server


@pytest.fixture
def docs_environment(server, tmp_path, monkeypatch):
    """The working directory, variables and recordings that the examples assume."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TONEFIT_URL", server.url)
    monkeypatch.setenv("TONEFIT_API_KEY", API_KEY)
    monkeypatch.setenv("TONEFIT_WEBHOOK_SECRET", WEBHOOK_SECRET)
    monkeypatch.setenv("PATH", str(TONEFIT_EXECUTABLE.parent), prepend=os.pathsep)
    (tmp_path / "angry.wav").write_bytes(synthesize_wav("anger"))
    (tmp_path / "clip.wav").write_bytes(synthesize_wav("sadness"))
    (tmp_path / "call.wav").write_bytes(encode_wav(synthesize_call("sadness", "anger", seed=3)))


@contextmanager
def execute_python_blocks(path):
    """Yield the namespace of the Python blocks in `path`, then close the clients in it."""
    namespace = {}
    exec("\n".join(extract_code_blocks(path, "python")), namespace)
    yield namespace
    for value in namespace.values():
        if isinstance(value, Client | httpx2.Client):
            value.close()


@pytest.fixture
def call_center_examples(docs_environment):
    with execute_python_blocks(CALL_CENTER_GUIDE) as namespace:
        yield namespace


def run_shell(script):
    return subprocess.check_output(["sh", "-ec", script], text=True)


@pytest.mark.sqlite
@requires_curl
def test_curl_example_uploads_and_predicts(docs_environment):
    [script] = [block for block in extract_code_blocks(INTEGRATION_GUIDE, "sh") if "curl " in block]
    output = run_shell(script.replace("curl ", "curl --fail -w '\\n' "))
    labeled, unlabeled, sample_prediction, clip_prediction = map(json.loads, output.splitlines())
    assert (labeled["user_id"], labeled["label"]) == ("alice@example.com", "anger")
    assert sample_prediction == {**clip_prediction, "sample_id": unlabeled["id"]}


@pytest.mark.sqlite
def test_python_example_uploads_and_predicts(docs_environment, server, capsys):
    with execute_python_blocks(INTEGRATION_GUIDE) as namespace:
        assert namespace["token"].startswith("tft_")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [lines[0][0], lines[1][1], lines[2][1]] == ["anger", "sadness", "anger"]
    assert lines[3][0] == "415"
    assert UserClient(server.client, "bob").get_json()["labeled_samples"] == 2


@pytest.mark.sqlite
@requires_chromium
def test_browser_example_predicts_from_other_origin(server, app_origin, tmp_path):
    user = UserClient(server.client, "carol/1").enroll_samples()
    [function] = extract_code_blocks(INTEGRATION_GUIDE, "js")
    with launch_chromium(tmp_path) as browser, open_monitored_page(browser) as page:
        page.goto(app_origin)
        arguments = [server.url, user.id, user.create_token(), 2.4]
        prediction = page.evaluate(f"args => ({function})(...args)", arguments)
    assert (prediction["emotion"], prediction["model"]["labeled_samples"]) == ("anger", 2)


@pytest.mark.sqlite
def test_command_line_example_enrolls_and_predicts(docs_environment, tmp_path):
    clips = {"anger/1.wav": synthesize_wav("anger"), "Sad/1.wav": synthesize_wav("sadness")}
    write_files(tmp_path / "recordings", clips)
    [script] = extract_code_blocks("docs/command-line.md", "sh")
    output = run_shell(script)
    assert "2 added" in output
    assert re.search(r"recordings/anger/1.wav +anger", output)
    assert "Angriest at 0:04" in output
    assert json.loads((tmp_path / "predictions.json").read_text())[0]["emotion"] == "sadness"


@requires_curl
def test_recorded_call_example_writes_timelines(docs_environment, tmp_path):
    agent = np.roll(CUSTOMER_CALL, 5 * SAMPLE_RATE // 2)
    (tmp_path / "call.wav").write_bytes(encode_wav(np.c_[CUSTOMER_CALL, agent]))
    (tmp_path / "customer.ulaw").write_bytes(encode_mu_law(CUSTOMER_CALL))

    run_shell("\n".join(extract_code_blocks(CALL_CENTER_GUIDE, "sh")))

    summary = json.loads((tmp_path / "call.json").read_text())["summary"]
    assert summary["angriest"]["start_s"] == pytest.approx(8, abs=0.2)
    assert (tmp_path / "call.vtt").read_text().count(" --> ") == 2
    rows = csv.DictReader((tmp_path / "call.csv").read_text().splitlines())
    assert [float(row["start_s"]) for row in rows] == pytest.approx([3, 8], abs=0.2)


def test_twilio_example_reaches_subscriber_and_webhook(
    call_center_examples, server, webhook_receiver
):
    examples, user = call_center_examples, UserClient(server.client, "+15550100")
    for seed, emotion in enumerate(2 * ["anger", "sadness"], 100):
        user.add_sample(synthesize_wav(emotion, seed), emotion)
    stream = ElementTree.fromstring(examples["build_twiml"](user.id)).find("Start/Stream")
    parameters = {element.get("name"): element.get("value") for element in stream}
    tracks = {stream.get("track").removesuffix("_track"): encode_mu_law(CUSTOMER_CALL)}
    with connect_websocket(stream.get("url")) as websocket:
        send_and_collect_events(websocket, build_twilio_messages(parameters, **tracks))

    events = read_until_summary(
        event for event in examples["iter_events"]("0") if event["user_id"] == user.id
    )
    assert [examples["is_anger_alert"](event) for event in events] == [False, True, False]
    delivered_events = []
    while events[-1] not in delivered_events:
        delivery = webhook_receiver.wait_for_delivery()
        delivered_events.append(examples["verify_event"](delivery.body, delivery.headers))
    assert delivered_events[-3:] == events
    with pytest.raises(WebhookVerificationError):
        examples["verify_event"](delivery.body + b" ", delivery.headers)


def test_freeswitch_example_receives_events(call_center_examples):
    command = call_center_examples["build_freeswitch_command"]("PJSIP/1001", "0c7f")
    _, call_id, _, url, mix_type, sample_rate = command.split()
    assert (mix_type, sample_rate) == ("mono", "8k")
    frames = split_frames(encode_pcm(resample_poly(CUSTOMER_CALL, 1, 2)), 320)
    with connect_websocket(url) as websocket:
        for message in ["metadata", *frames]:
            websocket.send(message)
        events = [receive_event(websocket), receive_event(websocket)]
    assert {(event["user_id"], event["call_id"]) for event in events} == {("PJSIP/1001", call_id)}
    assert [event["start_s"] for event in events] == pytest.approx([3, 8], abs=0.2)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")],
    ids=lambda page: page.name,
)
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []
