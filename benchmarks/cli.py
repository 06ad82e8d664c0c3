"""The commands and the Python client, compared with the same requests from curl and httpx."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np

from benchmarks.audio import encode_wav
from benchmarks.context import BenchmarkContext, BenchmarkDatabase
from benchmarks.timing import Workload, measure_medians_ms, print_result, print_scaling
from tests.support.server import API_KEY, TONEFIT_EXECUTABLE, ServerProcess, build_environment
from tonefit import Client

CLIP_COUNTS = (20, 200)


def measure_commands(context: BenchmarkContext) -> None:
    with context.create_database() as database, database.start_server() as server:
        for clip_count in CLIP_COUNTS:
            labeled_wavs = islice(context.dataset.cycle_labeled_wavs(), clip_count)
            for index, (wav, emotion) in enumerate(labeled_wavs):
                path = database.data_dir / f"{clip_count}/speaker/{emotion}/{index}.wav"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(wav)
        call = np.hstack([waveform for waveform, _ in context.dataset.create_clips()])
        (database.data_dir / "call.wav").write_bytes(encode_wav(call))
        _CommandBenchmark(database, server).measure_all()


class _CommandBenchmark:
    def __init__(self, database: BenchmarkDatabase, server: ServerProcess) -> None:
        self._directory = database.data_dir
        self._server = server
        self._environment = build_environment(
            url=server.url, api_key=API_KEY, data_dir=database.data_dir, database_url=database.url
        )
        self._unique_names = (f"new-{index}" for index in count())

    def measure_all(self) -> None:
        _measure_and_print("--help", partial(self._run_tonefit, "--help"), round_count=15)
        _measure_and_print(
            "importing Client",
            partial(self._run_process, sys.executable, "-c", "from tonefit import Client"),
        )
        _measure_scaling("enroll", self._enroll_new_user)
        for clip_count in CLIP_COUNTS:
            self._measure_directory(self._directory / f"{clip_count}/speaker")
        clip_path, call_path = (
            min(self._directory.glob("*/*/*/*.wav")),
            self._directory / "call.wav",
        )
        self._measure_predict([clip_path])
        _measure_and_print(
            "timeline, 10 minutes",
            partial(self._run_tonefit, "timeline", "a", call_path),
            partial(self._run_curl, "a", "timeline", [call_path]),
        )
        with Client(self._server.url, API_KEY) as client:
            _measure_and_print(
                "Client.predict",
                lambda: client.predict("a", clip_path),
                lambda: self._server.predict_clip("a", clip_path.read_bytes()).json(),
                round_count=100,
            )
        # A running server would refit its population after each import, and compete for CPU.
        self._server.process.terminate()
        _measure_scaling("corpus import", self._import_corpus)

    def _measure_directory(self, directory: Path) -> None:
        paths = sorted(directory.rglob("*.wav"))
        _measure_and_print(
            f"curl's upload of {len(paths)} clips",
            lambda: self._run_curl(next(self._unique_names), "samples", paths),
        )
        enroll_user = partial(self._run_tonefit, "enroll", "a", directory)
        enroll_user()
        _measure_and_print(f"repeated enroll, {len(paths)} clips", enroll_user)
        self._measure_predict(paths)

    def _measure_predict(self, paths: list[Path]) -> None:
        _measure_and_print(
            f"predict, {len(paths)} clips",
            partial(self._run_tonefit, "predict", "a", *paths),
            partial(self._run_curl, "a", "predict", paths),
        )

    def _enroll_new_user(self, clip_count: int) -> None:
        directory = self._directory / f"{clip_count}/speaker"
        self._run_tonefit("enroll", next(self._unique_names), directory)

    def _import_corpus(self, clip_count: int) -> None:
        directory = self._directory / str(clip_count)
        self._run_tonefit("corpus", "import", directory, "--name", next(self._unique_names))

    def _run_curl(self, user_id: str, endpoint: str, paths: list[Path]) -> None:
        """Post each of `paths`, with one process and one connection."""
        arguments = []
        for path in paths:
            query = f"?label={path.parent.name}" if endpoint == "samples" else ""
            url = f"{self._server.url}/users/{user_id}/{endpoint}{query}"
            arguments += ["--next", "-fsS", "-H", f"Authorization: Bearer {API_KEY}"]
            arguments += ["--data-binary", f"@{path}", url]
        self._run_process("curl", *arguments[1:])

    def _run_tonefit(self, *arguments: str | Path) -> None:
        self._run_process(TONEFIT_EXECUTABLE, *arguments)

    def _run_process(self, *command: str | Path) -> None:
        subprocess.run(command, env=self._environment, capture_output=True, check=True)


def _measure_and_print(
    name: str, workload: Workload, baseline: Workload | None = None, round_count: int = 3
) -> None:
    workloads = {name: workload, "  baseline": baseline} if baseline else {name: workload}
    for label, duration_ms in measure_medians_ms(workloads, round_count, runs_per_round=1).items():
        print_result(label, duration_ms, "ms")


def _measure_scaling(name: str, run_command: Callable[[int], None]) -> None:
    workloads = {clip_count: partial(run_command, clip_count) for clip_count in CLIP_COUNTS}
    print_scaling(name, measure_medians_ms(workloads, round_count=3, runs_per_round=1), "clips")
