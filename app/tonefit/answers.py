"""The API's response types. The server serializes them, and the client parses them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import Field

Order = Literal["newest", "oldest", "informative"]
Period = Literal["day", "week", "month"]
Scope = Literal["user", "stream"]

Emotion = Annotated[str, Field(description="One of GET /emotions.")]
Shares = Annotated[dict[str, float], Field(description="From 0 to 1, for each emotion.")]
RevisionNumber = Annotated[
    int, Field(description="Increases with each change to the user's samples.")
]


@dataclass(frozen=True)
class Page[Item]:
    items: Sequence[Item]
    next: Annotated[str | None, Field(description="The next page's `cursor`; null on the last.")]


@dataclass(frozen=True)
class Emotions:
    emotions: list[str]


@dataclass(frozen=True)
class ModelSummary:
    revision: RevisionNumber
    personalized: Annotated[bool, Field(description="Whether it used a label of this user's.")]
    labeled_samples: int
    unlabeled_samples: int


@dataclass(frozen=True)
class Prediction:
    """The most probable emotion, its probability, and the model that predicted it."""

    emotion: Emotion
    confidence: float
    probabilities: Shares
    model: ModelSummary


@dataclass(frozen=True)
class SamplePrediction(Prediction):
    """A prediction of a stored sample."""

    sample_id: str


@dataclass(frozen=True)
class Sample:
    id: str
    user_id: str
    label: str | None
    duration_s: float
    created_at: datetime
    prediction: Annotated[Prediction, Field(description="Made before training on this sample.")]


@dataclass(frozen=True)
class RowCounts:
    own: Annotated[int, Field(description="The user's labeled samples.")]
    selected: Annotated[int, Field(description="Corpus rows that MTD selection relabeled.")]
    mapped: Annotated[int, Field(description="A similar speaker's rows, for an absent emotion.")]
    synthetic: Annotated[int, Field(description="Rows that SMOTE generated.")]


@dataclass(frozen=True)
class ModelReport(ModelSummary):
    emotions: dict[str, RowCounts]
    absent_emotions: Annotated[list[str], Field(description="Emotions with no labeled sample.")]
    imbalance_ratio: Annotated[float, Field(description="Largest class size / smallest.")]


@dataclass(frozen=True)
class UserSummary:
    id: str
    created_at: datetime
    revision: RevisionNumber
    samples: int
    labeled_samples: int


@dataclass(frozen=True)
class Mood:
    """The most frequent emotion, and each emotion's fraction."""

    emotion: Emotion
    shares: Shares


@dataclass(frozen=True)
class PeriodMood(Mood):
    """The samples of one day, week or month."""

    start: date
    samples: int
    labeled_samples: int


@dataclass(frozen=True)
class Profile:
    period: Period
    timezone: str
    items: list[PeriodMood]


@dataclass(frozen=True)
class Span:
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Segment(Prediction, Span):
    """One utterance of a recording."""


@dataclass(frozen=True)
class Angriest(Span):
    anger: float


@dataclass(frozen=True)
class Summary:
    """`shares` are fractions of `speech_s`. With no speech they are 0, and later fields null."""

    duration_s: float
    speech_s: float
    segments: int
    shares: Shares
    emotion: Emotion | None
    angriest: Angriest | None
    start: Annotated[Mood | None, Field(description="Of the first third of the speech.")]
    end: Annotated[Mood | None, Field(description="Of the last third.")]


@dataclass(frozen=True)
class Timeline:
    segments: list[Segment]
    summary: Summary


@dataclass(frozen=True)
class Progress:
    """How much of a recording has been processed."""

    position_s: float
    duration_s: float
    levels: Annotated[list[float], Field(description="RMS of each 50 ms, with `waveform=true`.")]


@dataclass(frozen=True)
class Token:
    token: str
    user_id: str
    scope: Scope
    expires_at: datetime


@dataclass(frozen=True)
class Imported:
    imported_samples: int
    skipped_samples: Annotated[int, Field(description="Samples that the user already had.")]
