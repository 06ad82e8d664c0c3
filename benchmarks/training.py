"""The latency of a labeled upload, which includes training, by the user's sample count."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice

from benchmarks.baselines import ThesisBaseline
from benchmarks.context import MAX_RSS_MB, BenchmarkContext, BenchmarkDatabase
from benchmarks.dataset import BenchmarkDataset
from benchmarks.seeding import seed_users
from benchmarks.timing import Workload, measure_medians_ms, print_result
from tests.support.server import ServerProcess

# Keyed by labeled and unlabeled sample count: an upload's maximum latency, in predictions.
MAX_LATENCY_RATIOS = {
    (5, 0): 4,
    (50, 0): 4,
    (500, 0): 10,
    (5_000, 0): 10,
    (50, 10_000): 10,
    (5_000, 10_000): 10,
}

_ROUND_COUNT, _RUNS_PER_ROUND = 4, 5


def measure_training(context: BenchmarkContext) -> None:
    labeled_wavs, wavs = context.dataset.cycle_labeled_wavs(), context.dataset.cycle_wavs()
    with context.create_database() as database, database.start_server() as server:

        def upload_next_sample(user_ids: Iterator[str]) -> None:
            server.upload_sample(next(user_ids), *next(labeled_wavs))

        for _ in range(200):
            server.upload_sample("source", *next(labeled_wavs))
        for (labeled_count, unlabeled_count), max_ratio in MAX_LATENCY_RATIOS.items():
            user_ids = _prepare_users(database, server, labeled_count, unlabeled_count)
            workloads: dict[str, Workload] = {
                "upload": partial(upload_next_sample, iter(user_ids)),
                "predict": lambda: server.predict_clip("source", next(wavs)),
            }
            medians_ms = measure_medians_ms(workloads, _ROUND_COUNT, _RUNS_PER_ROUND)
            upload_ms, predict_ms = medians_ms["upload"], medians_ms["predict"]
            label = f"upload at {labeled_count:,} labeled and {unlabeled_count:,} unlabeled"
            print_result(label, upload_ms, "ms")
            print_result(
                "  relative to a prediction", upload_ms / predict_ms, "times", maximum=max_ratio
            )
            if not unlabeled_count and labeled_count <= 50:
                baseline_ms = _measure_thesis_training_ms(context.dataset, labeled_count)
                print_result("  the thesis's pipeline", baseline_ms, "ms")
                print_result("  Tonefit's speedup", baseline_ms / upload_ms, "times")
        medians_ms = measure_medians_ms(
            {"upload": lambda: server.upload_sample("unlabeled", next(wavs))}
        )
        print_result("sequential unlabeled uploads", medians_ms["upload"], "ms")
        max_model_bytes = database.query_scalar("SELECT max(length(pickle)) FROM models")
        print_result("largest model", max_model_bytes / 1000, "KB", maximum=200)
        print_result("peak RSS", server.pop_peak_rss_mb(), "MB", maximum=MAX_RSS_MB)


def _prepare_users(
    database: BenchmarkDatabase, server: ServerProcess, labeled_count: int, unlabeled_count: int
) -> list[str]:
    """Return a user id for each timed upload. Each user is one label short of `labeled_count`."""
    upload_count = _ROUND_COUNT * _RUNS_PER_ROUND
    # Repeated uploads would change the size of a small user significantly.
    user_count = upload_count if labeled_count + unlabeled_count <= 100 else 1
    user_ids = [f"{labeled_count}-{unlabeled_count}-{index}" for index in range(user_count)]
    seed_users(database, "source", user_ids, labeled_count - 1, unlabeled_count)
    for user_id in user_ids:
        server.send_request("GET", f"/users/{user_id}/model")
    return list(islice(cycle(user_ids), upload_count))


def _measure_thesis_training_ms(dataset: BenchmarkDataset, labeled_count: int) -> float:
    thesis, labeled_wavs = ThesisBaseline(dataset.directory), dataset.cycle_labeled_wavs()
    for _ in range(labeled_count - 1):
        thesis.add_sample(*next(labeled_wavs))
    workloads = {"train": lambda: thesis.train_with_clip(*next(labeled_wavs))}
    return measure_medians_ms(workloads, round_count=1)["train"]
