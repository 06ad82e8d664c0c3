"""Decode audio files to float32 waveforms at 16 kHz, and encode waveforms as FLAC."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import IO

import av
import numpy as np
from av.container import InputContainer

from tonefit.audio import SAMPLE_RATE
from tonefit.audio.channels import (
    compute_rms,
    extract_channel,
    select_speech_channel,
    split_target_channel,
)
from tonefit.audio.raw import RawDecoder, RawFormat, has_header, has_mpeg_sync_word
from tonefit.audio.resampling import Resampler
from tonefit.core.exceptions import (
    AudioTooLongError,
    EmptyAudioError,
    MultipleTracksError,
    TonefitError,
    UnsupportedAudioError,
)

# Lossy codecs pad their last frame, which must not push a full-length file over the limit.
_CODEC_PADDING_S = 0.25
_BLOCK_DURATION_S = 5
_SIGNATURE_BYTES = 16
_MPEG_PROBE_PACKET_COUNT = 10
_MAX_TRAILING_TAG_BYTES = 4_096
# Shorter timestamp gaps are rounding errors or clock drift.
_MIN_GAP_S = 0.1
_INT16_FULL_SCALE = 32_768
_MIN_STORED_PEAK = 0.01
# Playlist formats and all protocols are disabled, so an upload cannot reference another file.
_DEMUXER_OPTIONS = {
    "format_whitelist": "wav,w64,flac,mp3,aac,ogg,matroska,webm,mov,mp4,aiff,au,caf,amr",
    "protocol_whitelist": "none",
    # Otherwise FFmpeg probes a WAV's samples for other codecs, which is slower than decoding it.
    "max_probe_packets": "1",
}
_FORMAT_NAMES = "WAV, FLAC, MP3, Ogg, WebM, MP4 or AIFF"
_UNSUPPORTED_AUDIO_MESSAGE = (
    f"The file is not audio, or is damaged. Send {_FORMAT_NAMES}; for audio with no header, "
    "also send `encoding` and `sample_rate`."
)


@dataclass(frozen=True)
class DurationLimit:
    """A maximum duration, and the `hint` that ends the error message when audio exceeds it."""

    max_duration_s: float
    hint: str

    def check_duration(self, duration_s: float) -> None:
        """Raise `AudioTooLongError` if `duration_s` exceeds the limit."""
        if duration_s > self.max_duration_s + _CODEC_PADDING_S:
            raise AudioTooLongError(
                f"The audio is longer than {self.max_duration_s:,g} s. {self.hint}"
            )


CLIP_DURATION_LIMIT = DurationLimit(60, "Send one utterance, or POST it to /timeline.")
CALL_DURATION_LIMIT = DurationLimit(4 * 3600, "Send it in parts of up to four hours.")


@dataclass(frozen=True)
class AudioFile:
    """A seekable `file`, and how to decode it.

    `channel` is the user's; None selects the only channel with speech. `raw_format` applies only
    if the file has no header.
    """

    file: IO[bytes]
    channel: int | None = None
    raw_format: RawFormat | None = None

    def decode_clip(self) -> np.ndarray:
        """Return the user's channel of a short file as a waveform within [-1, 1]."""
        channels = np.hstack(list(_resample_frames(self._decode_frames(), CLIP_DURATION_LIMIT)))
        channels /= max(1.0, float(np.abs(channels).max()))
        return extract_channel(channels, self._select_channel(len(channels), [channels]))

    def decode_blocks(self) -> tuple[float, Iterator[np.ndarray]]:
        """Return a long file's duration in seconds, and blocks that are decoded in constant memory.

        A block is up to 5 s of the user's channel and the others' sum: see `split_target_channel`.
        """
        duration_s, channel_count = self._probe_stream()
        channel = self._select_channel(channel_count, self._decode_call())
        return duration_s, (split_target_channel(block, channel) for block in self._decode_call())

    def compute_digest(self, label: str | None) -> str:
        """Return the SHA-256 hex digest of the file, its decoding parameters and `label`."""
        raw_format = self._detected_raw_format
        self.file.seek(0)
        digest = hashlib.sha256(self.file.read())
        # These tuples' `repr` is part of every stored `request_digest`.
        raw_fields = None
        if raw_format:
            raw_fields = (raw_format.encoding, raw_format.sample_rate, raw_format.channel_count)
        digest.update(repr((self.channel or 0, raw_fields, label)).encode())
        return digest.hexdigest()

    @cached_property
    def _detected_raw_format(self) -> RawFormat | None:
        """`raw_format` if the content has no header, and otherwise None."""
        signature = self._read_signature()
        if not signature:
            raise EmptyAudioError(f"The audio is empty: 0 bytes. Send a {_FORMAT_NAMES} file.")
        if signature.startswith(b"RIFX"):  # FFmpeg would read its samples in the wrong byte order.
            raise UnsupportedAudioError("The file is a big-endian WAV. Save it as little-endian.")
        if not self.raw_format or has_header(signature):
            return None
        return None if has_mpeg_sync_word(signature) and self._is_mpeg() else self.raw_format

    def _probe_stream(self) -> tuple[float, int]:
        """Return the duration in seconds and the channel count, without decoding."""
        if raw_format := self._detected_raw_format:
            duration_s = self.file.seek(0, io.SEEK_END) / raw_format.bytes_per_s
            CALL_DURATION_LIMIT.check_duration(duration_s)
            return duration_s, raw_format.channel_count
        with self._open_track() as (container, track):
            # Sum the packets' durations, because the header's can be wrong.
            tick_count, tick_s = 0, float(track.time_base or 0)
            for packet in container.demux(track):
                tick_count += packet.duration or 0
                CALL_DURATION_LIMIT.check_duration(tick_count * tick_s)
            return tick_count * tick_s, track.codec_context.layout.nb_channels

    def _select_channel(self, channel_count: int, blocks: Iterable[np.ndarray]) -> int:
        """Return the user's channel index, consuming `blocks` only if it must be detected."""
        if self.channel is not None or channel_count == 1:
            return self.channel or 0
        # All blocks are needed: the second party may first speak at the very end.
        return select_speech_channel(np.hstack([compute_rms(block) for block in blocks]))

    def _decode_call(self) -> Iterator[np.ndarray]:
        return _resample_frames(_fill_gaps(self._decode_frames()), CALL_DURATION_LIMIT)

    def _decode_frames(self) -> Iterator[av.AudioFrame]:
        if raw_format := self._detected_raw_format:
            decoder = RawDecoder(raw_format)
            self.file.seek(0)
            for chunk in iter(partial(self.file.read, raw_format.bytes_per_s), b""):
                yield from decoder.decode_chunk(chunk)
            return
        with self._open_track() as (container, track):
            for packet in container.demux(track):
                # A truncated recording ends in a partial packet; the earlier ones are valid.
                with suppress(av.InvalidDataError):
                    yield from track.decode(packet)

    def _is_mpeg(self) -> bool:
        """Return whether consecutive packets decode as MP3 or AAC, which raw samples never do."""
        with suppress(TonefitError), self._open_track() as (container, track):
            packets = islice(container.demux(track), _MPEG_PROBE_PACKET_COUNT)
            frame_count = sum(len(track.decode(packet)) for packet in packets)
            return frame_count >= _MPEG_PROBE_PACKET_COUNT - 1
        return False

    def _read_signature(self) -> bytes:
        self.file.seek(0)
        return self.file.read(_SIGNATURE_BYTES)

    def _has_stale_wav_header(self) -> bool:
        """Return whether a WAV header understates the size, as an interrupted recorder's does."""
        signature = self._read_signature()
        declared_bytes = int.from_bytes(signature[4:8], "little")
        undeclared_bytes = self.file.seek(0, io.SEEK_END) - declared_bytes
        return signature.startswith(b"RIFF") and undeclared_bytes > _MAX_TRAILING_TAG_BYTES

    @contextmanager
    def _open_track(self) -> Iterator[tuple[InputContainer, av.AudioStream]]:
        """Yield the container and its only audio track, translating FFmpeg's errors."""
        options = dict(_DEMUXER_OPTIONS)
        if self._has_stale_wav_header():
            options["ignore_length"] = "1"
        self.file.seek(0)
        try:
            with av.open(self.file, "r", options=options) as container:
                tracks = [track for track in container.streams.audio if track.codec_context]
                if not tracks:
                    raise UnsupportedAudioError(
                        f"The file has no audio track. Send {_FORMAT_NAMES} audio."
                    )
                if len(tracks) > 1:
                    raise MultipleTracksError(
                        f"The file has {len(tracks)} audio tracks, which may be different "
                        "speakers; the limit is 1. Export only the user's track."
                    )
                yield container, tracks[0]
        except av.FFmpegError as error:
            raise UnsupportedAudioError(_UNSUPPORTED_AUDIO_MESSAGE) from error


