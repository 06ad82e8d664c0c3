"""`tonefit enroll`, against a server process."""

import errno
import os
from functools import partial

import numpy as np
import pytest

from tests.support.api import assert_json_response
from tests.support.audio import (
    SAMPLE_RATE,
    TEST_CLIP,
    encode_pcm,
    encode_wav,
    synthesize_speech,
    synthesize_wav,
)
from tests.support.cli import write_files

pytestmark = pytest.mark.sqlite

CLIPS = [synthesize_wav(emotion, 1, 1) for emotion in ("anger", "sadness", "neutral", "happiness")]


@pytest.fixture
def enroll(run_command, server_user):
    """A function that runs `tonefit enroll` for `server_user`."""
    return partial(run_command, "enroll", server_user.id)


def get_counts(result):
    report = result.parse_json()
    return report["added"], report["changed"], report["unchanged"]


def test_enroll_trains_once_and_lists_rejected_files(enroll, server, server_user, tmp_path):
    valid_paths = ["Angry/a.wav", "sad/monday/b.WAV", "unlabelled/c", "z.wav"]
    valid_files = dict(zip(valid_paths, CLIPS, strict=True)) | {"copy.wav": CLIPS[0]}
    invalid_files = {
        "Angry/notes.txt": b"text",
        "fear/e.wav": TEST_CLIP,
        "sad/silent.wav": encode_wav(np.zeros(SAMPLE_RATE)),
    }
    ignored_files = {".DS_Store": b"x", "sad/Thumbs.db": b"x", "__MACOSX/a.wav": b"x"}
    write_files(tmp_path, valid_files | invalid_files | ignored_files)
    (tmp_path / "sad" / "loop").symlink_to(tmp_path)
    training_count = server.get_metric("tonefit_retrain_seconds_count")

    result = enroll(".", "--json")

    report = result.parse_json()
    assert (result.exit_code, get_counts(result)) == (1, (4, 0, 1))
    assert [row["file"] for row in report["refused"]] == [*invalid_files]
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == [*invalid_files]
    assert server_user.list_labels() == ["anger", "sadness", None, None]
    assert report["model"] == server_user.get_json("/model")
    assert server.get_metric("tonefit_retrain_seconds_count") == training_count + 1


def test_enroll_adds_only_new_files_and_relabels_only_with_overwrite(enroll, server_user, tmp_path):
    write_files(tmp_path, dict(zip(["anger/a", "anger/b", "anger/c"], CLIPS, strict=False)))
    assert enroll(".").exit_code == 0
    snapshot = server_user.get_snapshot()
    result = enroll(".")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[0] == "0 added, 0 changed, 3 unchanged, 0 rejected."
    assert server_user.get_snapshot() == snapshot

    assert_json_response(server_user.set_label(snapshot.sample_page["items"][0], "neutral"))
    (tmp_path / "anger" / "b").unlink()
    write_files(tmp_path, {"sadness/renamed": CLIPS[1], "happy/d": CLIPS[3]})
    result = enroll(".", "--json")
    assert (result.exit_code, get_counts(result)) == (1, (1, 0, 1))
    errors = {row["file"]: row["error"] for row in result.parse_json()["refused"]}
    assert all(name in errors["anger/c"] for name in ("neutral", "anger", "--overwrite"))
    assert server_user.list_labels() == ["anger", "anger", "neutral", "happiness"]

    result = enroll(".", "--json", "--overwrite")
    assert (result.exit_code, get_counts(result)) == (0, (0, 2, 2))
    assert server_user.list_labels() == ["anger", "sadness", "anger", "happiness"]


def test_enroll_overwrite_replaces_audio_decoded_with_other_options(enroll, server_user, tmp_path):
    def enroll_at_rate(sample_rate, *options):
        result = enroll(".", "--encoding", "sln", "--sample-rate", sample_rate, *options)
        samples = server_user.list_samples(order="oldest")
        return result.exit_code, [(item["label"], round(item["duration_s"], 1)) for item in samples]

    headerless_audio = encode_pcm(synthesize_speech("sadness"))
    write_files(tmp_path, {"anger/a.wav": CLIPS[0], "sad/b.sln": headerless_audio})
    assert enroll(".").exit_code == 1
    assert enroll_at_rate("20000") == (0, [("anger", 1), ("sadness", 1.6)])
    assert enroll_at_rate("16000") == (1, [("anger", 1), ("sadness", 1.6)])
    assert enroll_at_rate("192000", "--overwrite") == (1, [("anger", 1), ("sadness", 1.6)])
    options = "--overwrite", "--channel", "0"
    assert enroll_at_rate("16000", *options) == (0, [("anger", 1), ("sadness", 2)])


