"""Logging configuration and Prometheus metrics. Neither contains user ids or credentials."""

import logging
import os
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

import prometheus_client as prometheus
import psutil
from prometheus_client import Counter, Gauge, Histogram, multiprocess
from pythonjsonlogger.json import JsonFormatter

# Names the directory through which the workers of one server aggregate their metrics.
MULTIPROCESS_DIR_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
METRICS_MEDIA_TYPE = prometheus.CONTENT_TYPE_LATEST

_DURATION_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300)

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def configure_logging(log_format: Literal["json", "text"] | None) -> None:
    """Log to standard error. `log_format` defaults to text on a terminal, and otherwise JSON."""
    handler = logging.StreamHandler()
    handler.addFilter(_filter_record)
    if (log_format or ("text" if sys.stderr.isatty() else "json")) == "json":
        fields = ["levelname", "name", "message"]
        renamed_fields = {"levelname": "level", "name": "logger"}
        handler.setFormatter(JsonFormatter(fields, rename_fields=renamed_fields, timestamp=True))
    else:
        handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(capture=True)
    for name in ("tonefit", "uvicorn"):
        logging.getLogger(name).setLevel(logging.INFO)


def _filter_record(record: logging.LogRecord) -> bool:
    """Add the request id to `record`, and return whether it may be logged."""
    if hasattr(record, "color_message"):  # Uvicorn's duplicate of the message, with ANSI codes.
        del record.color_message
    if request_id := current_request_id.get():
        record.request_id = request_id
    # Uvicorn logs each WebSocket's path and query, which contain a user id and a token.
    return not (record.name.startswith("uvicorn") and '"WebSocket ' in str(record.msg))


class Metrics:
    """The metrics of one application. No label value comes from a request."""

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self.requests = self._create_counter(
            "requests", "Completed requests", "method", "route", "status"
        )
        self.request_duration = self._create_histogram(
            "request_seconds", "Time to the last byte of the response", "route"
        )
        self.in_flight = self._create_gauge(
            "in_flight", "Requests and streams running or waiting", "kind"
        )
        self.stage_duration = self._create_histogram(
            "stage_seconds", "Time of each processing stage of a clip", "stage"
        )
        self.retrain_duration = self._create_histogram(
            "retrain_seconds", "Time to train a user's model"
        )
        self.cached_models = self._create_gauge("cached_models", "Models in memory")
        self.cached_model_bytes = self._create_gauge(
            "cached_model_bytes", "Pickled size of the models in memory"
        )
        self.webhook_attempts = self._create_counter(
            "webhook_attempts", "Webhook delivery attempts", "outcome"
        )

    def render_text(self) -> bytes:
        """Return the metrics of all workers in the Prometheus exposition format."""
        registry = self._registry
        if directory := os.environ.get(MULTIPROCESS_DIR_VARIABLE):
            _remove_dead_worker_gauges(Path(directory))
            registry = prometheus.CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)
        return prometheus.generate_latest(registry)

    def _create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, labels, "tonefit", registry=self._registry)

    def _create_histogram(self, name: str, description: str, *labels: str) -> Histogram:
        return Histogram(
            name,
            description,
            labels,
            "tonefit",
            registry=self._registry,
            buckets=_DURATION_BUCKETS_S,
        )

    def _create_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(
            name,
            description,
            labels,
            "tonefit",
            registry=self._registry,
            multiprocess_mode="livesum",
        )


def _remove_dead_worker_gauges(directory: Path) -> None:
    """Delete the gauge files of exited workers. Their counters stay in the totals."""
    for path in directory.glob("gauge_livesum_*.db"):
        if not psutil.pid_exists(int(path.stem.rpartition("_")[2])):
            path.unlink(missing_ok=True)
