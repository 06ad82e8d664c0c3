"""Chromium, with a fake microphone that loops one angry utterance."""

import base64
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.api import wait_until
from tests.support.audio import encode_wav, synthesize_call
from tests.support.server import API_KEY
from tonefit.core.credentials import create_sign_in_code, format_sign_in_link

CHROMIUM_PATH = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
requires_chromium = pytest.mark.skipif(not CHROMIUM_PATH, reason="requires Chromium")

expect.set_options(timeout=30_000)


@contextmanager
def launch_chromium(temporary_directory):
    microphone_path = temporary_directory / "microphone.wav"
    microphone_path.write_bytes(encode_wav(synthesize_call("anger", pause_s=0.3)))
    options = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone_path}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=options)


@contextmanager
def open_monitored_page(browser, **options):
    """Yield a page that fails the test on a script error, CSP violation or external request."""
    errors = []

    def check_console_message(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    def check_request(request):
        if not request.url.removeprefix("blob:").startswith(("http://127.0.0.1:", "data:")):
            errors.append(request.url)

    with browser.new_context(**{"permissions": ["microphone"], **options}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", check_console_message)
        page.on("request", check_request)
        yield page
    assert errors == []


class ConsolePage:
    """A page object for the web console, signed in with `user` selected."""

    def __init__(self, page, server, user):
        self.page = page
        self.view = page.locator(".view:visible")
        page.goto(format_sign_in_link(server.url, create_sign_in_code(API_KEY)))
        self.select_user(user.id)

    def select_user(self, user_id):
        expect(self.view).to_be_visible()
        self.page.get_by_label("User", exact=True).fill(user_id)
        self.page.keyboard.press("Enter")

    def open_view(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(self.page).to_have_title(f"{name} · Tonefit")
        return self

    def click_button(self, name):
        self.view.get_by_role("button", name=name, exact=True).click()

    def drop_files(self, **content_by_name):
        data_transfer = self.page.evaluate_handle(
            """files => {
                const transfer = new DataTransfer();
                for (const [name, text] of files) {
                    const bytes = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
                    transfer.items.add(new File([bytes], name));
                }
                return transfer;
            }""",
            [(name, base64.b64encode(data).decode()) for name, data in content_by_name.items()],
        )
        self.view.locator(".drop-zone").dispatch_event("drop", {"dataTransfer": data_transfer})

    def record_clip(self):
        self.click_button("Record")
        expect(self.view.locator(".row .numeric")).to_have_text(re.compile("0:0[2-9]"))
        self.click_button("Stop")

    def expect_status(self, text):
        expect(self.view.get_by_role("status").filter(has_text=text)).to_be_visible()

    def expect_error(self, text):
        expect(self.view.get_by_role("alert").filter(has_text=text)).to_be_visible()

    def read_table(self, name):
        rows = self.view.get_by_role("region", name=name).locator("tbody tr")
        expect(rows.first).to_be_visible()
        return [row.locator("th, td").all_inner_texts() for row in rows.all()]

    def expect_playback_start(self, min_s, max_s):
        player = self.view.locator("audio")
        wait_until(lambda: player.evaluate("audio => audio.played.length"))
        script = "({played}) => Array.from(played, (_, index) => played.start(index))"
        wait_until(lambda: any(min_s <= start_s <= max_s for start_s in player.evaluate(script)))