def test_enroll_labels_files_by_name_of_root_directory(enroll, server_user, tmp_path):
    write_files(tmp_path, {"happy/a": TEST_CLIP})
    assert enroll("happy").exit_code == 0
    assert server_user.list_labels() == ["happiness"]


@pytest.mark.parametrize(
    ("path", "argument", "expected_names"),
    [
        ("happy/fear/a", "happy", ["'fear'"]),
        ("anger/sad/a", ".", ["anger", "sadness"]),
        ("anger/fear/a", ".", ["anger", "fear"]),
        ("ann/anger/a", ".", ["'ann'"]),
        ("anger/a.wav", "anger/a.wav", ["anger/a.wav"]),
    ],
)
def test_enroll_rejects_ambiguous_label(
    enroll, server_user, tmp_path, path, argument, expected_names
):
    write_files(tmp_path, {path: TEST_CLIP})
    result = enroll(argument)
    assert result.exit_code == 1
    message = result.stderr.removeprefix(f"tonefit: {path}: ")
    assert all(name in message for name in expected_names), message
    assert not server_user.exists()


def test_enroll_does_not_follow_symlink_to_parent_directory(enroll, server_user, tmp_path):
    write_files(tmp_path, {"ann/anger/a": CLIPS[0], "bo/b": CLIPS[1]})
    (tmp_path / "ann" / "anger" / "up").symlink_to(tmp_path)
    assert enroll("ann").exit_code == 0
    assert server_user.list_labels() == ["anger"]


def test_enroll_rejects_duplicate_audio_with_conflicting_labels(enroll, server_user, tmp_path):
    write_files(tmp_path, {"anger/a": TEST_CLIP, "sadness/a": TEST_CLIP})
    result = enroll(".")
    assert result.exit_code == 1
    assert ["anger" in line and "sadness" in line for line in result.stderr.splitlines()] == 2 * [
        True
    ]
    assert not server_user.exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("manifest.csv", "path,emotion\nclips/0,anger\nclips/1,\nmissing.wav,sad\n"),
        (
            "Manifest.CSV",
            "\ufeffMy clips;\r\n;\r\nFile;Label\r\n"
            "clips\\0; Angry\r\nclips\\1;\r\nmissing.wav;\r\n",
        ),
        ("labels.tsv", "speaker\tpath\temotion\n7\tclips/0\tanger\n7\tclips/1\n7\tmissing.wav\n"),
    ],
)
def test_enroll_reads_labels_from_manifest(enroll, server_user, tmp_path, name, text):
    clips = {f"clips/{index}": clip for index, clip in enumerate(CLIPS)}
    write_files(tmp_path, {name: text.encode()} | clips)
    result = enroll(".")
    unlisted_warning, missing_file_error = result.stderr.splitlines()
    assert result.exit_code == 1
    assert missing_file_error == f"tonefit: missing.wav: {os.strerror(errno.ENOENT)}."
    assert name in unlisted_warning
    assert " 2 " in unlisted_warning
    assert server_user.list_labels() == ["anger", None]


def test_manifest_path_matches_any_unicode_normalization(enroll, server_user, tmp_path):
    manifest = "path,label\ncaf\u00e9,anger".encode()
    write_files(tmp_path, {"cafe\u0301": TEST_CLIP, "manifest.csv": manifest})
    assert enroll(".").exit_code == 0
    assert server_user.list_labels() == ["anger"]


def test_manifest_with_several_speakers_requires_speaker_option(enroll, server_user, tmp_path):
    manifest = b"path,speaker,emotion\na,ann,anger\nb,bo,sadness"
    write_files(tmp_path, {"labels.csv": manifest, "a": CLIPS[0], "b": CLIPS[1]})
    for options in ([], ["--speaker", "cy"]):
        result = enroll(".", *options)
        assert result.exit_code == 1
        assert "'ann', 'bo'" in result.stderr
        assert not server_user.exists()
    assert enroll("labels.csv", "--speaker", "bo").exit_code == 0
    assert server_user.list_labels() == ["sadness"]
