"""How latency scales with the number of users, and with one user's sample count."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count, islice

from benchmarks.context import MAX_RSS_MB, BenchmarkContext
from benchmarks.seeding import seed_users
from benchmarks.timing import Workload, measure_medians_ms, print_result, print_scaling
from tests.support.server import ServerProcess

USER_COUNTS = (100, 10_000)
SAMPLE_COUNTS = (100, 1_000)

_LABELS_PER_USER = 5


def measure_user_scaling(context: BenchmarkContext) -> None:
    # With longer samples, the audio would take gigabytes.
    labeled_wavs, wavs = context.dataset.cycle_labeled_wavs(0.5), context.dataset.cycle_wavs()
    workloads_by_size: dict[int, dict[str, Workload]] = {}
    with ExitStack() as resources:
        for user_count in USER_COUNTS:
            database = resources.enter_context(context.create_database())
            server = resources.enter_context(database.start_server())
            for _ in range(_LABELS_PER_USER):
                server.upload_sample("warm", *next(labeled_wavs))
            user_ids = [str(index) for index in range(user_count)]
            seed_users(database, "warm", user_ids, _LABELS_PER_USER)
            spaced_user_ids = user_ids[:: user_count // min(USER_COUNTS)]
            workloads_by_size[user_count] = _create_user_workloads(server, wavs, spaced_user_ids)
        results = _measure_by_size(workloads_by_size, round_count=10, runs_per_round=5)
    for name, ms_by_size in results.items():
        for user_count, duration_ms in ms_by_size.items():
            print_result(f"{name}, {user_count:,} users", duration_ms, "ms")
        small_ms, large_ms = ms_by_size.values()
        print_result("  ratio", large_ms / small_ms, "times", maximum=1.2)
    warm_ms = results["prediction"][max(USER_COUNTS)]
    cold_ms = results["prediction with a cold model"][max(USER_COUNTS)]
    print_result("overhead of a cold model", cold_ms / warm_ms - 1, "predictions", maximum=0.5)


def _create_user_workloads(
    server: ServerProcess, wavs: Iterator[bytes], user_ids: Sequence[str]
) -> dict[str, Workload]:
    cold_users, users_to_delete = iter(user_ids[::2]), iter(user_ids[1::2])
    return {
        "prediction": lambda: server.predict_clip("warm", next(wavs)),
        "prediction with a cold model": lambda: server.predict_clip(next(cold_users), next(wavs)),
        "page of 50 users": partial(server.send_request, "GET", "/users", params={"limit": 50}),
        "page of samples": partial(server.send_request, "GET", "/users/warm/samples"),
        "erasure": lambda: server.send_request("DELETE", f"/users/{next(users_to_delete)}"),
    }


def measure_sample_scaling(context: BenchmarkContext) -> None:
    with context.create_database() as database, database.start_server() as server:
        for wav, label in islice(context.dataset.cycle_labeled_wavs(), min(SAMPLE_COUNTS)):
            server.upload_sample("source", wav, label)
        for size in SAMPLE_COUNTS:
            seed_users(database, "source", [str(size)], size // 2, size // 2)
        workloads_by_size = {
            size: _create_sample_workloads(server, str(size)) for size in SAMPLE_COUNTS
        }
        results = _measure_by_size(workloads_by_size, round_count=3, runs_per_round=1)
        for name, ms_by_size in results.items():
            print_scaling(name, ms_by_size, "samples")
        print_result("peak RSS", server.pop_peak_rss_mb(), "MB", maximum=MAX_RSS_MB)


def _create_sample_workloads(server: ServerProcess, user_id: str) -> dict[str, Workload]:
    path = f"/users/{user_id}"
    export_user = partial(server.send_request, "GET", f"{path}/export")
    archive, import_indices, erasure_indices = export_user().content, count(), count()
    return {
        "export": export_user,
        "import": lambda: server.send_request(
            "POST", f"{path}-{next(import_indices)}/import", content=archive
        ),
        "profile": partial(server.send_request, "GET", f"{path}/profile"),
        "erasure": lambda: server.send_request("DELETE", f"{path}-{next(erasure_indices)}"),
    }


def _measure_by_size(
    workloads_by_size: dict[int, dict[str, Workload]], round_count: int, runs_per_round: int
) -> dict[str, dict[int, float]]:
    """Return each workload's median milliseconds at each size, with the sizes interleaved."""
    results = {}
    for name in next(iter(workloads_by_size.values())):
        variants = {size: workloads[name] for size, workloads in workloads_by_size.items()}
        results[name] = measure_medians_ms(variants, round_count, runs_per_round)
    return results
