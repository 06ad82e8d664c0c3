"""Benchmark Tonefit and its baselines through real servers. Run it on an idle machine."""

import compileall
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_limits

import tonefit
from benchmarks.context import BenchmarkContext
from benchmarks.dataset import BenchmarkDataset
from tests.support.database import start_cluster

# Imported on demand, so that a part without a baseline does not require PyTorch.
PARTS = {
    "predictions": "predictions:measure_predictions",
    "retrains": "training:measure_training",
    "capacity": "capacity:measure_capacity",
    "users": "scaling:measure_user_scaling",
    "samples": "scaling:measure_sample_scaling",
    "commands": "cli:measure_commands",
    "timelines": "calls:measure_timelines",
    "streams": "calls:measure_streams",
}
DATABASES = ("sqlite", "postgres")


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("directory", type=Path, help="the parent of nemo, crema-d and emodb")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    arguments = parser.parse_args()
    parts = {name: resolve_name(f"benchmarks.{PARTS[name]}") for name in arguments.parts}
    # pip compiles bytecode on installation, except for an editable install.
    compileall.compile_dir(tonefit.__path__[0], quiet=1)
    with threadpool_limits(1), ExitStack() as resources:
        dataset = BenchmarkDataset(arguments.directory)
        temporary_directory = Path(resources.enter_context(TemporaryDirectory()))
        for database in arguments.databases:
            cluster = resources.enter_context(start_cluster()) if database == "postgres" else None
            for name, measure_part in parts.items():
                print(f"\n{name}, on {database}")
                measure_part(BenchmarkContext(dataset, temporary_directory, cluster))


if __name__ == "__main__":
    main()
