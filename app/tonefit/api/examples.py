"""An example of each JSON body, for the OpenAPI document."""

from datetime import UTC, date, datetime

from tonefit import answers
from tonefit.api.schemas import Health, LabelChange, TokenRequest
from tonefit.services.predictions import extend_dataclass

USER_ID = "alice@example.com"
SAMPLE_ID = "3f2b8c1e9a7d4e6f8b0c5d2a1e9f7c34"

_TIME = datetime(2027, 1, 4, 9, 30, tzinfo=UTC)
_PROBABILITIES = {"anger": 0.81, "happiness": 0.11, "neutral": 0.06, "sadness": 0.02}
_MODEL = answers.ModelSummary(7, personalized=True, labeled_samples=5, unlabeled_samples=2)
_PREDICTION = answers.Prediction("anger", 0.81, _PROBABILITIES, _MODEL)
_SAMPLE = answers.Sample(SAMPLE_ID, USER_ID, "anger", 2.5, _TIME, _PREDICTION)
_USER = answers.UserSummary(USER_ID, _TIME, revision=7, samples=7, labeled_samples=5)
_ANGRY = answers.Mood("anger", dict.fromkeys(_PROBABILITIES, 0.0) | {"anger": 1.0})
_ROW_COUNTS = {
    "anger": answers.RowCounts(own=2, selected=180, mapped=0, synthetic=90),
    "happiness": answers.RowCounts(own=1, selected=160, mapped=0, synthetic=81),
    "neutral": answers.RowCounts(own=2, selected=200, mapped=0, synthetic=68),
    "sadness": answers.RowCounts(own=0, selected=170, mapped=14, synthetic=86),
}

EXAMPLES_BY_SCHEMA: dict[str, object] = {
    "Emotions": answers.Emotions(list(_PROBABILITIES)),
    "Health": Health(),
    "Imported": answers.Imported(imported_samples=7, skipped_samples=0),
    "LabelChange": LabelChange(label="anger"),
    "ModelReport": extend_dataclass(
        _MODEL,
        answers.ModelReport,
        emotions=_ROW_COUNTS,
        absent_emotions=["sadness"],
        imbalance_ratio=1.12,
    ),
    "Page_Sample_": answers.Page([_SAMPLE], next=None),
    "Page_UserSummary_": answers.Page([_USER], next=None),
    "Prediction": _PREDICTION,
    "Profile": answers.Profile(
        "day",
        "UTC",
        [
            extend_dataclass(
                _ANGRY, answers.PeriodMood, start=date(2027, 1, 4), samples=2, labeled_samples=2
            )
        ],
    ),
    "Sample": _SAMPLE,
    "SamplePrediction": extend_dataclass(
        _PREDICTION, answers.SamplePrediction, sample_id=SAMPLE_ID
    ),
    "Timeline": answers.Timeline(
        [extend_dataclass(_PREDICTION, answers.Segment, start_s=1.0, end_s=3.5)],
        answers.Summary(
            duration_s=5.0,
            speech_s=2.5,
            segments=1,
            shares=_ANGRY.shares,
            emotion=_ANGRY.emotion,
            angriest=answers.Angriest(1.0, 3.5, anger=0.81),
            start=_ANGRY,
            end=_ANGRY,
        ),
    ),
    "Token": answers.Token("tft_example", USER_ID, "user", _TIME),
    "TokenRequest": TokenRequest(),
    "UserSummary": _USER,
}
