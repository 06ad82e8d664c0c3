"""A temporary Postgres cluster, and direct access to the database of a test's data directory."""

import os
import shutil
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import psycopg

from tests.support.server import find_free_port

RELEASE_DATA_DIR = Path(__file__).parents[1] / "data" / "release-0.1.0"

# Keyed by data directory. With `--postgres`, `data_dir_factory` registers every directory.
POSTGRES_URLS: dict[Path, str] = {}

# Postgres does not run as root.
_POSTGRES_OS_USER = "nobody" if os.geteuid() == 0 else None


def get_database_settings(data_dir: Path) -> dict[str, str]:
    return {"database_url": POSTGRES_URLS[data_dir]} if data_dir in POSTGRES_URLS else {}


def get_database_url(data_dir: Path) -> str:
    return POSTGRES_URLS.get(data_dir, f"sqlite:///{data_dir}/tonefit.db")


def execute_sql(data_dir: Path, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
    """Execute and commit `statement`, whose placeholders are `?`, and return its rows."""
    if data_dir in POSTGRES_URLS:
        with psycopg.connect(POSTGRES_URLS[data_dir]) as postgres:
            cursor = postgres.execute(statement.replace("?", "%s"), parameters or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(data_dir / "tonefit.db", timeout=30)) as sqlite, sqlite:
        return sqlite.execute(statement, parameters).fetchall()


def read_data_files(data_dir: Path) -> bytes:
    """Return the concatenated contents of the files in `data_dir`."""
    return b"".join(path.read_bytes() for path in data_dir.iterdir() if path.is_file())


@dataclass(frozen=True)
class MaliciousPickle:
    """An object that creates `marker_path` when it is unpickled."""

    marker_path: Path

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return self.marker_path.touch, ()


def find_postgres_bin_directory() -> Path | None:
    """Return the directory of `initdb`, which Debian does not put on the PATH."""
    paths = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in reversed(paths) if path), None)


class PostgresCluster:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._port = find_free_port()
        self._run_program(
            "initdb", "--username=tonefit", "--auth=trust", "--locale=C", "-EUTF8", "--no-sync"
        )

    def start(self) -> None:
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        log_path = self._directory / "log"
        self._run_program("pg_ctl", "start", "--wait", "--log", str(log_path), "-o", options)

    def stop(self) -> None:
        """Stop without a checkpoint, like a crash."""
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def create_database(self, template: str = "template1", encoding: str = "UTF8") -> str:
        """Copy `template`, a database's name or URL, and return the URL of the copy."""
        name, template_name = f"tonefit_{uuid4().hex}", template.split("/")[-1]
        self._execute_sql(f"CREATE DATABASE {name} TEMPLATE {template_name} ENCODING '{encoding}'")
        return self._get_url(name)

    def drop_database(self, url: str) -> None:
        self._execute_sql(f"DROP DATABASE {url.split('/')[-1]} WITH (FORCE)")

    def _get_url(self, database_name: str) -> str:
        return f"postgresql://tonefit@127.0.0.1:{self._port}/{database_name}"

    def _execute_sql(self, statement: str) -> None:
        with psycopg.connect(self._get_url("postgres"), autocommit=True) as connection:
            connection.execute(statement.encode())

    def _run_program(self, name: str, *arguments: str) -> None:
        if not (bin_directory := find_postgres_bin_directory()):
            raise RuntimeError("Postgres is not installed. On Debian: apt-get install postgresql")
        command = [str(bin_directory / name), "--pgdata", str(self._directory / "data"), *arguments]
        subprocess.run(
            command, check=True, user=_POSTGRES_OS_USER, cwd="/", stdout=subprocess.DEVNULL
        )


@contextmanager
def start_cluster() -> Iterator[PostgresCluster]:
    with TemporaryDirectory() as directory:
        if _POSTGRES_OS_USER:
            shutil.chown(directory, _POSTGRES_OS_USER)
        cluster = PostgresCluster(Path(directory))
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
