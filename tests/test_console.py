"""The web console in Chromium: sign-in, escaping, accessibility, and the API's documentation."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.api import UserClient, wait_until
from tests.support.audio import encode_wav, synthesize_call, synthesize_wav
from tests.support.browser import ConsolePage, open_monitored_page, requires_chromium
from tests.support.server import API_KEY, TONEFIT_EXECUTABLE, start_server
from tonefit.core.credentials import create_sign_in_code, format_sign_in_link

pytestmark = [requires_chromium, pytest.mark.sqlite]

MARKUP = "<img src=x onerror=alert(1)>/?#&\"'%2F"
CALL_WAV = encode_wav(synthesize_call("sadness", "anger", seed=5))


def test_printed_link_signs_in_without_exposing_key(page, data_dir):
    settings = {"api_keys": "", "emotions": "anger,neutral,a<b>c"}
    with start_server(data_dir, TONEFIT_EXECUTABLE, "--link", **settings) as server:
        wait_until(lambda: "#sign-in" in server.read_log())
        assert (data_dir / "api-key").read_text().strip() not in server.read_log()
        page.goto(re.search(r"http://\S+#sign-in\S+", server.read_log())[0])

        bars = page.get_by_role("list", name="Probabilities").get_by_role("listitem")
        expect(bars).to_contain_text(["a<b>c", "anger", "neutral"])
        assert page.url == f"{server.url}/"
        page.reload()
        page.get_by_role("button", name="Sign out").click()
        page.reload()
        expect(page.get_by_label("API key")).to_be_visible()


def test_sign_in_rejects_invalid_link_and_key_then_accepts_valid_key(page, server):
    page.goto(format_sign_in_link(server.url, create_sign_in_code("other key")))
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text("tonefit console")
    link_error = alert.text_content()
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(alert).not_to_contain_text(link_error)
    expect(alert).to_contain_text("key")
    page.get_by_label("API key").fill(f" {API_KEY} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Record")).to_be_visible()


def test_denied_microphone_permission_shows_error(browser, server, server_user):
    with open_monitored_page(browser, permissions=[]) as page:
        console = ConsolePage(page, server, server_user)
        console.click_button("Record")
        console.expect_error("microphone")


def test_user_ids_and_file_names_are_escaped(page, server):
    user = UserClient(server.client, MARKUP)
    console = ConsolePage(page, server, user)
    console.drop_files(**{MARKUP: synthesize_wav("anger")})
    console.expect_status(MARKUP)
    console.view.get_by_role("button", name="anger").click()
    console.expect_status("Learned")
    assert user.list_labels() == ["anger"]
    console.open_view("Call").drop_files(**{MARKUP: CALL_WAV})
    expect(console.view.get_by_role("heading", name=MARKUP)).to_be_visible()
    console.open_view("Label").drop_files(**{MARKUP: b"x"})
    expect(console.view.locator(".upload-errors")).to_contain_text(MARKUP)
    expect(console.open_view("Data").view).to_contain_text(f"{MARKUP} has 1 sample")
    expect(page.locator("main img")).to_have_count(0)

    console.select_user("..")
    expect(page.get_by_role("alert").filter(has_text=re.compile(r"\bid\b"))).to_be_visible()
    expect(page.get_by_label("User", exact=True)).to_have_value(MARKUP)


@pytest.mark.parametrize(("width", "color_scheme"), [(320, "dark"), (1200, "light")])
def test_views_pass_axe_and_fit_viewport(browser, server, width, color_scheme):
    user = UserClient(server.client, "w" * 200 + color_scheme).enroll_samples()
    viewport = {"width": width, "height": 700}
    expected_text_by_view = {
        "Try": "What was it?",
        "Enrol": "Keep as",
        "Label": "1 sample without a label",
        "Model": "shares",
        "Call": "Found 2",
        "Live": "Start",
        "Data": "3 samples",
    }
    with open_monitored_page(browser, viewport=viewport, color_scheme=color_scheme) as page:
        console = ConsolePage(page, server, user)
        for name, expected_text in expected_text_by_view.items():
            console.open_view(name)
            if name in ("Try", "Enrol", "Call"):
                console.drop_files(**{"w" * 200: CALL_WAV})
            expect(console.view).to_contain_text(expected_text)
            audit = Axe().run(page)
            assert not audit.violations_count, audit.generate_report()
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name


def test_api_docs_work_without_external_requests(page, server):
    page.goto(f"{server.url}/docs")
    page.get_by_role("button", name="Authorize").click()
    page.get_by_role("textbox").fill(API_KEY)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Close").last.click()
    page.get_by_text("List Emotions").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("sadness")
