"""Each view of the web console, in Chromium."""

import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.api import assert_problem_response, wait_until
from tests.support.audio import (
    SAMPLE_RATE,
    encode_wav,
    synthesize_call,
    synthesize_speech,
    synthesize_wav,
)
from tests.support.browser import ConsolePage, requires_chromium
from tests.support.cli import write_files
from tonefit.core.emotions import DEFAULT_EMOTIONS

pytestmark = [requires_chromium, pytest.mark.sqlite]

CALL = synthesize_call("sadness", "anger", seed=5)


@pytest.fixture
def console(page, server, server_user):
    return ConsolePage(page, server, server_user)


def get_unsupported_audio_detail(user):
    """Return the server's `detail` as the console renders it, without backticks."""
    detail = assert_problem_response(user.post_file("/predict", b"x"), 415, "unsupported_audio")
    return detail.replace("`", "")


def test_predict_view_stores_recording_only_after_confirmation(console, server_user):
    console.record_clip()
    console.expect_status("Heard anger")
    assert not server_user.exists()

    console.view.get_by_role("button", name="Yes, anger").dblclick()
    console.expect_status("Learned as anger")
    assert server_user.list_labels() == ["anger"]
    console.click_button("sadness")
    console.expect_status("Learned as sadness")
    assert server_user.list_labels() == ["sadness"]


def test_predict_view_shows_server_probabilities_or_error(console, server_user):
    clip = synthesize_wav("sadness")
    console.drop_files(clip=clip)
    console.expect_status("Heard")
    probabilities = server_user.predict_clip(clip)["probabilities"].values()
    texts = console.view.locator(".bar-chart .numeric").all_inner_texts()
    percentages = [int(text.removesuffix("%")) for text in texts]
    assert percentages == pytest.approx([100 * value for value in probabilities], abs=0.5)

    console.drop_files(notes=b"not audio")
    console.expect_error(get_unsupported_audio_detail(server_user))
    expect(console.view.get_by_role("button", name="Yes")).to_have_count(0)


def test_predict_view_retries_clip_after_network_error(console):
    console.page.route("**/predict", lambda route: route.abort(), times=1)
    console.drop_files(clip=synthesize_wav("anger"))
    console.expect_error("server")
    console.click_button("Try again")
    console.expect_status("Heard anger")


def test_enroll_view_prompts_for_each_absent_emotion(console, server_user):
    for emotion in ("happiness", "neutral"):
        server_user.add_sample(synthesize_wav(emotion), emotion)
    console.open_view("Enrol")
    expect(console.view).to_contain_text("2 emotions to go")
    console.record_clip()
    console.click_button("Keep as anger")
    console.expect_status("Learned anger")
    console.drop_files(clip=synthesize_wav("sadness"))
    console.click_button("Keep as sadness")
    expect(console.view).to_contain_text("Every emotion has a label")
    assert server_user.list_labels() == ["happiness", "neutral", "anger", "sadness"]


def test_enroll_view_discards_recording_of_skipped_emotion(console):
    console.open_view("Enrol").click_button("Record")
    expect(console.view.get_by_role("button", name="Stop")).to_be_visible()
    console.click_button("Skip this emotion")
    console.expect_status("was for anger")
    expect(console.view.get_by_role("button", name="Keep")).to_have_count(0)


def test_label_view_supports_keyboard_in_informative_order(console, server_user):
    def get_next_sample_path():
        return f"/samples/{server_user.list_samples(order='informative')[0]['id']}"

    clips = {emotion: synthesize_wav(emotion) for emotion in DEFAULT_EMOTIONS[:3]}
    console.open_view("Label").drop_files(notes=b"x", **clips)
    console.expect_status("Added 3 of 4 files")
    detail = get_unsupported_audio_detail(server_user)
    expect(console.view.locator(".upload-errors")).to_contain_text(f"notes: {detail}")
    keyboard, first_path = console.page.keyboard, get_next_sample_path()

    keyboard.press("Space")
    console.expect_playback_start(0, 0.1)
    keyboard.press("4")
    console.expect_status("Labelled as sadness")
    assert server_user.get_json(first_path)["label"] == "sadness"
    skipped_path = get_next_sample_path()
    keyboard.press("s")
    console.expect_status("Skipped")
    keyboard.press("1")
    console.expect_status("Labelled as anger")
    assert server_user.get_json(skipped_path)["label"] is None
    assert server_user.get_json()["labeled_samples"] == 2
    keyboard.press("u")
    console.expect_status("undone")
    assert sorted(map(str, server_user.list_labels())) == ["None", "None", "sadness"]

    console.page.get_by_label("User", exact=True).press("2")
    assert server_user.get_json()["labeled_samples"] == 1


