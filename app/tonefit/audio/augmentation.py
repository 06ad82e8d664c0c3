"""Simulate other speakers, microphones, rooms and codecs, to diversify a studio corpus.

Every function maps a mono `waveform` at `SAMPLE_RATE` to another. `environment_rng` draws the
effects' parameters: it has the same seed for all of a speaker's clips, so that they have one
acoustic environment, as a real user's do. `noise_rng` draws only the noise, which varies by clip.
"""

from collections.abc import Callable

import av
import numpy as np
import scipy.fft
from numpy.random import Generator
from scipy import ndimage, signal

from tonefit.audio import SAMPLE_RATE
from tonefit.audio.io import create_pcm_frame

TELEPHONE_SAMPLE_RATE = 8_000

_STFT_OPTIONS = {"nperseg": 512, "noverlap": 384}
_LATE_REVERB_DELAY_FRAMES = 6

# Maps frequencies in Hz to linear gains.
type _FrequencyResponse = Callable[[np.ndarray], np.ndarray]


def simulate_studio(
    waveform: np.ndarray, environment_rng: Generator, noise_rng: Generator
) -> np.ndarray:
    """Return `waveform` as another speaker in a dry room, on another microphone."""
    waveform = _perturb_speed(waveform, environment_rng)
    waveform = _subtract_noise_and_reverb(waveform, environment_rng)
    return _apply_equalizer(waveform, environment_rng)


def simulate_office(
    waveform: np.ndarray, environment_rng: Generator, noise_rng: Generator
) -> np.ndarray:
    """Return `waveform` in a random environment with background noise."""
    waveform = _simulate_environment(waveform, environment_rng)
    return _add_noise(waveform, environment_rng, noise_rng)


def simulate_telephone(
    waveform: np.ndarray, environment_rng: Generator, noise_rng: Generator
) -> np.ndarray:
    """Return `waveform` in a random environment, coded as 8 kHz mu-law or low-rate Opus."""
    waveform = _simulate_environment(waveform, environment_rng)
    if environment_rng.random() < 0.4:
        waveform = _add_noise(waveform, environment_rng, noise_rng)
    if environment_rng.random() < 0.6:
        band_hz = [environment_rng.uniform(100, 350), environment_rng.uniform(3300, 3900)]
        bandpass = signal.butter(4, band_hz, "bandpass", fs=SAMPLE_RATE, output="sos")
        waveform = signal.sosfilt(bandpass, waveform)
    if environment_rng.random() < 0.5:
        return apply_codec(waveform, "pcm_mulaw")
    return apply_codec(waveform, "libopus", bit_rate=int(environment_rng.uniform(6_000, 14_000)))


def convert_to_narrowband(waveform: np.ndarray) -> np.ndarray:
    """Resample `waveform` to 8 kHz, with a peak of 0.7 to use a telephone codec's range."""
    gain = 0.7 / max(float(np.abs(waveform).max()), 1e-9)
    return np.asarray(signal.resample_poly(waveform * gain, TELEPHONE_SAMPLE_RATE, SAMPLE_RATE))


def apply_codec(waveform: np.ndarray, codec: str, bit_rate: int = 0) -> np.ndarray:
    """Encode `waveform` at 8 kHz with the FFmpeg `codec`, and decode it to `SAMPLE_RATE`.

    `bit_rate` is in bit/s; 0 selects the codec's default.
    """
    encoder, decoder = av.CodecContext.create(codec, "w"), av.CodecContext.create(codec, "r")
    assert isinstance(encoder, av.AudioCodecContext)
    assert isinstance(decoder, av.AudioCodecContext)
    for context in (encoder, decoder):
        context.sample_rate, context.layout = TELEPHONE_SAMPLE_RATE, "mono"
    encoder.format, encoder.bit_rate = "s16", bit_rate
    if codec == "libopus":
        encoder.options = {"compression_level": "2", "application": "voip"}
    frame = create_pcm_frame(convert_to_narrowband(waveform), TELEPHONE_SAMPLE_RATE)
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    return np.concatenate(
        [
            resampled_frame.to_ndarray()[0]
            for packet in encoder.encode(frame) + encoder.encode(None)
            for decoded_frame in decoder.decode(packet)
            for resampled_frame in resampler.resample(decoded_frame)
        ]
    )


