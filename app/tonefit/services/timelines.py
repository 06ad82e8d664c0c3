"""Segment and predict a complete recording."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

from tonefit.answers import Progress, Segment, Summary
from tonefit.audio.channels import compute_rms
from tonefit.audio.io import AudioFile
from tonefit.audio.segmentation import Segmenter, Utterance
from tonefit.db.database import Database
from tonefit.features.extractor import FeatureExtractor
from tonefit.services.call_analysis import CallAdapter, EncodedUtterance, SummaryAccumulator
from tonefit.services.model_registry import ModelRegistry

# Utterances are predicted in batches, so that the first ones benefit from adaptation too.
_BATCH_SIZE = 64


@dataclass(frozen=True)
class TimelineUpdate:
    """The results of one block of audio. The last update has `summary` instead of `progress`."""

    segments: Sequence[Segment]
    progress: Progress | None = None
    summary: Summary | None = None


class TimelineService:
    def __init__(
        self, database: Database, extractor: FeatureExtractor, registry: ModelRegistry
    ) -> None:
        self._database = database
        self._extractor = extractor
        self._registry = registry

    def analyze_recording(
        self, user_id: str, audio: AudioFile, *, normalize: bool, include_levels: bool
    ) -> Generator[TimelineUpdate]:
        """Yield an update for each block of `audio`, so that callers can interleave or cancel.

        An invalid file raises before the first update, unless the error is in a later block.
        """
        duration_s, blocks = audio.decode_blocks()
        segmenter = Segmenter(self._extractor.vad)
        accumulator = SummaryAccumulator(self._registry.emotions)
        adapters = [
            CallAdapter(self._database, self._registry, user_id, normalize=normalize)
            for _ in range(2)
        ]
        batch: list[EncodedUtterance] = []
        for block in blocks:
            batch += self._encode_utterances(segmenter.feed(block, emit_interim=False))
            segments = []
            if len(batch) >= _BATCH_SIZE:
                segments, batch = _cross_predict(batch, adapters), []
                accumulator.add_segments(segments)
            position_s = round(segmenter.duration_s, 3)
            levels = compute_rms(block[:1])[0].astype(float).round(6) if include_levels else ()
            progress = Progress(
                position_s, max(position_s, round(duration_s, 3)), list(map(float, levels))
            )
            yield TimelineUpdate(segments, progress=progress)
        segments = _cross_predict(batch + self._encode_utterances(segmenter.finish()), adapters)
        accumulator.add_segments(segments)
        yield TimelineUpdate(segments, summary=accumulator.create_summary(segmenter.duration_s))

    def _encode_utterances(self, utterances: Sequence[Utterance]) -> list[EncodedUtterance]:
        return [EncodedUtterance.from_utterance(item, self._extractor) for item in utterances]


def _cross_predict(
    batch: Sequence[EncodedUtterance], adapters: Sequence[CallAdapter]
) -> list[Segment]:
    """Predict `batch` by two-fold cross-fitting: each adapter fits one fold, predicts the other."""
    segments = []
    for fold, adapter in enumerate(adapters):
        held_out = []
        for index, utterance in enumerate(batch):
            # The Thue-Morse sequence is aperiodic, so an alternating emotion is in both folds.
            if index.bit_count() % 2 == fold:
                adapter.add_utterance(utterance)
            else:
                held_out.append(utterance)
        segments += adapter.predict_segments(held_out)
    return sorted(segments, key=lambda segment: segment.start_s)
