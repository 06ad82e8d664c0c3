"""Loading datasets: the bundled corpus, published layouts, manifests and directory trees."""

import pytest

from tests.support.cli import write_files
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.core.exceptions import InvalidInputError
from tonefit.datasets.loading import load_datasets
from tonefit.settings import BUNDLED_CORPUS_PATH


def test_bundled_corpus_has_both_sources_and_all_emotions(corpus):
    assert BUNDLED_CORPUS_PATH.stat().st_size < 20_000_000
    assert {name.split("/")[0] for name in corpus.speakers} == {"crema-d", "emodb"}
    assert set(corpus.emotions) == {*DEFAULT_EMOTIONS, "boredom", "disgust", "fear"}


def test_public_datasets_load_in_published_layout(tmp_path):
    paths = [
        "AudioWAV/1001_DFA_ANG_XX.wav",
        "AudioMP3/1001_DFA_ANG_XX.mp3",
        "wav/03a01Fa.wav",
        "Actor_12/03-01-04-01-02-01-12.wav",
        "samples/TP0_surprised_70.wav",
        "notes.wav",
    ]
    write_files(tmp_path, dict.fromkeys(paths, b""))

    clips = [
        (dataset.name, clip.speaker, clip.emotion, clip.sentence, clip.path.suffix)
        for dataset in load_datasets([tmp_path])
        for clip in dataset.clips
    ]

    assert clips == [
        ("crema-d", "1001", "anger", "DFA", ".wav"),
        ("emodb", "03", "happiness", "a01", ".wav"),
        ("nemo", "TP0", "surprise", "70", ".wav"),
        ("ravdess", "12", "sadness", "02", ".wav"),
    ]


@pytest.fixture
def manifest(tmp_path):
    write_files(tmp_path, {"clips/a.wav": b"", "clips/é b.wav": b""})
    return tmp_path / "calls.csv"


@pytest.mark.parametrize(
    "text",
    [
        "path,speaker,emotion\nclips/a.wav,07,anger\nclips/é b.wav,Zoë,sadness",
        "\ufeffPath;Speaker;Emotion\r\nclips\\a.wav;07;Angry\r\n;;\r\nclips\\é b.wav;Zoë;SAD\r\n",
        'Calls, May\n\nemotion, note, path, speaker\nanger, "a, b", clips/a.wav, 07 \n'
        "sadness,,clips/é b.wav,Zoë\n",
        "path\tspeaker\temotion\nclips/é b.wav\tZoë\tsad\nclips/a.wav\t07\tanger\n" * 2,
    ],
)
def test_manifest_loads_in_common_dialects(manifest, text):
    manifest.write_bytes(text.encode())
    [dataset] = load_datasets([manifest])
    assert [(clip.path.name, clip.speaker, clip.emotion) for clip in dataset.clips] == [
        ("a.wav", "07", "anger"),
        ("é b.wav", "Zoë", "sadness"),
    ]


@pytest.mark.parametrize(
    ("content", "expected_pattern"),
    [
        (b"file,who\n", "path, speaker, emotion"),
        (b"path,speaker,emotion\n", "calls.csv"),
        (b"path,speaker,emotion\n\nclips/a.wav,1\n", "line 3.*`emotion`"),
        (b"path,speaker,emotion\nclips/a.wav,1\0,sad", "line 2.*`speaker`"),
        (b'path,speaker,emotion,note\nclips/a.wav,1,sad,"text\nclips/b.wav,1,sad,', "line 2"),
        (b"path,speaker,emotion\nclips/c.wav,1,sad\n", "line 2.*c.wav"),
        (b"path,speaker,emotion\nclips/a.wav,1,sad\nclips/a.wav,2,sad", "line 3.*a.wav"),
        (b"path,speaker,emotion\nclips/a.wav,Zo\xeb,sad\n", "UTF-8"),
    ],
)
def test_invalid_manifest_error_names_location(manifest, content, expected_pattern):
    manifest.write_bytes(content)
    with pytest.raises(InvalidInputError, match=expected_pattern):
        load_datasets([manifest])


def test_speaker_emotion_tree_loads_and_logs_skipped_files(tmp_path, caplog):
    paths = ["a/Angry/1.m4a", "a/Angry/day 2/1.wav", "b/sad/03a01Wa.wav", "b/stray.wav", "b/sad/.x"]
    write_files(tmp_path, dict.fromkeys(paths, b""))
    [dataset] = load_datasets([tmp_path])
    clips = sorted((clip.speaker, clip.emotion) for clip in dataset.clips)
    assert clips == [("a", "anger"), ("a", "anger"), ("b", "sadness")]
    assert "stray.wav" in caplog.text
