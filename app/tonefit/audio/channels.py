"""Select the user's channel of a recording, and detect the other party's echo in it.

`channels` is always a (channels, samples) array, and `channel` an index into it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from tonefit.audio import SAMPLE_RATE
from tonefit.core.exceptions import ChannelNotFoundError, MultipleChannelsError

# In VAD frames of 32 ms.
MAX_ECHO_DELAY_FRAMES = 16

_RMS_FRAME_SAMPLES = SAMPLE_RATE // 20
# A channel's peak level is that of its loudest 250 ms, so that one word in an hour counts.
_PEAK_FRAME_COUNT = 5
# A channel is idle if its level range is 40 dB below another's.
_IDLE_RANGE_RATIO = 10 ** (-40 / 20)
# Speech peaks far above its noise floor; hiss and hum do not.
_MIN_PEAK_TO_FLOOR_RATIO = 1.8
# The envelopes of two microphones on one speaker follow the same syllables.
_MIN_ENVELOPE_CORRELATION = 0.55
# With two speakers and crosstalk the envelopes correlate too, but their ratio varies.
_LEVEL_RATIO_WINDOW_FRAMES = 15
_MAX_LEVEL_RATIO_RANGE_DB = 12

_MAX_ECHO_GAIN = 10 ** (-8 / 20)
_MIN_ECHO_CORRELATION = 0.8


def check_channel_index(channel: int, channel_count: int) -> None:
    """Raise `ChannelNotFoundError` unless `channel` is less than `channel_count`."""
    if channel >= channel_count:
        raise ChannelNotFoundError(
            f"The audio has no channel {channel}: `channel` is counted from 0, and must be less "
            f"than the channel count, {channel_count}."
        )


def extract_channel(channels: np.ndarray, channel: int) -> np.ndarray:
    """Return row `channel` of `channels` as a contiguous waveform."""
    check_channel_index(channel, len(channels))
    return np.ascontiguousarray(channels[channel])


def split_target_channel(channels: np.ndarray, channel: int) -> np.ndarray:
    """Return (2, samples): row `channel`, then the sum of the others. Mono gives (1, samples)."""
    target = extract_channel(channels, channel)
    if len(channels) == 1:
        return target[None]
    return np.stack([target, channels.sum(axis=0) - target])


def compute_rms(channels: np.ndarray) -> np.ndarray:
    """Return the RMS level, without DC, of each complete 50 ms frame: (channels, frames)."""
    frame_count = channels.shape[1] // _RMS_FRAME_SAMPLES
    trimmed = np.ascontiguousarray(channels[:, : frame_count * _RMS_FRAME_SAMPLES])
    return np.asarray(trimmed.reshape(len(channels), frame_count, _RMS_FRAME_SAMPLES).std(axis=2))


def select_speech_channel(rms: np.ndarray) -> int:
    """Return the index of the loudest channel, from `rms` of shape (channels, frames).

    Raise `MultipleChannelsError` if the channels hold different sources. They are never downmixed,
    because a delay or inverted polarity between them would cancel the speech.
    """
    channel_count, frame_count = rms.shape
    if channel_count == 1 or frame_count < _PEAK_FRAME_COUNT:
        return 0
    sorted_rms = np.sort(rms, axis=1)
    floors, peaks = sorted_rms[:, frame_count // 10], sorted_rms[:, -_PEAK_FRAME_COUNT]
    ranges = np.where(peaks > _MIN_PEAK_TO_FLOOR_RATIO * floors, peaks - floors, 0)
    active_rms = rms[ranges > _IDLE_RANGE_RATIO * ranges.max()]
    if len(active_rms) > 1 and not (
        _are_correlated(active_rms) and _has_stable_level_ratio(active_rms)
    ):
        raise MultipleChannelsError(
            "The channels hold different speakers or sounds. Set `channel` to the index of the "
            f"user's channel, from 0 to {channel_count - 1}."
        )
    return int((ranges if ranges.any() else peaks).argmax())


def is_echo(target_rms: np.ndarray, other_rms: np.ndarray) -> bool:
    """Return whether the envelope `target_rms` is a delayed, attenuated copy of `other_rms`.

    Both have one value per VAD frame, and `other_rms` starts `MAX_ECHO_DELAY_FRAMES` earlier.
    """
    windows = sliding_window_view(other_rms, len(target_rms))
    sources = windows[target_rms.mean() < _MAX_ECHO_GAIN * windows.mean(axis=1)]
    sources = sources - sources.mean(axis=1, keepdims=True)
    target = target_rms - target_rms.mean()
    thresholds = _MIN_ECHO_CORRELATION * np.linalg.norm(sources, axis=1) * np.linalg.norm(target)
    return bool((sources @ target > thresholds).any())


def _are_correlated(rms: np.ndarray) -> bool:
    """Return whether the level changes of every pair of rows in `rms` are correlated."""
    deltas = rms[:, 2:] - rms[:, :-2]
    deltas /= np.maximum(np.linalg.norm(deltas, axis=1, keepdims=True), 1e-30)
    return bool((deltas @ deltas.T).min() >= _MIN_ENVELOPE_CORRELATION)


def _has_stable_level_ratio(rms: np.ndarray) -> bool:
    """Return whether every row of `rms` keeps a nearly constant ratio to the first."""
    power = uniform_filter1d(rms.astype(float) ** 2, _LEVEL_RATIO_WINDOW_FRAMES)
    # Noise and reverberation differ between microphones, so only frames well above them count.
    thresholds = np.maximum(
        0.03 * np.quantile(power, 0.95, axis=1), 10 * np.quantile(power, 0.05, axis=1)
    )
    is_loud = (power > thresholds[:, None]).any(axis=0)
    if not is_loud.any():
        return True
    power_db = 10 * np.log10(np.maximum(power[:, is_loud], 1e-30))
    low_db, high_db = np.quantile(power_db - power_db[0], (0.03, 0.97), axis=1)
    return bool((high_db - low_db).max() < _MAX_LEVEL_RATIO_RANGE_DB)