def test_label_view_applies_label_only_to_displayed_sample(console, server_user):
    displayed_sample = server_user.add_sample(synthesize_wav("sadness"))
    clips = {str(seed): synthesize_wav(seed=seed) for seed in range(4)}
    console.open_view("Label").drop_files(**clips)
    console.expect_status("Added 4 of 4")
    # The second click arrives as soon as the next sample is rendered.
    console.view.get_by_role("button", name="sadness").evaluate(
        """button => {
            const now = performance.now();
            performance.now = () => now;
            const status = button.closest(".card").querySelector("[role=status]");
            const observer = new MutationObserver(() => (button.click(), observer.disconnect()));
            observer.observe(status, { childList: true });
            button.click();
        }"""
    )
    console.expect_status("Labelled as sadness")
    console.page.keyboard.press("s")
    console.expect_status("Skipped")
    assert server_user.list_labels() == ["sadness", None, None, None, None]

    server_user.client.delete(f"{server_user.url}/samples/{displayed_sample['id']}")
    console.page.keyboard.press("u")
    console.expect_status("has been erased")
    for sample in server_user.list_samples():
        server_user.set_label(sample, "neutral")
    console.page.keyboard.press("1")
    console.expect_status("just labelled that one as neutral")
    assert server_user.list_labels() == ["neutral"] * 4


def test_label_view_finishes_directory_upload_before_user_changes(console, server_user, tmp_path):
    paths = ["a.wav", "nested/b.wav", ".hidden"]
    write_files(tmp_path, {path: synthesize_wav(seed=seed) for seed, path in enumerate(paths)})
    paused_routes = []
    console.page.route(
        "**/samples?retrain=false", lambda route: paused_routes.append(route), times=1
    )
    box = console.open_view("Label").view.locator(".drop-zone").bounding_box()
    drag_data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    drag_event = {"data": drag_data, "x": box["x"] + 20, "y": box["y"] + 20}
    devtools = console.page.context.new_cdp_session(console.page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": event_type, **drag_event})
    console.expect_status("Adding 1 of 2")

    console.select_user("another")
    expect(console.page.get_by_text("still being saved")).to_be_visible()
    paused_routes[0].continue_()
    console.expect_status("Added 2 of 2")
    assert server_user.list_labels() == [None, None]


def test_model_view_shows_row_counts_and_profile(console, server_user):
    server_user.enroll_samples()
    console.open_view("Model")
    row_counts = server_user.get_json("/model")["emotions"].values()
    assert [cells[2:] for cells in console.read_table("Training rows")] == [
        [str(count) for count in counts.values()] for counts in row_counts
    ]
    console.view.get_by_label("By").select_option("month")
    [month] = server_user.get_json("/profile", period="month")["items"]
    expect(console.view.get_by_role("rowheader", name=month["start"])).to_be_visible()
    percentages = [f"{fraction:.0%}" for fraction in month["shares"].values()]
    assert console.read_table("Profile")[0][2:] == [*percentages, "3"]


def test_call_view_colors_waveform_by_emotion_and_seeks_on_click(console, server_user):
    server_user.enroll_samples()
    console.open_view("Call").drop_files(call=encode_wav(CALL))
    console.expect_status("Found 2 utterances")
    emotions = [cells[1][1:].strip() for cells in console.read_table("Utterances")]
    assert emotions == ["sadness", "anger"]

    canvas = console.view.locator("canvas")
    red_minus_blue_script = """(canvas, fraction) => {
        const { data } = canvas.getContext("2d").getImageData(fraction * canvas.width, 80, 6, 6);
        const getMax = (channel) => Math.max(...data.filter((_, index) => index % 4 === channel));
        return getMax(0) - getMax(2);
    }"""
    wait_until(lambda: canvas.evaluate(red_minus_blue_script, 5 / 7) > 100)
    assert canvas.evaluate(red_minus_blue_script, 2 / 7) < -100

    canvas.click(position={"x": canvas.bounding_box()["width"] * 5 / 7, "y": 80})
    console.expect_playback_start(4.9, 5.1)
    console.view.get_by_role("table").get_by_role("button").first.click()
    console.expect_playback_start(0.8, 1.2)


def test_call_view_prompts_for_channel_of_two_speakers(console):
    right_channel = np.pad(synthesize_speech(duration_s=1), 3 * SAMPLE_RATE)
    console.open_view("Call").drop_files(call=encode_wav(np.c_[CALL, right_channel]))
    console.expect_error("channel")
    console.click_button("Right channel")
    console.expect_status("Found 1 utterance.")


def test_live_view_streams_microphone_until_closed(console, server_user, server):
    console.open_view("Live").click_button("Start")
    expect(console.view.locator(".is-max")).to_contain_text("anger")
    expect(console.view.locator("ol li").first).to_contain_text("anger")
    assert server.get_metric("tonefit_in_flight", kind="live streams") == 1
    console.open_view("Try")
    wait_until(lambda: not server.get_metric("tonefit_in_flight", kind="live streams"))
    assert not server_user.exists()


def test_data_view_exports_erases_after_confirmation_and_imports(console, server_user):
    sample_page = server_user.enroll_samples().get_json("/samples")
    with console.page.expect_download() as download:
        console.open_view("Data").click_button("Export as a zip")
    export_path = download.value.path()
    with zipfile.ZipFile(export_path) as archive:
        assert sum(name.endswith(".flac") for name in archive.namelist()) == 3

    console.click_button("Erase…")
    console.page.keyboard.press("Enter")  # Cancel has the focus.
    expect(console.page.get_by_role("dialog")).to_be_hidden()
    assert server_user.exists()
    console.click_button("Erase…")
    console.click_button("Erase for good")
    console.expect_status("Erased")
    assert not server_user.exists()

    console.view.locator("input").set_input_files(export_path)
    console.expect_status("Imported 3 samples")
    assert server_user.get_json("/samples") == sample_page
