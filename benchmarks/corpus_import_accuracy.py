"""The accuracy that importing a dataset's tuning speakers gains for its held-out speakers.

Usage: python -m benchmarks.corpus_import_accuracy DIRECTORY, where DIRECTORY has the datasets.
"""

import csv
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import recall_score

from tests.support.server import TONEFIT_EXECUTABLE, ServerProcess, build_environment, start_server
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.datasets.extraction import create_rng
from tonefit.datasets.loading import Clip, load_datasets
from tonefit.evaluation.folds import is_speaker_in_split

DATASET_NAMES = ("ravdess", "nemo")
LABEL_COUNT = 5
MAX_CLIPS_PER_SPEAKER = 160


def main(directory: Path) -> None:
    for dataset in load_datasets(directory / name for name in DATASET_NAMES):
        test_clips_by_speaker, tuning_clips = defaultdict(list), []
        for clip in dataset.clips:
            if is_speaker_in_split(dataset.qualify_speaker(clip), "tuning"):
                tuning_clips.append(clip)
            elif clip.emotion in DEFAULT_EMOTIONS:
                test_clips_by_speaker[clip.speaker].append(clip)
        with TemporaryDirectory() as data_dir:
            _print_uars(f"{dataset.name}, before", test_clips_by_speaker.values(), Path(data_dir))
            _import_corpus(dataset.name, tuning_clips, Path(data_dir))
            _print_uars(f"{dataset.name}, after", test_clips_by_speaker.values(), Path(data_dir))


def _print_uars(label: str, speakers: Iterable[list[Clip]], data_dir: Path) -> None:
    with start_server(data_dir) as server:
        uars = np.mean([_evaluate_speaker(server, clips) for clips in speakers], axis=0)
    print(f"{label}: UAR {uars.round(1)} with 0 and {LABEL_COUNT} labels")


def _import_corpus(name: str, clips: list[Clip], data_dir: Path) -> None:
    manifest = data_dir / f"{name}.csv"
    with manifest.open("w", newline="") as file:
        rows = [(clip.path.resolve(), clip.speaker, clip.emotion) for clip in clips]
        csv.writer(file).writerows([("path", "speaker", "emotion"), *rows])
    start_time, environment = time.perf_counter(), build_environment(data_dir=data_dir)
    command = [str(TONEFIT_EXECUTABLE), "corpus", "import", str(manifest)]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    print(f"imported {len(clips)} clips in {time.perf_counter() - start_time:.0f} s")


def _evaluate_speaker(server: ServerProcess, clips: list[Clip]) -> tuple[float, float]:
    """Return one speaker's UAR with no samples and with `LABEL_COUNT` labels, on the same clips."""
    indices = create_rng(clips[0].speaker).permutation(len(clips))[:MAX_CLIPS_PER_SPEAKER]
    clips = [clips[index] for index in indices]
    for clip in clips[:LABEL_COUNT]:
        params = {"label": clip.emotion}
        server.client.post("/users/a/samples", content=clip.path.read_bytes(), params=params)
    personalized_uar = _measure_uar(server, "a", clips[LABEL_COUNT:])
    server.client.delete("/users/a")
    return _measure_uar(server, "unknown", clips[LABEL_COUNT:]), personalized_uar


def _measure_uar(server: ServerProcess, user_id: str, clips: list[Clip]) -> float:
    """A clip that the server rejects counts as an error."""
    path = f"/users/{user_id}/predict"
    responses = [server.client.post(path, content=clip.path.read_bytes()) for clip in clips]
    y_pred = [response.json().get("emotion", "") for response in responses]
    y_true = [clip.emotion for clip in clips]
    return 100 * float(recall_score(y_true, y_pred, labels=sorted(set(y_true)), average="macro"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
