"""Sessions, transactions, locks and migrations."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from threading import Lock

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, exc, func, select
from sqlalchemy.orm import Session, sessionmaker

from tonefit.core.exceptions import ConfigurationError, DatabaseUnavailableError
from tonefit.db.engine import SQLITE_BUSY_TIMEOUT_MS, create_database_engine, is_unavailable_error
from tonefit.db.models import User

# A long reader blocks the checkpoint, and the checkpoint blocks every writer.
_CHECKPOINT_BUSY_TIMEOUT_MS = 1_000
_UNAVAILABLE_MESSAGE = "The database is unavailable or full. Retry later."


class Database:
    """A SQLite or Postgres database. Its sessions raise `DatabaseUnavailableError` in an outage."""

    def __init__(self, url: str | URL) -> None:
        engine = self._engine = create_database_engine(url)
        self._is_sqlite = engine.dialect.name == "sqlite"
        self._write_lock: AbstractContextManager[object] = nullcontext()
        autocommit_engine = write_engine = engine
        if self._is_sqlite:
            # SQLite's own wait for its single writer polls, and can starve a thread.
            self._write_lock = Lock()
            read_engine = engine.execution_options(sqlite_begin="BEGIN")
            # A deferred transaction fails on its first write if another has written since it began.
            write_engine = engine.execution_options(sqlite_begin="BEGIN IMMEDIATE")
        else:
            read_engine = engine.execution_options(isolation_level="REPEATABLE READ")
            autocommit_engine = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._read_sessions = sessionmaker(read_engine, expire_on_commit=False)
        self._autocommit_sessions = sessionmaker(autocommit_engine)
        self._write_sessions = sessionmaker(write_engine, expire_on_commit=False)
        # The previous process may have exited between an erasure and its checkpoint.
        self._is_checkpoint_pending = True

    def __str__(self) -> str:
        return str(self._engine.url.set(query={}))  # The query may contain the password.

    @contextmanager
    def open_read_session(self) -> Iterator[Session]:
        """Yield a session whose queries all read one snapshot."""
        with _translate_outage(), self._read_sessions() as session:
            yield session

    @contextmanager
    def open_autocommit_session(self) -> Iterator[Session]:
        """Yield a session for a single SELECT, without the BEGIN and ROLLBACK round trips."""
        with _translate_outage(), self._autocommit_sessions() as session:
            yield session

    @contextmanager
    def begin_transaction(self, *lock_names: str) -> Iterator[Session]:
        """Yield a session that commits when the block ends.

        Transactions that share one of `lock_names` are serialized across replicas. On SQLite,
        all transactions are.
        """
        with _translate_outage(), self._write_lock, self._write_sessions.begin() as session:
            if not self._is_sqlite:
                for name in lock_names:
                    lock_id = hashlib.sha256(name.encode()).digest()[:8]
                    lock = func.pg_advisory_xact_lock(int.from_bytes(lock_id, signed=True))
                    session.execute(select(lock))
            yield session

    def begin_user_transaction(
        self, user_id: str, *lock_names: str
    ) -> AbstractContextManager[Session]:
        """Begin a transaction under the lock of `user_id`, so that revisions never collide."""
        return self.begin_transaction(*lock_names, f"user {user_id}")

    def upgrade_schema(self, revision: str = "head") -> None:
        """Apply the migrations up to `revision`. Replicas may call this concurrently."""
        # Switching a new SQLite file to WAL fails immediately if another process is doing so.
        file_lock: AbstractContextManager[object] = nullcontext()
        if self._is_sqlite:
            file_lock = FileLock(f"{self._engine.url.database}.lock", mode=0o600)
        try:
            with file_lock, self.begin_transaction("migrations") as session:
                self._check_encoding(session)
                config = Config(attributes={"connection": session.connection()})
                config.set_main_option("script_location", "tonefit.migrations:.")
                command.upgrade(config, revision)
        except CommandError as error:
            raise ConfigurationError(f"{self} is from a newer Tonefit: {error}.") from error
        except (DatabaseUnavailableError, exc.DBAPIError) as error:
            raise ConfigurationError(f"Cannot open {self}: {describe_cause(error)}") from error

    def check_availability(self) -> None:
        """Raise `DatabaseUnavailableError` unless the `users` table can be read."""
        try:
            with self.open_read_session() as session:
                session.execute(select(User.key).limit(1))
        except exc.DBAPIError as error:
            raise DatabaseUnavailableError(_UNAVAILABLE_MESSAGE) from error

    def request_wal_checkpoint(self) -> None:
        """Remove erased rows from SQLite's write-ahead log, now or at the next checkpoint."""
        self._is_checkpoint_pending = True
        self.run_wal_checkpoint()

    def run_wal_checkpoint(self) -> None:
        """Truncate SQLite's write-ahead log if a checkpoint is pending."""
        if not (self._is_sqlite and self._is_checkpoint_pending):
            return
        with (
            _translate_outage(),
            self._write_lock,
            closing(self._engine.raw_connection()) as connection,
        ):
            self._is_checkpoint_pending = False
            cursor = connection.cursor()
            cursor.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_BUSY_TIMEOUT_MS}")
            try:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                [(is_busy, *_)] = cursor.fetchall()
                self._is_checkpoint_pending |= bool(is_busy)
            except sqlite3.OperationalError:  # The disk is full.
                self._is_checkpoint_pending = True
            cursor.execute(f"PRAGMA busy_timeout = {SQLITE_BUSY_TIMEOUT_MS}")

    def close(self) -> None:
        self._engine.dispose()

    def _check_encoding(self, session: Session) -> None:
        if self._is_sqlite:
            return
        if (encoding := session.scalar(select(func.current_setting("server_encoding")))) != "UTF8":
            raise ConfigurationError(
                f"{self} has encoding {encoding}: expected UTF-8. Create it with ENCODING 'UTF8'."
            )


def describe_cause(error: BaseException) -> str:
    """Return the driver's message behind `error` on one line, for the operator."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())


@contextmanager
def _translate_outage() -> Iterator[None]:
    try:
        yield
    except exc.SQLAlchemyError as error:
        if is_unavailable_error(error):
            raise DatabaseUnavailableError(_UNAVAILABLE_MESSAGE) from error
        raise
