"""A user's emotions aggregated by period."""

import pytest

from tests.support.api import UserClient, assert_problem_response, start_test_client
from tests.support.audio import synthesize_wav
from tests.support.database import execute_sql

# (UTC time, label). 29 March 2026 is a Sunday.
SAMPLES = [
    ("2026-03-29 12:00:00", "anger"),
    ("2026-03-29 22:30:00", "sadness"),
    ("2026-03-30 08:00:00", "sadness"),
    ("2026-04-01 08:00:00", ""),
]


def test_profile_groups_samples_by_requested_period_and_timezone(data_dir):
    with start_test_client(data_dir) as client:
        user = UserClient(client)
        for seed, (created_at, label) in enumerate(SAMPLES):
            sample = user.add_sample(synthesize_wav(label or "anger", seed), label)
            statement = "UPDATE samples SET created_at = ? WHERE id = ?"
            execute_sql(data_dir, statement, f"{created_at}.000000", sample["id"])

        def count_samples(**params):
            periods = user.get_json("/profile", **params)["items"]
            return [(period["start"], period["samples"]) for period in periods]

        assert count_samples() == [("2026-03-29", 2), ("2026-03-30", 1), ("2026-04-01", 1)]
        assert count_samples(period="week") == [("2026-03-23", 2), ("2026-03-30", 2)]
        one_day = {"since": "2026-03-30", "until": "2026-03-30"}
        assert count_samples(timezone="Europe/Warsaw", **one_day) == [("2026-03-30", 2)]
        assert count_samples(since="2027-01-01") == []

        march, april = user.get_json("/profile", period="month")["items"]
        assert march == {
            "start": "2026-03-01",
            "samples": 3,
            "labeled_samples": 3,
            "emotion": "sadness",
            "shares": {"anger": 1 / 3, "happiness": 0, "neutral": 0, "sadness": 2 / 3},
        }
        assert april["labeled_samples"] == 0
        assert april["emotion"] == user.get_json("/predict")["emotion"]


@pytest.mark.parametrize(
    "query",
    [
        "period=year",
        "timezone=Mars",
        "timezone=Europe",
        "timezone=../etc",
        "timezone=" + "a" * 300,
        "since=yesterday",
        "until=9999-12-31",
        "since=2026-02-01&until=2026-01-01",
    ],
)
def test_profile_rejects_invalid_parameters(user, query):
    user.add_sample(synthesize_wav())
    response = user.client.get(f"{user.url}/profile?{query}")
    assert query.split("=")[0] in assert_problem_response(response, 422, "invalid_parameter")
