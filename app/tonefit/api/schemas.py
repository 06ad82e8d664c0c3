"""Request parameters and bodies. Response types are in `tonefit.answers`."""

from datetime import date
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from tonefit.answers import Order, Period, Scope
from tonefit.audio.raw import ENCODINGS, RawFormat, normalize_encoding_name
from tonefit.audio.resampling import MAX_CHANNEL_COUNT, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

TimelineFormat = Literal["json", "ndjson", "vtt", "csv"]

Normalize = Annotated[
    bool, Field(description="False disables adaptation to the speaker within this recording.")
]
Retrain = Annotated[
    bool, Field(description="False defers training to the next request that needs the model.")
]
CallId = Annotated[
    str | None, Field(max_length=256, description="Your id for the call, repeated in each event.")
]
# The bounds leave room for any time zone's offset within the range of `datetime`.
InclusiveDate = Annotated[
    date | None, Field(ge=date(1000, 1, 1), le=date(9000, 1, 1), description="Inclusive.")
]


class StrictModel(BaseModel):
    # Ignoring a misspelled parameter would return other data, or erase the wrong resource.
    model_config = ConfigDict(extra="forbid")


class PageQuery(StrictModel):
    limit: int = Field(default=100, ge=1, le=1_000, description="The maximum items in a page.")
    cursor: str | None = Field(default=None, description="The `next` value of the previous page.")


class _SampleFilter(StrictModel):
    labeled: bool | None = Field(
        default=None, description="Only samples with a label, or only those without."
    )
    idempotency_key: str | None = Field(
        default=None, description="Only the sample that was uploaded with this key."
    )
    order: Order = Field(
        default="newest", description="`informative` lists first those most useful to label."
    )


# The order of the bases fixes that of the parameters in generated clients.
class SampleListQuery(PageQuery, _SampleFilter):
    pass


class SamplePredictionQuery(StrictModel):
    sample_id: str | None = Field(default=None, description="By default the newest sample.")


class ProfileQuery(StrictModel):
    period: Period = Field(default="day", description="Weeks start on Monday.")
    timezone: ZoneInfo = Field(
        default=ZoneInfo("UTC"), description="An IANA name, such as `Europe/Warsaw`."
    )
    since: InclusiveDate = None
    until: InclusiveDate = None


class AudioParams(StrictModel):
    channel: int | None = Field(
        default=None, ge=0, description="The user's channel, from 0, in a recording of two parties."
    )
    encoding: Annotated[str, AfterValidator(normalize_encoding_name)] | None = Field(
        default=None, description=f"For audio with no header: {', '.join(ENCODINGS)}."
    )
    sample_rate: int | None = Field(
        default=None,
        ge=MIN_SAMPLE_RATE,
        le=MAX_SAMPLE_RATE,
        description="For audio with no header: the rate in Hz.",
    )
    channels: int = Field(
        default=1,
        ge=1,
        le=MAX_CHANNEL_COUNT,
        description="For audio with no header: the number of interleaved channels.",
    )

    @property
    def raw_format(self) -> RawFormat | None:
        if self.encoding and self.sample_rate:
            return RawFormat(self.encoding, self.sample_rate, self.channels)
        return None

    @model_validator(mode="after")
    def _validate_raw_format(self) -> Self:
        if not self.raw_format and self.model_fields_set & {"encoding", "sample_rate", "channels"}:
            raise ValueError("audio with no header requires both `encoding` and `sample_rate`")
        return self


class SampleParams(AudioParams):
    label: str | None = Field(default=None, description="The emotion, if it is known.")
    retrain: Retrain = True


class TimelineParams(AudioParams):
    format: TimelineFormat | None = Field(
        default=None, description="By default negotiated from `Accept`, or else `json`."
    )
    normalize: Normalize = True
    waveform: bool = Field(
        default=False, description="True adds the audio's `levels` to NDJSON's progress lines."
    )


class StreamParams(AudioParams):
    call_id: CallId = None
    normalize: Normalize = True


class LabelChange(StrictModel):
    label: str | None = Field(description="The emotion, or null to clear the label.")
    retrain: Retrain = True


class TokenRequest(StrictModel):
    ttl_s: int = Field(default=600, ge=1, le=86_400, description="The token's lifetime in seconds.")
    scope: Scope = Field(default="user", description="`stream` authorizes only live audio.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
