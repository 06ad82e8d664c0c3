"""SQLAlchemy engines for SQLite and Postgres, and the classification of their errors."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from tonefit.core.exceptions import ConfigurationError

SQLITE_BUSY_TIMEOUT_MS = 30_000

_SQLITE_FILE_NAME = "tonefit.db"
# Bound parameters are user ids and vectors, which must not appear in logged errors.
_ENGINE_OPTIONS = {"hide_parameters": True, "pool_size": 10, "max_overflow": 5, "pool_timeout": 30}
_SQLITE_PRAGMAS = (
    f"busy_timeout = {SQLITE_BUSY_TIMEOUT_MS}",
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
)
# With these, an unreachable server causes an error and not a hang. The URL may override them.
_POSTGRES_DEFAULTS = {
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "tcp_user_timeout": "20000",
}
# SQLite reports invalid SQL as an OperationalError too, so only the result code identifies these.
_SQLITE_UNAVAILABLE_CODES = frozenset(
    {
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_CANTOPEN,
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR,
        sqlite3.SQLITE_LOCKED,
        sqlite3.SQLITE_NOMEM,
        sqlite3.SQLITE_PROTOCOL,
        sqlite3.SQLITE_READONLY,
    }
)
# SQLSTATE read_only_sql_transaction, which a demoted primary reports after a failover.
_POSTGRES_READ_ONLY = "25006"


def resolve_database_url(configured_url: str | None, data_dir: Path) -> str | URL:
    """Return `configured_url` or, without one, the URL of the SQLite file in `data_dir`."""
    if configured_url:
        return configured_url
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return URL.create("sqlite", database=str(data_dir / _SQLITE_FILE_NAME))


def create_database_engine(database_url: str | URL) -> Engine:
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(database_url)
        if url.get_backend_name() in ("postgres", "postgresql") and "@" not in (url.host or ""):
            return _create_postgres_engine(url)
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return _create_sqlite_engine(url)
    # The message omits the value, because the part that does not parse may be the password.
    raise ConfigurationError(
        "TONEFIT_DATABASE_URL must be postgresql://user:password@host/name, with the password "
        "percent-encoded, or sqlite:///file."
    )


def is_unavailable_error(error: exc.SQLAlchemyError) -> bool:
    """Return whether `error` is an outage that a retry may outlast, and not a bug in a query."""
    if not isinstance(error, exc.DBAPIError):
        return isinstance(error, exc.TimeoutError)
    if isinstance(error.orig, sqlite3.Error):
        primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        return primary_code in _SQLITE_UNAVAILABLE_CODES
    return (
        error.connection_invalidated
        or isinstance(error, exc.OperationalError | exc.InterfaceError)
        or getattr(error.orig, "sqlstate", None) == _POSTGRES_READ_ONLY
    )


def _create_postgres_engine(url: URL) -> Engine:
    from psycopg import Cursor, pq  # A server on SQLite does not load the driver.

    def request_binary_results(connection: Connection, cursor: Cursor, *_: object) -> None:
        # The text format transfers vectors and audio in hexadecimal, at twice the size.
        if connection.get_execution_options().get("binary_results", True):
            cursor.format = pq.Format.BINARY

    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    engine = create_engine(url, pool_pre_ping=True, **_ENGINE_OPTIONS)
    event.listen(engine, "before_cursor_execute", request_binary_results)
    return engine


def _create_sqlite_engine(url: URL) -> Engine:
    # The file holds voice recordings. SQLite gives its -wal and -shm files the same mode.
    if not (path := Path(str(url.database))).exists():
        path.touch(mode=0o600)
    engine = create_engine(url, **_ENGINE_OPTIONS)
    event.listen(engine, "connect", _configure_sqlite_connection)
    event.listen(engine, "begin", _begin_sqlite_transaction)
    return engine


def _configure_sqlite_connection(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite_transaction` issues BEGIN instead.
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite_transaction(connection: Connection) -> None:
    if statement := connection.get_execution_options().get("sqlite_begin"):
        connection.exec_driver_sql(statement)
