"""Build the services from the settings, and run their background jobs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta

import psutil
from threadpoolctl import threadpool_limits

from tonefit.core.credentials import SIGNING_KEY_FILE_NAME, load_or_create_secret
from tonefit.core.exceptions import ConfigurationError, DatabaseUnavailableError
from tonefit.datasets.corpus_file import read_projection
from tonefit.db.database import Database, describe_cause
from tonefit.db.engine import resolve_database_url
from tonefit.db.model_store import SignedModelStore
from tonefit.features.extractor import FeatureExtractor
from tonefit.observability import Metrics
from tonefit.services.concurrency import ConcurrencyLimiter, WorkerPools
from tonefit.services.corpus import install_bundled_corpus
from tonefit.services.events import EventBus
from tonefit.services.import_export import ImportExportService
from tonefit.services.jobs import Job, run_periodically
from tonefit.services.model_cache import ModelCache
from tonefit.services.model_registry import ModelRegistry
from tonefit.services.population import PopulationProvider
from tonefit.services.reencoding import BackgroundReencoder, VectorLoader
from tonefit.services.samples import RetentionPolicy, SampleService
from tonefit.services.streams import StreamService
from tonefit.services.timelines import TimelineService
from tonefit.services.tokens import TokenService
from tonefit.services.users import ProfileService, UserService
from tonefit.services.webhooks import WebhookDispatcher
from tonefit.settings import Settings


@dataclass(frozen=True)
class ServiceContainer:
    database: Database
    metrics: Metrics
    pools: WorkerPools
    event_bus: EventBus
    samples: SampleService
    users: UserService
    profiles: ProfileService
    timelines: TimelineService
    streams: StreamService
    tokens: TokenService
    import_export: ImportExportService


def load_extractor(settings: Settings) -> FeatureExtractor:
    """Load the encoder and the VAD, downloading the encoder if it is missing."""
    projection = read_projection(settings.corpus_file)
    return FeatureExtractor(projection, settings.model_dir, settings.threads)


@contextmanager
def open_database(settings: Settings) -> Iterator[Database]:
    """Yield the migrated database. An outage in the block becomes a `ConfigurationError`."""
    url = resolve_database_url(settings.database_url, settings.data_dir)
    with closing(Database(url)) as database:
        database.upgrade_schema()
        try:
            yield database
        except DatabaseUnavailableError as error:
            raise ConfigurationError(
                f"{database} is unavailable or full: {describe_cause(error)}"
            ) from error


@contextmanager
def open_services(
    settings: Settings, extractor: FeatureExtractor, metrics: Metrics
) -> Iterator[ServiceContainer]:
    """Yield the services, with their background jobs running."""
    with ExitStack() as resources:
        # The matrices are small, so BLAS threads would only compete with concurrent requests.
        resources.enter_context(threadpool_limits(1))
        database = resources.enter_context(open_database(settings))
        install_bundled_corpus(database, settings.corpus_file, extractor.name)

        provider = PopulationProvider(database, extractor.name, settings.emotions)
        loader = VectorLoader(database, extractor)
        store = SignedModelStore(database, _load_signing_key(settings))
        cache = ModelCache(database, round(settings.model_cache_mb * 1e6), metrics)
        registry = ModelRegistry(provider, loader, store, cache, metrics)
        event_bus = EventBus(database, has_webhook=bool(settings.webhook_url))
        stream_limiter = ConcurrencyLimiter("live streams", settings.max_streams, metrics)
        tokens = TokenService(database)

        def schedule_job(job: Job, *, interval_s: float) -> None:
            resources.enter_context(run_periodically(job, interval_s))

        # Jobs stop in reverse order, so the last events are flushed before the last delivery.
        schedule_job(database.run_wal_checkpoint, interval_s=2)
        if settings.webhook_url and settings.webhook_secret:
            url, secret = str(settings.webhook_url), settings.webhook_secret
            dispatcher = WebhookDispatcher(database, url, secret, metrics)
            resources.callback(dispatcher.close)
            schedule_job(dispatcher.deliver_due_events, interval_s=0.1)
        if settings.retention_days:
            retention = RetentionPolicy(database, timedelta(days=settings.retention_days))
            schedule_job(retention.delete_expired_samples, interval_s=60)
        schedule_job(event_bus.relay_events, interval_s=0.05)
        schedule_job(event_bus.delete_expired_events, interval_s=60)
        schedule_job(tokens.delete_expired_tokens, interval_s=60)
        schedule_job(cache.evict_stale_models, interval_s=2)
        schedule_job(provider.refresh_population, interval_s=2)
        schedule_job(psutil.heap_trim, interval_s=2)
        schedule_job(BackgroundReencoder(database, extractor, loader).run_next_task, interval_s=10)

        yield ServiceContainer(
            database=database,
            metrics=metrics,
            pools=WorkerPools(),
            event_bus=event_bus,
            samples=SampleService(database, extractor, loader, registry, metrics),
            users=UserService(database, registry, cache, event_bus),
            profiles=ProfileService(database, loader, registry),
            timelines=TimelineService(database, extractor, registry),
            streams=StreamService(
                database, extractor, registry, event_bus, stream_limiter, settings.stream_idle_s
            ),
            tokens=tokens,
            import_export=ImportExportService(database, extractor, registry),
        )


def _load_signing_key(settings: Settings) -> str:
    return settings.signing_key or load_or_create_secret(settings.data_dir / SIGNING_KEY_FILE_NAME)