def mix_at_snr(waveform: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Add `noise`, of the same length, to `waveform` at the signal-to-noise ratio `snr_db`."""
    return np.asarray(waveform + noise * (waveform.std() / noise.std() * 10 ** (-snr_db / 20)))


def _simulate_environment(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Perturb the speed of `waveform`, then apply each effect with its probability."""
    waveform = _perturb_speed(waveform, rng)
    for apply_effect, probability in (
        (_subtract_noise_and_reverb, 0.5),
        (_add_reverb, 0.4),
        (_apply_equalizer, 1),
        (_apply_agc, 0.3),
    ):
        if rng.random() < probability:
            waveform = apply_effect(waveform, rng)
    return waveform


def _perturb_speed(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Change the speed of `waveform` by up to 10%, which also shifts pitch and formants."""
    return np.asarray(signal.resample_poly(waveform, 100, rng.integers(90, 111)))


def _subtract_noise_and_reverb(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Remove stationary noise and late reverberation from `waveform` by spectral subtraction.

    In CREMA-D, quiet emotions have a lower signal-to-noise ratio. Without denoised copies, a model
    predicts a loud emotion for any clean recording.
    """
    spectra = signal.stft(waveform, **_STFT_OPTIONS)[2]
    power = np.abs(spectra) ** 2
    frame_power = power.sum(axis=0)
    is_quiet = frame_power <= np.quantile(frame_power, 0.15)
    noise_power = power[:, is_quiet].mean(axis=1, keepdims=True)
    reverb_power = signal.lfilter([0] * _LATE_REVERB_DELAY_FRAMES + [0.4], [1, -0.6], power, axis=1)
    interference = rng.uniform(1.5, 3) * noise_power + rng.uniform(0.1, 0.4) * reverb_power
    gain = 1 - interference / (np.abs(ndimage.uniform_filter(power, 3)) + 1e-14)
    min_gain = 10 ** (-rng.uniform(18, 35) / 20)
    denoised = signal.istft(spectra * np.maximum(gain, min_gain), **_STFT_OPTIONS)[1]
    return np.asarray(denoised[: len(waveform)])


def _add_reverb(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Convolve `waveform` with a room response: RT60 0.15 to 0.7 s, 0 to 15 dB below the source."""
    rt60_samples = int(rng.uniform(0.15, 0.7) * SAMPLE_RATE)
    impulse_response = rng.normal(size=rt60_samples) * np.logspace(0, -3, rt60_samples)
    impulse_response[:40] = 0
    impulse_response *= 10 ** (-rng.uniform(0, 15) / 20) / np.linalg.norm(impulse_response)
    impulse_response[0] = 1
    return np.asarray(signal.fftconvolve(waveform, impulse_response)[: len(waveform)])


def _apply_equalizer(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Filter `waveform` with a random microphone response."""
    return _apply_filter(waveform, _sample_frequency_response(rng, std_db=4))


def _apply_agc(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply automatic gain control to `waveform`, as browsers and phones do."""
    envelope = np.sqrt(np.abs(ndimage.uniform_filter1d(waveform**2, SAMPLE_RATE // 20)) + 1e-12)
    gain = np.maximum(envelope / envelope.max(), 0.05) ** -rng.uniform(0.1, 0.5)
    return np.asarray(waveform * gain)


def _add_noise(
    waveform: np.ndarray, environment_rng: Generator, noise_rng: Generator
) -> np.ndarray:
    """Add white to brown Gaussian noise, stationary or modulated, at an SNR of 8 to 35 dB."""
    response = _sample_frequency_response(environment_rng, std_db=5)
    slope = environment_rng.random()
    white_noise = noise_rng.normal(size=len(waveform))
    noise = _apply_filter(white_noise, lambda hz: response(hz) / (hz + 100) ** slope)
    if environment_rng.random() < 0.5:
        # The log gain is piecewise linear, with a knot every 150 ms.
        positions = np.arange(len(waveform)) / (0.15 * SAMPLE_RATE)
        log_gains = noise_rng.normal(0, 0.5, int(positions[-1]) + 2)
        noise *= np.exp(np.interp(positions, np.arange(len(log_gains)), log_gains))
    return mix_at_snr(waveform, noise, snr_db=environment_rng.uniform(8, 35))


def _sample_frequency_response(rng: Generator, std_db: float) -> _FrequencyResponse:
    """Draw a spectral tilt and eight gains on a mel-like scale, all from N(0, `std_db`^2)."""
    knots = np.linspace(0, 1, 8)
    gains_db = rng.normal(0, std_db, len(knots)) + rng.normal(0, std_db) * (2 * knots - 1)
    warped_nyquist = np.log1p(SAMPLE_RATE / 2 / 300)
    return lambda hz: 10 ** (np.interp(np.log1p(hz / 300) / warped_nyquist, knots, gains_db) / 20)


def _apply_filter(waveform: np.ndarray, response: _FrequencyResponse) -> np.ndarray:
    """Filter `waveform` with the zero-phase `response`."""
    fft_size = scipy.fft.next_fast_len(len(waveform) + 512, real=True)
    gains = response(scipy.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE))
    spectrum = scipy.fft.rfft(waveform, fft_size) * gains
    return np.asarray(scipy.fft.irfft(spectrum, fft_size)[: len(waveform)])
