"""The argument of each benchmark part: the dataset, and a factory of databases and servers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import create_engine

from benchmarks.dataset import BenchmarkDataset
from tests.support.database import PostgresCluster
from tests.support.server import ServerProcess, start_server

SIGNING_KEY = "benchmark-signing-key"
MAX_RSS_MB = 350

# A server passes its readiness check with one worker. The others start within this delay.
_WORKER_STARTUP_DELAY_S = 2


@dataclass(frozen=True)
class BenchmarkDatabase:
    data_dir: Path
    url: str
    startup_peaks_mb: list[float] = field(default_factory=list)

    @contextmanager
    def start_server(self, worker_count: int = 1) -> Iterator[ServerProcess]:
        with start_server(
            self.data_dir, workers=worker_count, database_url=self.url, signing_key=SIGNING_KEY
        ) as server:
            time.sleep(_WORKER_STARTUP_DELAY_S if worker_count > 1 else 0)
            self.startup_peaks_mb.append(server.pop_peak_rss_mb())
            yield server

    def query_scalar(self, query: str) -> float:
        engine = create_engine(self.url)
        with engine.connect() as connection:
            value = float(connection.exec_driver_sql(query).scalar_one())
        engine.dispose()
        return value

    def query_size_bytes(self) -> float:
        if self.url.startswith("sqlite"):
            return self.query_scalar(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            )
        return self.query_scalar("SELECT pg_database_size(current_database())")


@dataclass(frozen=True)
class BenchmarkContext:
    dataset: BenchmarkDataset
    # Shared by all the parts of a run.
    temporary_directory: Path
    cluster: PostgresCluster | None

    @contextmanager
    def create_database(self, *, load_corpus: bool = True) -> Iterator[BenchmarkDatabase]:
        """Yield a new database. With `load_corpus`, every later startup on it is warm."""
        with TemporaryDirectory() as data_dir:
            cluster = self.cluster
            url = cluster.create_database() if cluster else f"sqlite:///{data_dir}/tonefit.db"
            database = BenchmarkDatabase(Path(data_dir), url)
            if load_corpus:
                with database.start_server():
                    pass
            yield database
            if cluster:
                cluster.drop_database(url)
