"""Throughput on one and two cores, startup time, memory, and storage per user."""

import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

from benchmarks.context import MAX_RSS_MB, BenchmarkContext, BenchmarkDatabase
from benchmarks.timing import measure_duration_ms, print_result
from tests.support.server import ServerProcess

CLIENT_COUNT = 16
USER_COUNT, SAMPLES_PER_USER = 20, 20


def measure_capacity(context: BenchmarkContext) -> None:
    samples = list(islice(context.dataset.cycle_labeled_wavs(), USER_COUNT * SAMPLES_PER_USER))
    with context.create_database(load_corpus=False) as database:
        with database.start_server() as server:
            print_result("first startup", server.startup_s, "s")
            print_result("  peak RSS", database.startup_peaks_mb[0], "MB", maximum=MAX_RSS_MB)
            initial_size_bytes = database.query_size_bytes()
            upload_rate = _measure_request_rate(
                lambda index: server.upload_sample(str(index // SAMPLES_PER_USER), *samples[index]),
                len(samples),
            )
            print_result("labeled uploads on two cores", upload_rate, "per second")
            get_rate = _measure_request_rate(
                lambda index: server.send_request("GET", f"/users/{index % USER_COUNT}/predict"),
                2_000,
            )
            print_result("GET /predict on two cores", get_rate, "per second")
            print_result("peak RSS", server.pop_peak_rss_mb(), "MB", maximum=MAX_RSS_MB)
        _print_storage(database, initial_size_bytes)
        _measure_core_scaling(database, [wav for wav, _ in samples])
        startup_s = statistics.median(_measure_startup_s(database) for _ in range(5))
        print_result("warm startup", startup_s, "s", maximum=2)
        print_result("  peak RSS", database.startup_peaks_mb[-1], "MB", maximum=MAX_RSS_MB)


def _measure_core_scaling(database: BenchmarkDatabase, wavs: Sequence[bytes]) -> None:
    def measure_prediction_rate(server: ServerProcess) -> float:
        return _measure_request_rate(
            lambda index: server.predict_clip(str(index % USER_COUNT), wavs[index % len(wavs)]), 500
        )

    rates = []
    for _ in range(3):
        with (
            _start_single_core_server(database) as single_core,
            database.start_server() as one_worker,
            database.start_server(worker_count=2) as two_workers,
        ):
            rates.append(list(map(measure_prediction_rate, (single_core, one_worker, two_workers))))
    single_core_rate, *two_core_rates = map(statistics.median, zip(*rates, strict=True))
    print_result("POST /predict on one core", single_core_rate, "per second")
    for name, rate in zip(("one worker", "two workers"), two_core_rates, strict=True):
        print_result(f"POST /predict on two cores, {name}", rate, "per second")
        print_result("  speedup over one core", rate / single_core_rate, "times", minimum=1.7)


def _measure_request_rate(send_request: Callable[[int], object], request_count: int) -> float:
    """Return the requests per second. A failed request raises, and ends the benchmark."""
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        duration_ms = measure_duration_ms(
            lambda: list(pool.map(send_request, range(request_count)))
        )
    return 1000 * request_count / duration_ms


@contextmanager
def _start_single_core_server(database: BenchmarkDatabase) -> Iterator[ServerProcess]:
    """The clients then have a core to themselves, whereas a two-core server shares with them."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with database.start_server() as server:
        os.sched_setaffinity(0, cores)
        yield server


def _measure_startup_s(database: BenchmarkDatabase) -> float:
    with database.start_server() as server:
        return server.startup_s


def _print_storage(database: BenchmarkDatabase, initial_size_bytes: float) -> None:
    print_result("database with no users", initial_size_bytes / 1e6, "MB")
    user_bytes = (database.query_size_bytes() - initial_size_bytes) / USER_COUNT
    print_result(f"user with {SAMPLES_PER_USER} samples", user_bytes / 1000, "KB")
    audio_bytes = database.query_scalar("SELECT avg(length(flac)) FROM sample_audio")
    print_result("  one sample's audio", audio_bytes / 1000, "KB")
    model_bytes = database.query_scalar("SELECT avg(length(pickle)) FROM models")
    print_result("  model", model_bytes / 1000, "KB")
