"""Validate decoded frames of any sample rate and format, and convert them to 16 kHz float32."""

import av
import numpy as np

from tonefit.audio import SAMPLE_RATE
from tonefit.core.exceptions import InvalidAudioError, TooManyChannelsError

MAX_CHANNEL_COUNT = 8
MIN_SAMPLE_RATE = 4_000
MAX_SAMPLE_RATE = 384_000

# Float samples may use the scale of integers, but far above it their squares overflow.
_MAX_AMPLITUDE = 1e12


class Resampler:
    """A streaming resampler whose output is a list of (channels, samples) blocks.

    Blocks have `block_samples` samples, or follow the input frames if that is None.
    """

    def __init__(self, block_samples: int | None = None) -> None:
        self._block_samples = block_samples
        self._input_format: tuple[int, str, str] | None = None
        self._channel_count = 0
        self._resampler: av.AudioResampler | None = None

    def push(self, frame: av.AudioFrame) -> list[np.ndarray]:
        """Add `frame`, and return the blocks that are complete."""
        blocks = []
        # FFmpeg's resampler accepts one input format, and concatenated MP3 files can have several.
        input_format = (frame.sample_rate, frame.format.name, frame.layout.name)
        if input_format != self._input_format:
            self._check_format(frame)
            blocks = self.flush()
            self._input_format, self._channel_count = input_format, frame.layout.nb_channels
            # By default, every resampler would start an idle thread per core.
            self._resampler = av.AudioResampler(
                "flt", rate=SAMPLE_RATE, frame_size=self._block_samples, threads=1
            )
        return blocks + self._resample_frame(frame)

    def flush(self) -> list[np.ndarray]:
        """Return the buffered samples at the end of the input."""
        return self._resample_frame(None)

    def _resample_frame(self, frame: av.AudioFrame | None) -> list[np.ndarray]:
        outputs = self._resampler.resample(frame) if self._resampler else []
        blocks = [output.to_ndarray().reshape(output.samples, -1).T for output in outputs]
        if not all(np.abs(block).max() < _MAX_AMPLITUDE for block in blocks):
            raise InvalidAudioError(
                f"The audio has samples that are NaN, infinite or above {_MAX_AMPLITUDE:g} in "
                "magnitude. Export it again."
            )
        return blocks

    def _check_format(self, frame: av.AudioFrame) -> None:
        channel_count = frame.layout.nb_channels
        if channel_count > MAX_CHANNEL_COUNT:
            raise TooManyChannelsError(
                f"The audio has {channel_count} channels; the limit is {MAX_CHANNEL_COUNT}. "
                "Send only the user's channel."
            )
        if self._channel_count not in (0, channel_count):
            raise InvalidAudioError(
                f"The number of channels changes from {self._channel_count} to {channel_count} "
                "within the file. Send one recording."
            )
        if not MIN_SAMPLE_RATE <= frame.sample_rate <= MAX_SAMPLE_RATE:
            raise InvalidAudioError(
                f"The sample rate is {frame.sample_rate} Hz. "
                f"Send audio at {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz."
            )
