"""Decode headerless audio, as telephony platforms record and stream it."""

import re
from dataclasses import dataclass

import av
from av.audio.codeccontext import AudioCodecContext


@dataclass(frozen=True)
class _CodecSpec:
    ffmpeg_name: str
    # A block is the smallest unit that can be decoded, for one channel.
    block_bytes: int
    block_samples: int = 1
    # A speech codec is defined only for mono audio at one sample rate.
    required_sample_rate: int | None = None


_CODECS = {
    "pcm_s16le": _CodecSpec("pcm_s16le", block_bytes=2),
    "pcm_s16be": _CodecSpec("pcm_s16be", block_bytes=2),
    "pcm_f32le": _CodecSpec("pcm_f32le", block_bytes=4),
    "mulaw": _CodecSpec("pcm_mulaw", block_bytes=1),
    "alaw": _CodecSpec("pcm_alaw", block_bytes=1),
    "gsm": _CodecSpec("gsm", block_bytes=33, block_samples=160, required_sample_rate=8_000),
    "g722": _CodecSpec("g722", block_bytes=1, block_samples=2, required_sample_rate=16_000),
}
ENCODINGS = tuple(_CODECS)
# The names in FFmpeg, Asterisk, RTP and speech APIs, without punctuation.
_ENCODING_ALIASES = {
    "pcm_s16le": ("s16le", "pcm", "pcm16", "linear16", "sln", "slin", "sln16", "slin16"),
    "pcm_s16be": ("s16be",),
    "pcm_f32le": ("f32le", "float32"),
    "mulaw": ("ulaw", "pcmu", "pcmmulaw", "audioxmulaw"),
    "alaw": ("pcma", "pcmalaw"),
}
# Only signatures that raw samples cannot match by chance: mu-law silence is MP3's sync word.
_HEADER_PATTERN = re.compile(
    rb"(RIFF|RF64)....WAVE|riff\.\x91|FORM....AIF|....ftyp|fLaC|OggS\0|\x1aE\xdf\xa3|ID3[\2-\4]\0"
    rb"|caff\0\1|\.snd\0\0|#!AMR",
    re.DOTALL,
)


def normalize_encoding_name(name: str) -> str:
    """Return the member of `ENCODINGS` that `name` denotes, ignoring case and punctuation."""
    bare_name = re.sub(r"[\W_]", "", name.lower())
    for encoding in ENCODINGS:
        if bare_name in (encoding.replace("_", ""), *_ENCODING_ALIASES.get(encoding, ())):
            return encoding
    raise ValueError(f"unknown encoding {name[:40]!r}; use one of {', '.join(ENCODINGS)}")


def has_header(content: bytes) -> bool:
    """Return whether `content` starts with the signature of an audio container."""
    return bool(_HEADER_PATTERN.match(content))


def has_mpeg_sync_word(content: bytes) -> bool:
    """Return whether `content` starts like an MP3 or AAC frame, as raw samples also can."""
    return b"\xff\xe0" <= content[:2] < b"\xff\xff"


@dataclass(frozen=True)
class RawFormat:
    """The format of headerless audio. `encoding` is in `ENCODINGS`; channels are interleaved."""

    encoding: str
    sample_rate: int
    channel_count: int = 1

    def __post_init__(self) -> None:
        required_rate = _CODECS[self.encoding].required_sample_rate
        if required_rate and (self.sample_rate, self.channel_count) != (required_rate, 1):
            raise ValueError(
                f"{self.encoding} requires `sample_rate` {required_rate} and `channels` 1, "
                f"not {self.sample_rate} and {self.channel_count}"
            )

    @property
    def block_bytes(self) -> int:
        """The size of the smallest unit that can be decoded, over all channels."""
        return _CODECS[self.encoding].block_bytes * self.channel_count

    @property
    def bytes_per_s(self) -> int:
        return self.block_bytes * self.sample_rate // _CODECS[self.encoding].block_samples


class RawDecoder:
    """An incremental decoder for audio in `raw_format`."""

    def __init__(self, raw_format: RawFormat) -> None:
        codec = av.CodecContext.create(_CODECS[raw_format.encoding].ffmpeg_name, "r")
        assert isinstance(codec, AudioCodecContext)
        codec.sample_rate, codec.layout = raw_format.sample_rate, f"{raw_format.channel_count}c"
        self._codec = codec
        self._block_bytes = raw_format.block_bytes
        self._remainder = b""

    def decode_chunk(self, chunk: bytes) -> list[av.AudioFrame]:
        """Return the frames in `chunk`, buffering a trailing partial block for the next call."""
        buffer = self._remainder + chunk
        end = len(buffer) - len(buffer) % self._block_bytes
        self._remainder = buffer[end:]
        return self._codec.decode(av.Packet(buffer[:end])) if end else []
