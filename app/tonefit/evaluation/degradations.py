"""Degrade test audio with telephone codecs and noise. GSM and babble are unseen in training."""

import io
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.random import Generator

from tonefit.audio.augmentation import (
    TELEPHONE_SAMPLE_RATE,
    apply_codec,
    convert_to_narrowband,
    mix_at_snr,
)
from tonefit.audio.io import decode_audio
from tonefit.core.exceptions import TonefitError
from tonefit.datasets.extraction import Condition
from tonefit.datasets.loading import Clip, Dataset

_BABBLE_POOL_SIZE = 40
_BABBLE_TALKER_COUNT = 8
_BABBLE_SNR_DB = 15


def create_degradations(dataset: Dataset) -> dict[str, Condition]:
    """Return the degraded conditions by name. The babble is mixed from the clips of `dataset`."""
    noise_clips = dataset.clips[:: max(1, len(dataset.clips) // _BABBLE_POOL_SIZE)]
    conditions = (
        Condition("mu-law", _apply_mu_law),
        Condition("gsm", _apply_gsm),
        _create_babble_condition(noise_clips),
    )
    return {condition.name: condition for condition in conditions}


def _create_babble_condition(noise_clips: Sequence[Clip]) -> Condition:
    """Return the condition that adds a random subset of `noise_clips`, looped at equal levels."""

    @cache
    def decode_talkers() -> list[np.ndarray]:
        talkers = []
        for clip in noise_clips:
            with suppress(TonefitError):  # Extracting the clean condition has logged the error.
                talkers.append(decode_audio(clip.path.read_bytes()))
        return talkers

    def add_babble(
        waveform: np.ndarray, environment_rng: Generator, noise_rng: Generator
    ) -> np.ndarray:
        talkers, tracks = decode_talkers(), []
        for index in noise_rng.permutation(len(talkers))[:_BABBLE_TALKER_COUNT]:
            talker = talkers[index]
            track = np.resize(np.roll(talker, noise_rng.integers(len(talker))), len(waveform))
            tracks.append(track / (talker.std() + 1e-9))
        return mix_at_snr(waveform, np.sum(tracks, axis=0), _BABBLE_SNR_DB)

    return Condition("babble", add_babble, noise_clips)


def _apply_mu_law(
    waveform: np.ndarray, environment_rng: Generator, noise_rng: Generator
) -> np.ndarray:
    return apply_codec(waveform, "pcm_mulaw")


def _apply_gsm(
    waveform: np.ndarray, environment_rng: Generator, noise_rng: Generator
) -> np.ndarray:
    import soundfile  # Optional: the `evaluate` extra installs it. PyAV cannot encode GSM.

    file = io.BytesIO()
    narrowband = convert_to_narrowband(waveform)
    soundfile.write(file, narrowband, TELEPHONE_SAMPLE_RATE, "GSM610", format="WAV")
    return decode_audio(file.getvalue())
