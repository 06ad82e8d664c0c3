"""The accuracy that normalization within a call gains for a new user, through a real server.

Usage: python -m benchmarks.call_accuracy DIRECTORY [tuning], where DIRECTORY has the datasets.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
from sklearn.metrics import recall_score
from websockets.sync.client import connect

from benchmarks.audio import MU_LAW_PARAMS, assemble_call, encode_mu_law
from tests.support.server import ServerProcess, start_server
from tonefit.audio.io import decode_audio
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.datasets.extraction import create_rng
from tonefit.datasets.loading import Clip, load_datasets
from tonefit.evaluation.folds import Split, is_speaker_in_split

# A call's utterance count for each of anger, happiness, neutral and sadness.
EMOTION_COUNTS = {
    "20 utterances, even": (5, 5, 5, 5),
    "10, mostly neutral": (2, 1, 6, 1),
    "4, neutral and angry": (2, 0, 2, 0),
    "8, all angry": (8, 0, 0, 0),
}
CALLS_PER_DATASET = 24
# The bundled corpus contains every speaker of the other two datasets.
DATASET_NAMES = ("ravdess", "nemo")

type Segments = list[dict[str, Any]]


class UtteranceResult(NamedTuple):
    emotion: str
    # From a timeline without normalization, a timeline with it, and a live stream.
    predictions: list[str]
    segment_count: int


def main(directory: Path, split: Split) -> None:
    print("mean recall (%): not normalized, timeline, live; utterances in 1, several, 0 segments")
    with TemporaryDirectory() as data_dir, start_server(Path(data_dir)) as server:
        for dataset in load_datasets(directory / name for name in DATASET_NAMES):
            clips_by_speaker = defaultdict(list)
            for clip in dataset.clips:
                if is_speaker_in_split(dataset.qualify_speaker(clip), split):
                    clips_by_speaker[clip.speaker].append(clip)
            for name, emotion_counts in EMOTION_COUNTS.items():
                calls = _sample_calls(list(clips_by_speaker.values()), emotion_counts)
                with ThreadPoolExecutor(2) as pool:
                    results = list(chain(*pool.map(partial(_evaluate_call, server), calls)))
                cells = "".join(f"{100 * value:7.1f}" for value in _compute_metrics(results))
                print(f"{dataset.name:9}{name:22}{cells}", flush=True)


def _compute_metrics(results: Sequence[UtteranceResult]) -> list[float]:
    """Return each method's mean recall, then the fractions with one, several and no segments."""
    y_true = [result.emotion for result in results]
    recalls = [
        recall_score(y_true, y_pred, labels=sorted(set(y_true)), average="macro")
        for y_pred in zip(*(result.predictions for result in results), strict=True)
    ]
    counts = np.array([result.segment_count for result in results])
    return [*recalls, *np.mean([counts == 1, counts > 1, counts == 0], axis=1)]


def _sample_calls(
    speakers: list[list[Clip]], emotion_counts: tuple[int, ...]
) -> Iterator[list[Clip]]:
    """Yield each call's clips. They repeat if the speaker has too few of an emotion."""
    for call_index in range(CALLS_PER_DATASET):
        clips, rng = speakers[call_index % len(speakers)], create_rng(emotion_counts, call_index)
        emotions = np.array([clip.emotion for clip in clips])
        indices = [
            np.resize(rng.permutation(np.flatnonzero(emotions == emotion)), count)
            for emotion, count in zip(DEFAULT_EMOTIONS, emotion_counts, strict=True)
        ]
        yield [clips[index] for index in rng.permutation(np.hstack(indices))]


def _evaluate_call(server: ServerProcess, clips: list[Clip]) -> list[UtteranceResult]:
    rng = create_rng(*(clip.path.stem for clip in clips))
    pauses_s = rng.uniform(0.5, 2, len(clips)).tolist()
    utterances = [decode_audio(clip.path.read_bytes()) for clip in clips]
    waveform, bounds_s = assemble_call(utterances, pauses_s, rng)
    audio = encode_mu_law(waveform)
    segments_by_method = [
        _post_timeline(server, audio, normalize=False),
        _post_timeline(server, audio, normalize=True),
        _stream_call(server, audio),
    ]
    results = []
    for clip, (start_s, end_s) in zip(clips, bounds_s, strict=True):
        overlaps = [
            _select_overlapping(segments, start_s, end_s) for segments in segments_by_method
        ]
        predictions = [_get_longest_emotion(segments) for segments in overlaps]
        results.append(UtteranceResult(clip.emotion, predictions, len(overlaps[0])))
    return results


def _select_overlapping(segments: Segments, start_s: float, end_s: float) -> Segments:
    return [
        segment for segment in segments if segment["start_s"] < end_s and segment["end_s"] > start_s
    ]


def _get_longest_emotion(segments: Segments) -> str:
    """Return the emotion of the longest segment or, without one, "", which counts as an error."""
    longest = max(segments, key=lambda segment: segment["end_s"] - segment["start_s"], default={})
    return str(longest.get("emotion", ""))


def _post_timeline(server: ServerProcess, audio: bytes, *, normalize: bool) -> Segments:
    params = {**MU_LAW_PARAMS, "normalize": str(normalize)}
    response = server.send_request("POST", "/users/caller/timeline", params=params, content=audio)
    return list(response.json()["segments"])


def _stream_call(server: ServerProcess, audio: bytes) -> Segments:
    token = server.send_request("POST", "/users/caller/tokens").json()["token"]
    query = urlencode({**MU_LAW_PARAMS, "token": token})
    with connect(
        server.get_websocket_url(f"/users/caller/stream?{query}"), proxy=None
    ) as websocket:
        websocket.send(audio)
        websocket.send('{"type": "stop"}')
        return [event for event in map(json.loads, websocket) if event["type"] == "segment"]


if __name__ == "__main__":
    main(Path(sys.argv[1]), "tuning" if "tuning" in sys.argv[2:] else "held-out")
