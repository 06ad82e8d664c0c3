"""The application factory."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Security
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer

from tonefit import __version__
from tonefit.api.auth import AuthMiddleware
from tonefit.api.body_sizes import JSON_BODY_BYTES
from tonefit.api.exception_handlers import register_exception_handlers
from tonefit.api.limits import RequestLimitMiddleware
from tonefit.api.middleware import RequestLoggingMiddleware, RouteMatchMiddleware
from tonefit.api.openapi import DESCRIPTION, build_error_responses, customize_openapi
from tonefit.api.policies import list_routes
from tonefit.api.routers import calls, events, health, samples, static, twilio, users
from tonefit.core.credentials import API_KEY_FILE_NAME, load_api_keys
from tonefit.observability import Metrics
from tonefit.services.container import load_extractor, open_services
from tonefit.settings import Settings

# It only documents the scheme. `AuthMiddleware` enforces it.
_BEARER_SCHEME = Security(
    HTTPBearer(
        scheme_name="bearer", description="An API key, or a token for one user.", auto_error=False
    )
)

logger = logging.getLogger(__name__)


def create_app(settings: Settings) -> FastAPI:
    """Return the application. Its lifespan opens the database and runs the background jobs."""
    # Before the lifespan, during which uvicorn defers Ctrl+C: this may be a long download.
    extractor = load_extractor(settings)
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with open_services(settings, extractor, metrics) as services:
            app.state.services = services
            yield

    app = FastAPI(
        title="Tonefit",
        summary="Speech emotion recognition that adapts to each user's own voice.",
        description=DESCRIPTION,
        version=__version__,
        license_info={"name": "Apache 2.0", "identifier": "Apache-2.0"},
        docs_url=None,
        redoc_url=None,
        openapi_url=None,
        lifespan=lifespan,
    )
    app.state.is_shutting_down = False
    _include_routers(app)
    _add_middleware(app, settings, metrics)
    register_exception_handlers(app)
    customize_openapi(app)
    return app


def _include_routers(app: FastAPI) -> None:
    for router in (health.router, twilio.router, static.router):
        app.include_router(router)
    static.mount_static_files(app)
    app.include_router(
        health.metrics_router,
        dependencies=[_BEARER_SCHEME],
        responses=build_error_responses(401, 403, 500, 503),
    )
    app.include_router(calls.stream_router)
    for router in (
        samples.router,
        samples.predictions_router,
        calls.router,
        events.router,
        users.router,
    ):
        app.include_router(
            router,
            dependencies=[_BEARER_SCHEME],
            responses=build_error_responses(401, 403, 413, 422, 429, 500, 503),
            max_body_size=JSON_BODY_BYTES,
        )


def _add_middleware(app: FastAPI, settings: Settings, metrics: Metrics) -> None:
    api_keys = load_api_keys(settings.api_keys, settings.data_dir)
    if not settings.api_keys:
        logger.info("The API key is in %s", (settings.data_dir / API_KEY_FILE_NAME).resolve())
    # The middleware that is added last runs first.
    app.add_middleware(RequestLimitMiddleware, settings.max_uploads, metrics)
    app.add_middleware(AuthMiddleware, api_keys)
    app.add_middleware(RouteMatchMiddleware, list_routes(app))
    app.add_middleware(RequestLoggingMiddleware, metrics)
    if settings.cors_origins:  # Outermost, so that a page can read error responses too.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST", "PATCH", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Content-Disposition", "Location", "Retry-After", "X-Request-ID"],
        )
