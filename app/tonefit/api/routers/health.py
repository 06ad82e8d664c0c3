"""Health checks and metrics. They count against no concurrency limit, so they work in overload."""

from fastapi import APIRouter, Response

from tonefit.api.dependencies import DatabaseDep, MetricsDep, WorkerPoolsDep
from tonefit.api.openapi import build_error_responses
from tonefit.api.policies import Access, RoutePolicy
from tonefit.api.schemas import Health
from tonefit.observability import METRICS_MEDIA_TYPE

router = APIRouter(tags=["health"])
metrics_router = APIRouter(tags=["health"])


class MetricsResponse(Response):
    media_type = METRICS_MEDIA_TYPE


@router.get("/healthz", operation_id="alive", summary="Alive")
@RoutePolicy(Access.PUBLIC, kind=None)
async def check_liveness() -> Health:
    """Succeeds while the process is running."""
    return Health()


@router.get(
    "/readyz", operation_id="ready", summary="Ready", responses=build_error_responses(500, 503)
)
@RoutePolicy(Access.PUBLIC, kind=None)
async def check_readiness(database: DatabaseDep, pools: WorkerPoolsDep) -> Health:
    """Succeeds if the encoder is loaded and the database is available."""
    await pools.health_checks.run(database.check_availability)
    return Health()


@metrics_router.get("/metrics", operation_id="get_metrics", response_class=MetricsResponse)
@RoutePolicy(Access.API_KEY, kind=None)
async def get_metrics(metrics: MetricsDep) -> MetricsResponse:
    """Returns the metrics in the Prometheus exposition format."""
    return MetricsResponse(metrics.render_text())
