"""Convert live audio to events: each segment as it ends, interim results, and a summary."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from uuid import uuid4

import numpy as np

from tonefit.audio.channels import check_channel_index, split_target_channel
from tonefit.audio.io import CALL_DURATION_LIMIT
from tonefit.audio.raw import RawDecoder, RawFormat, has_header
from tonefit.audio.resampling import Resampler
from tonefit.audio.segmentation import Segmenter, Utterance
from tonefit.core.exceptions import (
    InvalidAudioError,
    InvalidStreamError,
    MultipleChannelsError,
    TonefitError,
)
from tonefit.db.database import Database
from tonefit.db.events import Event
from tonefit.features.extractor import FeatureExtractor
from tonefit.services.call_analysis import CallAdapter, EncodedUtterance, SummaryAccumulator
from tonefit.services.concurrency import ConcurrencyLimiter
from tonefit.services.events import EventBus
from tonefit.services.model_registry import ModelRegistry


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    user_id: str
    call_id: str | None
    raw_format: RawFormat
    channel: int | None = None
    normalize: bool


class StreamSession:
    """The state of one live stream. It is not thread-safe. Each event is also published.

    `feed` only buffers, and is cheap enough for the event loop. `process_audio` and `close` block.
    """

    def __init__(
        self,
        config: StreamConfig,
        extractor: FeatureExtractor,
        adapter: CallAdapter,
        accumulator: SummaryAccumulator,
        event_bus: EventBus,
        idle_timeout_s: float,
    ) -> None:
        self.idle_timeout_s = idle_timeout_s
        # The error that ended the stream, which `close` sets.
        self.error: TonefitError | None = None
        self._config = config
        self._extractor = extractor
        self._adapter = adapter
        self._accumulator = accumulator
        self._event_bus = event_bus
        self._decoder = RawDecoder(config.raw_format)
        self._resampler = Resampler()
        self._segmenter = Segmenter(extractor.vad)
        self._bytes_per_s = config.raw_format.bytes_per_s
        self._buffer = bytearray()
        self._received_byte_count = 0
        self._stream_id = uuid4().hex
        self._sequence_number = 0

    @property
    def received_duration_s(self) -> float:
        return self._received_byte_count / self._bytes_per_s

    @property
    def missing_duration_s(self) -> float:
        """The audio that must still arrive before a segment can end."""
        return (self._required_byte_count - len(self._buffer)) / self._bytes_per_s

    @property
    def is_ready(self) -> bool:
        """Whether the buffer has enough audio for `process_audio` to end a segment."""
        return len(self._buffer) >= self._required_byte_count

    def feed(self, chunk: bytes) -> None:
        self._buffer += chunk
        self._received_byte_count += len(chunk)

    def process_audio(self, *, emit_interim: bool) -> list[Event]:
        """Process about one second of the buffer, so that a large frame delays no other stream."""
        byte_count = max(self._required_byte_count, self._bytes_per_s)
        chunk = bytes(self._buffer[:byte_count])
        del self._buffer[:byte_count]
        try:
            return self._process_chunk(chunk, emit_interim=emit_interim)
        except TonefitError:
            self._buffer.clear()  # `close` must not process the audio that follows an error.
            raise

    def close(self, error: TonefitError | None) -> list[Event]:
        """Return the remaining segments, an event for `error` if any, and the summary."""
        self.error, events = error, []
        try:
            while self._buffer:
                events += self.process_audio(emit_interim=False)
        except TonefitError as tail_error:
            self.error = error or tail_error
        with suppress(InvalidAudioError):  # After NaN input, the resampler's delay line holds NaN.
            events += self._process_blocks(self._resampler.flush(), emit_interim=False)
        events += map(self._predict_utterance, self._segmenter.finish())
        if self.error:
            events.append(self._publish_event("error", self.error.to_dict()))
        summary = self._accumulator.create_summary(self._segmenter.duration_s)
        return [*events, self._publish_event("summary", asdict(summary))]

    @property
    def _required_byte_count(self) -> int:
        return math.ceil(self._segmenter.required_duration_s * self._bytes_per_s)

    def _process_chunk(self, chunk: bytes, *, emit_interim: bool) -> list[Event]:
        if not self._segmenter.duration_s and has_header(chunk):
            raise InvalidStreamError(
                "The stream starts with a file header. Send raw samples, or POST the file to "
                "/timeline."
            )
        self._adapter.update_adaptation()
        frames = self._decoder.decode_chunk(chunk)
        blocks = [block for frame in frames for block in self._resampler.push(frame)]
        events = self._process_blocks(blocks, emit_interim=emit_interim)
        CALL_DURATION_LIMIT.check_duration(self._segmenter.duration_s)
        return events

    def _process_blocks(self, blocks: list[np.ndarray], *, emit_interim: bool) -> list[Event]:
        if not blocks:
            return []
        channels = split_target_channel(np.hstack(blocks), self._config.channel or 0)
        utterances = self._segmenter.feed(channels, emit_interim=emit_interim)
        return [self._predict_utterance(utterance) for utterance in utterances]

    def _predict_utterance(self, utterance: Utterance) -> Event:
        encoded = EncodedUtterance.from_utterance(utterance, self._extractor)
        [segment] = self._adapter.predict_segments([encoded])
        if not utterance.is_final:
            return self._publish_event("interim", asdict(segment))
        self._accumulator.add_segments([segment])
        self._adapter.add_utterance(encoded)
        return self._publish_event("segment", asdict(segment))

    def _publish_event(self, event_type: str, fields: Event) -> Event:
        self._sequence_number += 1
        event = {
            "type": event_type,
            "user_id": self._config.user_id,
            "call_id": self._config.call_id,
            "stream_id": self._stream_id,
            "sequence": self._sequence_number,
            **fields,
        }
        self._event_bus.publish_event(event)
        return event


class StreamService:
    def __init__(
        self,
        database: Database,
        extractor: FeatureExtractor,
        registry: ModelRegistry,
        event_bus: EventBus,
        limiter: ConcurrencyLimiter,
        idle_timeout_s: float,
    ) -> None:
        self._database = database
        self._extractor = extractor
        self._registry = registry
        self._event_bus = event_bus
        self._limiter = limiter
        self._idle_timeout_s = idle_timeout_s

    @contextmanager
    def open_session(self, config: StreamConfig) -> Iterator[StreamSession]:
        """Yield a session that occupies one slot of the limit on live streams."""
        channel_count = config.raw_format.channel_count
        if config.channel is None and channel_count > 1:
            raise MultipleChannelsError(
                f"The {channel_count} channels may contain different speakers. Set `channel` to "
                "the user's channel, counted from 0."
            )
        check_channel_index(config.channel or 0, channel_count)
        adapter = CallAdapter(
            self._database, self._registry, config.user_id, normalize=config.normalize
        )
        accumulator = SummaryAccumulator(self._registry.emotions)
        with self._limiter.acquire_slot():
            yield StreamSession(
                config, self._extractor, adapter, accumulator, self._event_bus, self._idle_timeout_s
            )
