"""Emotion names and their normalization."""

import unicodedata
from collections.abc import Sequence

from tonefit.core.exceptions import UnknownLabelError

DEFAULT_EMOTIONS = ("anger", "happiness", "neutral", "sadness")
MAX_NAME_LENGTH = 40

_NOUNS_BY_ADJECTIVE = {
    "angry": "anger",
    "happy": "happiness",
    "sad": "sadness",
    "afraid": "fear",
    "fearful": "fear",
    "disgusted": "disgust",
    "bored": "boredom",
    "surprised": "surprise",
    "frustrated": "frustration",
}
COMMON_EMOTIONS = frozenset({*_NOUNS_BY_ADJECTIVE.values(), "neutral", "calm"})


def normalize_emotion_name(name: str) -> str:
    """Return `name` trimmed and in lower case, as a noun: " Angry" becomes "anger"."""
    name = unicodedata.normalize("NFKC", name).strip().lower()
    return _NOUNS_BY_ADJECTIVE.get(name, name)


def parse_label(label: str | None, emotions: Sequence[str]) -> str | None:
    """Return the member of `emotions` that `label` names, or None if `label` is blank."""
    name = normalize_emotion_name(label or "")
    if name and name not in emotions:
        raise UnknownLabelError(
            f"Unknown label {name[:MAX_NAME_LENGTH]!r}: expected one of {', '.join(emotions)}."
        )
    return name or None


def parse_emotion_names(names: Sequence[str]) -> tuple[str, ...]:
    """Validate and normalize `names`, and sort them so that their order cannot affect a model."""
    emotions = tuple(sorted({normalize_emotion_name(name) for name in names}))
    for name in emotions:
        if len(name) > MAX_NAME_LENGTH:
            raise ValueError(f"emotion {name!r} is longer than {MAX_NAME_LENGTH} characters")
        # Names are written to CSV and WebVTT, where other characters are syntax.
        if not (name[:1].isalnum() and name.isprintable()):
            raise ValueError(f"emotion {name!r} must be one line starting with a letter or digit")
    return emotions
