"""Bounds on concurrent work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import BoundedSemaphore

import joblib
from anyio import CapacityLimiter, to_thread

from tonefit.core.exceptions import OverloadedError
from tonefit.observability import Metrics


class ConcurrencyLimiter:
    """Rejects work beyond `max_concurrency` immediately. `kind` is a label of `in_flight`."""

    def __init__(self, kind: str, max_concurrency: int, metrics: Metrics) -> None:
        self._kind = kind
        self._max_concurrency = max_concurrency
        self._slots = BoundedSemaphore(max_concurrency)
        self._in_flight = metrics.in_flight.labels(kind)

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        if not self._slots.acquire(blocking=False):
            raise OverloadedError(
                f"The limit of {self._max_concurrency} concurrent {self._kind} is reached. "
                "Retry later."
            )
        try:
            with self._in_flight.track_inprogress():
                yield
        finally:
            self._slots.release()


class WorkerPool:
    """Runs blocking calls on up to `thread_count` threads, in order. Waiting uses no thread."""

    def __init__(self, thread_count: int) -> None:
        self._limiter = CapacityLimiter(thread_count)

    @property
    def has_capacity(self) -> bool:
        return self._limiter.available_tokens > 0

    async def run[**P, T](self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await to_thread.run_sync(partial(function, *args, **kwargs), limiter=self._limiter)


class WorkerPools:
    """One pool for each kind of work, so that a backlog of one kind delays no other."""

    def __init__(self) -> None:
        core_count = joblib.cpu_count()  # Unlike `os.cpu_count`, it respects a container's quota.
        # One extra thread covers the time that a clip waits for the database.
        self.clips = WorkerPool(core_count + 1)
        self.streams = WorkerPool(core_count)
        self.timelines = WorkerPool(core_count)
        self.imports = WorkerPool(1)
        self.health_checks = WorkerPool(2)