def decode_audio(content: bytes) -> np.ndarray:
    """Return the waveform of `content`, a short audio file with a header and one speaker."""
    return AudioFile(io.BytesIO(content)).decode_clip()


def encode_flac(waveform: np.ndarray) -> bytes:
    """Return `waveform` as 16-bit FLAC, amplified if quantization would otherwise erase it."""
    peak = float(np.abs(waveform).max())
    if 0 < peak < _MIN_STORED_PEAK:
        waveform = waveform / peak / 2
    file = io.BytesIO()
    with av.open(file, "w", format="flac") as container:
        stream = container.add_stream("flac", rate=SAMPLE_RATE, layout="mono")
        container.mux(stream.encode(create_pcm_frame(waveform, SAMPLE_RATE)) + stream.encode(None))
    return file.getvalue()


def create_pcm_frame(waveform: np.ndarray, sample_rate: int) -> av.AudioFrame:
    """Return the mono `waveform`, clipped to [-1, 1], as a 16-bit frame at `sample_rate`."""
    pcm = np.round(waveform * _INT16_FULL_SCALE).clip(-_INT16_FULL_SCALE, _INT16_FULL_SCALE - 1)
    frame = av.AudioFrame.from_ndarray(pcm.astype(np.int16)[None], format="s16", layout="mono")
    frame.sample_rate, frame.pts = sample_rate, 0
    return frame


