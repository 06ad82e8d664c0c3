"""The request and the response reader of each client method. Nothing here uses the network."""

import inspect
import os
import string
from collections.abc import Callable
from datetime import date
from typing import TypedDict, Unpack
from urllib.parse import quote
from uuid import uuid4

from tonefit import answers
from tonefit.answers import Page
from tonefit.readers import BodyReader, FileReader, JsonReader, TimelineReader, parse_json
from tonefit.transport import File, Operation


class AudioFields(TypedDict, total=False):
    channel: int | None  # The user's channel, from 0, in a recording of two parties.
    # For audio with no header.
    encoding: str | None
    sample_rate: int | None
    channels: int | None


def list_emotions() -> Operation[list[str]]:
    """Return the labels that the server accepts and predicts."""
    reader = BodyReader(lambda content: parse_json(answers.Emotions, content).emotions)
    return Operation("GET", ["emotions"], reader)


def predict_audio(
    user: str, audio: File, **fields: Unpack[AudioFields]
) -> Operation[answers.Prediction]:
    """Predict `audio` without storing it. An unknown `user` gets the general model."""
    path = ["users", user, "predict"]
    return Operation("POST", path, JsonReader(answers.Prediction), file=audio, query=fields)


def predict_sample(user: str, sample_id: str | None = None) -> Operation[answers.SamplePrediction]:
    """Predict the stored sample `sample_id`, by default the newest, with the current model."""
    path, query = ["users", user, "predict"], {"sample_id": sample_id}
    return Operation("GET", path, JsonReader(answers.SamplePrediction), query=query)


def add_sample(
    user: str,
    audio: File,
    label: str | None = None,
    *,
    retrain: bool = True,
    idempotency_key: str | None = None,
    **fields: Unpack[AudioFields],
) -> Operation[answers.Sample]:
    """Store `audio`. Retries store no duplicate; with `idempotency_key`, nor does a second call."""
    return Operation(
        "POST",
        ["users", user, "samples"],
        JsonReader(answers.Sample),
        file=audio,
        query={"label": label, "retrain": retrain, **fields},
        headers={"Idempotency-Key": _encode_idempotency_key(idempotency_key) or uuid4().hex},
    )


def list_samples(
    user: str,
    *,
    labeled: bool | None = None,
    order: answers.Order = "newest",
    idempotency_key: str | None = None,
) -> Operation[Page[answers.Sample]]:
    """Iterate over the samples of `user`, fetching one page at a time."""
    query = {
        "labeled": labeled,
        "order": order,
        "idempotency_key": _encode_idempotency_key(idempotency_key),
    }
    path = ["users", user, "samples"]
    return Operation("GET", path, JsonReader(Page[answers.Sample]), query=query)


def get_sample(user: str, sample_id: str) -> Operation[answers.Sample]:
    """Return one stored sample."""
    return Operation("GET", ["users", user, "samples", sample_id], JsonReader(answers.Sample))


def get_audio(user: str, sample_id: str) -> Operation[bytes]:
    """Return a sample's audio, as 16 kHz mono FLAC."""
    path = ["users", user, "samples", sample_id, "audio"]
    return Operation("GET", path, BodyReader(bytes, media_type="audio/flac"))


def label_sample(
    user: str, sample_id: str, label: str | None, *, retrain: bool = True
) -> Operation[answers.Sample]:
    """Set a sample's label. A `label` of None clears it."""
    path, body = ["users", user, "samples", sample_id], {"label": label, "retrain": retrain}
    return Operation("PATCH", path, JsonReader(answers.Sample), json=body)


def remove_sample(user: str, sample_id: str) -> Operation[None]:
    """Erase a sample, and retrain without it."""
    return Operation("DELETE", ["users", user, "samples", sample_id], BodyReader(lambda _: None))


def create_timeline(
    user: str,
    audio: File,
    *,
    normalize: bool = True,
    on_progress: Callable[[answers.Progress], object] = lambda _: None,
    **fields: Unpack[AudioFields],
) -> Operation[answers.Timeline]:
    """Split the recording `audio` at its pauses, and predict each utterance."""
    if inspect.iscoroutinefunction(on_progress):
        raise TypeError("`on_progress` must be a plain function, because it is not awaited.")
    # NDJSON arrives during the analysis, so a proxy's read timeout does not expire.
    query = {"format": "ndjson", "normalize": normalize, **fields}
    path = ["users", user, "timeline"]
    return Operation("POST", path, TimelineReader(on_progress), file=audio, query=query)


def get_model(user: str) -> Operation[answers.ModelReport]:
    """Return the composition of the current model, after any deferred training."""
    return Operation("GET", ["users", user, "model"], JsonReader(answers.ModelReport))


def get_profile(
    user: str,
    period: answers.Period = "day",
    *,
    timezone: str = "UTC",
    since: date | None = None,
    until: date | None = None,
) -> Operation[answers.Profile]:
    """Return the distribution of emotions in each `period`, from `since` to `until` inclusive."""
    query = {"period": period, "timezone": timezone, "since": since, "until": until}
    return Operation("GET", ["users", user, "profile"], JsonReader(answers.Profile), query=query)


def list_users() -> Operation[Page[answers.UserSummary]]:
    """Iterate over all users, fetching one page at a time."""
    return Operation("GET", ["users"], JsonReader(Page[answers.UserSummary]))


def get_user(user: str) -> Operation[answers.UserSummary]:
    """Return one user, with their sample counts."""
    return Operation("GET", ["users", user], JsonReader(answers.UserSummary))


def erase_user(user: str) -> Operation[None]:
    """Erase the user's audio, vectors, model, tokens and events."""
    return Operation("DELETE", ["users", user], BodyReader(lambda _: None))


def export_user(user: str, path: str | os.PathLike[str]) -> Operation[None]:
    """Write the user's data to the zip `path`, atomically."""
    return Operation("GET", ["users", user, "export"], FileReader(path, "application/zip"))


def import_user(user: str, export: File) -> Operation[answers.Imported]:
    """Add the samples in the zip `export` that `user` does not have."""
    return Operation("POST", ["users", user, "import"], JsonReader(answers.Imported), file=export)


def issue_token(
    user: str, *, ttl_s: int = 600, scope: answers.Scope = "user"
) -> Operation[answers.Token]:
    """Return a token that authorizes only `user`, for a browser or a telephony platform."""
    body = {"ttl_s": ttl_s, "scope": scope}
    return Operation("POST", ["users", user, "tokens"], JsonReader(answers.Token), json=body)


def _encode_idempotency_key(key: str | None) -> str | None:
    """Percent-encode `key` for a header, because it is often a file name in any script."""
    return key and quote(key, safe=string.punctuation, errors="surrogateescape")
