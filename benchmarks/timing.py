"""Time interleaved workloads, and print each result with its target."""

import statistics
import time
from collections.abc import Callable, Mapping

type Workload = Callable[[], object]


def measure_medians_ms[Name](
    workloads: Mapping[Name, Workload], round_count: int = 5, runs_per_round: int = 10
) -> dict[Name, float]:
    """Interleave `workloads`, so that a temporary slowdown of the machine affects all of them."""
    durations_ms: dict[Name, list[float]] = {name: [] for name in workloads}
    for _ in range(round_count):
        for name, workload in workloads.items():
            durations_ms[name] += [measure_duration_ms(workload) for _ in range(runs_per_round)]
    return {name: statistics.median(values) for name, values in durations_ms.items()}


def measure_duration_ms(workload: Workload) -> float:
    start_time = time.perf_counter()
    workload()
    return 1000 * (time.perf_counter() - start_time)


def print_result(
    label: str,
    value: float,
    unit: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
) -> None:
    target = ""
    if minimum is not None:
        target = f"min {minimum:.4g}: {'met' if value >= minimum else 'MISSED'}"
    if maximum is not None:
        target = f"max {maximum:.4g}: {'met' if value <= maximum else 'MISSED'}"
    precision = 2 if value < 10 else 1 if value < 100 else 0
    print(f"  {label:54}{value:8.{precision}f} {unit:18}{target}".rstrip(), flush=True)


def print_scaling(label: str, ms_by_size: Mapping[int, float], size_unit: str) -> None:
    """Print the durations at two sizes, and their ratio with linear growth as its target."""
    for size, duration_ms in ms_by_size.items():
        print_result(f"{label}, {size:,} {size_unit}", duration_ms, "ms")
    (small_size, small_ms), (large_size, large_ms) = ms_by_size.items()
    print_result("  ratio", large_ms / small_ms, "times", maximum=large_size / small_size)