def _resample_frames(frames: Iterator[av.AudioFrame], limit: DurationLimit) -> Iterator[np.ndarray]:
    """Yield `frames` as (channels, samples) blocks at `SAMPLE_RATE`.

    `limit` is checked while decoding, because a small compressed file can hold hours.
    """
    resampler = Resampler(_BLOCK_DURATION_S * SAMPLE_RATE)
    duration_s = 0.0
    try:
        for frame in frames:
            yield from resampler.push(frame)
            duration_s += frame.samples / frame.sample_rate
            limit.check_duration(duration_s)
        last_blocks = resampler.flush()
    except av.FFmpegError as error:
        raise UnsupportedAudioError(_UNSUPPORTED_AUDIO_MESSAGE) from error
    if not last_blocks and duration_s < _BLOCK_DURATION_S:
        raise EmptyAudioError("The audio is empty: the file has no samples.")
    yield from last_blocks


def _fill_gaps(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Yield `frames` with silence for missing packets, so that times match a media player's."""
    expected_time_s = None
    for frame in frames:
        if frame.pts is not None and frame.time_base:
            time_s, sample_rate = float(frame.pts * frame.time_base), frame.sample_rate
            gap_s = 0 if expected_time_s is None else time_s - expected_time_s
            gap_samples = round(gap_s * sample_rate) if gap_s > _MIN_GAP_S else 0
            for start in range(0, gap_samples, sample_rate):
                yield _create_silent_frame(frame, min(sample_rate, gap_samples - start))
            expected_time_s = time_s + frame.samples / sample_rate
        yield frame


def _create_silent_frame(template: av.AudioFrame, sample_count: int) -> av.AudioFrame:
    frame = av.AudioFrame(template.format, template.layout, sample_count)
    frame.sample_rate = template.sample_rate
    for plane in frame.planes:
        plane.update(bytes(plane.buffer_size))
    return frame
