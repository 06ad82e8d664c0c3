"""Periodic background jobs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from tonefit.core.exceptions import DatabaseUnavailableError
from tonefit.db.database import describe_cause

type Job = Callable[[], bool | None]

_MIN_RETRY_DELAY_S = 1

logger = logging.getLogger(__name__)


@contextmanager
def run_periodically(job: Job, interval_s: float) -> Iterator[None]:
    """Run `job` in a thread on entry, every `interval_s` seconds, and once more on exit.

    If `job` returns True, it has more work and runs again without waiting.
    """
    stop_requested = Event()

    def run_until_stopped() -> None:
        while not stop_requested.wait(_run_job(job, interval_s)):
            pass
        _run_job(job, interval_s)

    thread = Thread(target=run_until_stopped, name=job.__qualname__, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()


def _run_job(job: Job, interval_s: float) -> float:
    """Run `job` once, and return the delay in seconds until its next run."""
    try:
        return 0 if job() else interval_s
    except DatabaseUnavailableError as error:
        logger.error("Job %s failed, and will retry: %s", job.__qualname__, describe_cause(error))
    except Exception:
        logger.exception("Job %s failed, and will retry", job.__qualname__)
    return max(interval_s, _MIN_RETRY_DELAY_S)
