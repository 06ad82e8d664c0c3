"""Run the application under uvicorn, in one process or several."""

import asyncio
import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from socket import socket
from tempfile import TemporaryDirectory
from threading import Thread
from types import FrameType

import uvicorn
from starlette.applications import Starlette
from uvicorn.importer import import_from_string
from uvicorn.lifespan.off import LifespanOff
from uvicorn.supervisors import Multiprocess

from tonefit.core.credentials import (
    SIGN_IN_TTL_HOURS,
    create_sign_in_code,
    format_sign_in_link,
    load_api_keys,
)
from tonefit.core.exceptions import TonefitError
from tonefit.observability import MULTIPROCESS_DIR_VARIABLE, configure_logging
from tonefit.settings import Settings

# An import string, so that the supervisor of several workers does not load the application.
_APP_FACTORY = "tonefit.api.application:create_app"
# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # noqa: S104

logger = logging.getLogger(__name__)


def run_server(
    settings: Settings, *, host: str, port: int, worker_count: int, print_link: bool
) -> None:
    """Serve until SIGINT or SIGTERM. An invalid configuration raises `ConfigurationError`."""
    config = _ServerConfig(settings, host, port, worker_count)
    if worker_count == 1:
        with suppress(KeyboardInterrupt):
            config.load()
            _Server(config, print_link=print_link).run()
        return
    # A trial startup reports an invalid configuration once, and not from each worker.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(_check_startup, config).result()
    with config.bind_socket() as listener, TemporaryDirectory() as metrics_directory:
        os.environ[MULTIPROCESS_DIR_VARIABLE] = metrics_directory
        listener.listen(config.backlog)
        if print_link:
            _print_sign_in_link(settings, listener)
        Multiprocess(config, sockets=[listener]).run()


class _ServerConfig(uvicorn.Config):
    """Uvicorn pickles its configuration for each worker, so this one carries `settings`."""

    def __init__(self, settings: Settings, host: str, port: int, worker_count: int) -> None:
        self.settings = settings
        super().__init__(
            _APP_FACTORY,
            host=host,
            port=port,
            workers=worker_count,
            # Audio compresses poorly, and a small frame could expand a thousand times.
            ws_per_message_deflate=False,
            # A pong waits behind the audio that a fast sender has queued.
            ws_ping_timeout=60,
            # Longer than a proxy's idle timeout, so that it never reuses a closing connection.
            timeout_keep_alive=75,
            # Enough for the longest timeline.
            timeout_graceful_shutdown=300,
            timeout_worker_healthcheck=20,
        )

    def configure_logging(self) -> None:
        configure_logging(self.settings.log_format)
        # Uvicorn's access log has paths and queries, which contain user ids and tokens.
        logging.getLogger("uvicorn.access").propagate = False

    def load(self) -> None:
        configure_malloc()
        if self.workers > 1:
            Thread(target=_terminate_with_parent, daemon=True).start()
        self.app = import_from_string(_APP_FACTORY)(self.settings)
        super().load()
        self.lifespan_class = partial(_Lifespan, self.app)


class _Lifespan(LifespanOff):
    """Runs the lifespan of `app` directly: through ASGI, an error becomes a logged traceback."""

    def __init__(self, app: Starlette, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._app = app
        self._is_supervised = config.workers > 1
        self._resources = AsyncExitStack()

    async def startup(self) -> None:
        try:
            await self._resources.enter_async_context(self._app.router.lifespan_context(self._app))
        except TonefitError as error:
            if not self._is_supervised:
                raise
            # The trial startup passed, so this is an outage. The supervisor restarts the worker.
            logger.error("A worker failed to start: %s", error)
            raise SystemExit(1) from None
        _install_shutdown_handlers(self._app)
        gc.freeze()  # Scanning the objects of imports and startup would pause requests.

    async def shutdown(self) -> None:
        await self._resources.aclose()


class _Server(uvicorn.Server):
    def __init__(self, config: _ServerConfig, *, print_link: bool) -> None:
        super().__init__(config)
        self._settings = config.settings
        self._print_link = print_link

    async def startup(self, sockets: list[socket] | None = None) -> None:
        await super().startup(sockets)
        if self._print_link:  # Only after binding, so that it never leads to another program.
            _print_sign_in_link(self._settings, self.servers[0].sockets[0])


def configure_malloc() -> None:
    """Make glibc return freed memory. By default, each thread's arena keeps its peak size."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2**21)  # Larger than the arrays of a typical clip.
        mallopt(_M_TRIM_THRESHOLD, 2**23)


def _check_startup(config: _ServerConfig) -> None:
    config.configure_logging()
    app = import_from_string(_APP_FACTORY)(config.settings)

    async def run_lifespan() -> None:
        async with app.router.lifespan_context(app):
            pass

    asyncio.run(run_lifespan())


def _print_sign_in_link(settings: Settings, listener: socket) -> None:
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_BY_WILDCARD.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    code = create_sign_in_code(load_api_keys(settings.api_keys, settings.data_dir)[0])
    # Printed, because the log must contain no credential.
    print(f"\nOpen the console. The link signs in for {SIGN_IN_TTL_HOURS} hours:\n")
    print(f"  {format_sign_in_link(url, code)}\n", flush=True)


def _terminate_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _install_shutdown_handlers(app: Starlette) -> None:
    """Tell `app` of a shutdown: uvicorn waits for open responses, and subscriptions never end."""
    uvicorn_handler = signal.getsignal(signal.SIGTERM)

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        app.state.is_shutting_down = True
        assert callable(uvicorn_handler)
        uvicorn_handler(signal_number, frame)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
