"""Storing, labeling, listing and predicting samples over HTTP."""

import io
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
import soundfile

from tests.support.api import UserClient, assert_json_response, assert_problem_response
from tests.support.audio import TEST_CLIP, synthesize_wav
from tonefit.core.emotions import DEFAULT_EMOTIONS

CLIP = synthesize_wav()


def test_prediction_for_unknown_user_uses_general_model_and_stores_nothing(user):
    prediction = user.predict_clip(CLIP)

    probabilities = prediction["probabilities"]
    assert tuple(probabilities) == DEFAULT_EMOTIONS
    assert sum(probabilities.values()) == pytest.approx(1)
    assert prediction["confidence"] == probabilities[prediction["emotion"]]
    assert prediction["confidence"] == max(probabilities.values())
    assert prediction["model"] == {
        "revision": 0,
        "personalized": False,
        "labeled_samples": 0,
        "unlabeled_samples": 0,
    }
    assert not user.exists()


def test_sample_records_prediction_of_previous_model(user):
    before, start_time = user.predict_clip(CLIP), datetime.now(UTC)

    response = user.post_file("/samples", CLIP, label="anger")

    sample = assert_json_response(response, 201)
    assert (sample["user_id"], sample["label"], sample["duration_s"]) == (user.id, "anger", 2.0)
    assert sample["prediction"] == before
    assert start_time <= datetime.fromisoformat(sample["created_at"]) <= datetime.now(UTC)
    assert assert_json_response(user.client.get(response.headers["location"])) == sample
    assert user.predict_clip(CLIP)["probabilities"]["anger"] > before["probabilities"]["anger"]


def test_labels_override_corpus_for_their_user_only(user):
    label_by_prosody = dict(zip(DEFAULT_EMOTIONS, reversed(DEFAULT_EMOTIONS), strict=True))
    general = user.predict_clip(CLIP)
    for seed in range(1, 7):
        for prosody, label in label_by_prosody.items():
            user.add_sample(synthesize_wav(prosody, seed), label)

    for prosody, label in label_by_prosody.items():
        assert user.predict_clip(synthesize_wav(prosody, seed=99))["emotion"] == label
    assert UserClient(user.client).predict_clip(CLIP) == general


def test_get_predict_matches_post_for_newest_or_requested_sample(user):
    clips = [synthesize_wav("anger"), synthesize_wav("sadness")]
    oldest_id, newest_id = (user.add_sample(clip)["id"] for clip in clips)

    assert user.get_json("/predict") == {**user.predict_clip(clips[1]), "sample_id": newest_id}
    prediction = user.get_json("/predict", sample_id=oldest_id)
    assert prediction == {**user.predict_clip(clips[0]), "sample_id": oldest_id}


def test_get_predict_rejects_body(user):
    user.add_sample(CLIP)
    response = user.client.request("GET", f"{user.url}/predict", content=CLIP)
    assert "POST" in assert_problem_response(response, 422, "invalid_body")


def test_unlabeled_samples_adapt_model(user):
    general = user.predict_clip(CLIP)
    for seed, emotion in enumerate(DEFAULT_EMOTIONS * 2):
        assert user.add_sample(synthesize_wav(emotion, seed))["label"] is None

    adapted = user.predict_clip(CLIP)

    assert adapted["probabilities"] != general["probabilities"]
    assert adapted["model"] == {**general["model"], "revision": 8, "unlabeled_samples": 8}


def test_setting_label_retrains_and_clearing_it_reverts(user):
    sample = user.add_sample(CLIP)
    initial_probabilities = user.get_json("/predict")["probabilities"]

    assert assert_json_response(user.set_label(sample, "Happy"))["label"] == "happiness"
    assert user.get_json("/model")["emotions"]["happiness"]["own"] == 1
    assert assert_json_response(user.set_label(sample, None))["label"] is None
    assert user.get_json("/predict")["probabilities"] == initial_probabilities
    assert user.get_json()["revision"] == 3


def test_deleting_sample_restores_previous_model(user):
    user.add_sample(synthesize_wav("anger"), "anger")
    initial_probabilities = user.predict_clip(CLIP)["probabilities"]
    url = f"{user.url}/samples/{user.add_sample(CLIP, 'sadness')['id']}"

    assert user.client.delete(url).status_code == 204

    assert user.predict_clip(CLIP)["probabilities"] == initial_probabilities
    assert_problem_response(user.client.get(url), 404, "sample_not_found")


def test_model_reports_row_counts_per_stage(user):
    user.add_sample(synthesize_wav("anger"), "anger")
    user.add_sample(synthesize_wav("neutral"), "neutral")

    model = user.get_json("/model")

    row_counts = model["emotions"].values()
    assert model["absent_emotions"] == ["happiness", "sadness"]
    assert [counts["own"] for counts in row_counts] == [1, 0, 1, 0]
    assert [counts["mapped"] > 0 for counts in row_counts] == [False, True, False, True]
    assert all(counts["selected"] > 0 for counts in row_counts)
    assert sum(counts["synthetic"] for counts in row_counts) > 0
    totals = [sum(counts.values()) for counts in row_counts]
    assert model["imbalance_ratio"] == max(totals) / min(totals) < 2


@pytest.mark.parametrize(
    ("label", "expected"),
    [(" Angry ", "anger"), ("HAPPY", "happiness"), ("sad", "sadness"), ("", None), ("  ", None)],
)
def test_upload_normalizes_label(user, label, expected):
    assert user.add_sample(CLIP, label)["label"] == expected


@pytest.mark.parametrize(
    "content_type", ["audio/wav", "application/x-www-form-urlencoded", "text/plain"]
)
def test_upload_accepts_raw_body_with_any_content_type(user, content_type):
    response = user.client.post(
        f"{user.url}/samples?label=sad", content=CLIP, headers={"Content-Type": content_type}
    )
    assert assert_json_response(response, 201)["label"] == "sadness"


def test_stored_audio_is_lossless(user):
    response = user.client.get(f"{user.url}/samples/{user.add_sample(CLIP)['id']}/audio")

    waveform, sample_rate = soundfile.read(io.BytesIO(response.content))
    assert (response.headers["content-type"], sample_rate) == ("audio/flac", 16_000)
    assert np.array_equal(waveform, soundfile.read(io.BytesIO(CLIP))[0])


@pytest.mark.parametrize("order", ["newest", "oldest", "informative"])
def test_pagination_returns_every_sample_once(user, order):
    user.add_sample(CLIP, "neutral")
    sample_ids = [user.add_sample(synthesize_wav(seed=seed))["id"] for seed in range(5)]

    listed_ids, params = [], {"labeled": False, "order": order, "limit": 2}
    for _ in range(3):
        page = user.get_json("/samples", **params)
        listed_ids += [sample["id"] for sample in page["items"]]
        params["cursor"] = page["next"]

    assert params["cursor"] is None
    assert sorted(listed_ids) == sorted(sample_ids)
    assert listed_ids == {"oldest": sample_ids, "newest": sample_ids[::-1]}.get(order, listed_ids)
    assert len(user.list_samples(labeled=True)) == 1


def test_informative_order_starts_with_uncertain_clip_and_defers_duplicates(user):
    clips = [synthesize_wav(emotion, seed) for emotion in DEFAULT_EMOTIONS for seed in range(2)]
    index_by_id = {user.add_sample(clips[index])["id"]: index for index in 2 * [*range(8)]}

    indices = [index_by_id[sample["id"]] for sample in user.list_samples(order="informative")]

    confidences = [user.predict_clip(clip)["confidence"] for clip in clips]
    assert sorted(indices[:8]) == list(range(8))
    assert confidences[indices[0]] < np.median(confidences)


def test_informative_pagination_skips_no_sample_while_labeling(user):
    clips = [synthesize_wav(emotion, seed) for emotion in DEFAULT_EMOTIONS for seed in range(2)]
    sample_ids = [user.add_sample(clip)["id"] for clip in clips]

    listed_ids, params = [], {"order": "informative", "limit": 3}
    for _ in range(3):
        page = user.get_json("/samples", **params)
        listed_ids += [sample["id"] for sample in page["items"]]
        for sample in page["items"][:2]:
            assert_json_response(user.set_label(sample, "neutral"))
        params["cursor"] = page["next"]

    assert (sorted(listed_ids), params["cursor"]) == (sorted(sample_ids), None)


def test_concurrent_labels_all_reach_model(user):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(user.add_sample, [CLIP] * 16, DEFAULT_EMOTIONS * 4))

    assert user.get_json()["samples"] == 16
    assert [counts["own"] for counts in user.get_json("/model")["emotions"].values()] == 4 * [4]


def test_sample_is_inaccessible_through_other_user(user):
    sample, other_user = user.add_sample(CLIP), UserClient(user.client)
    other_user.add_sample(CLIP)
    url = f"{other_user.url}/samples/{sample['id']}"

    for response in (
        user.client.get(url),
        user.client.get(f"{url}/audio"),
        user.client.delete(url),
        other_user.set_label(sample, "anger"),
        user.client.get(f"{other_user.url}/predict", params={"sample_id": sample["id"]}),
    ):
        assert_problem_response(response, 404, "sample_not_found")
    assert user.get_json(f"/samples/{sample['id']}") == sample


def test_deferred_training_produces_same_model(client):
    eager_user, lazy_user = (UserClient(client).enroll_samples() for _ in range(2))
    trained_revision = lazy_user.get_json("/model")["revision"]
    for seed, label in enumerate(["happiness", "", "anger"], 20):
        clip = synthesize_wav(seed=seed)
        eager_user.add_sample(clip, label)
        response = lazy_user.post_file("/samples", clip, label=label, retrain=False)
        sample = assert_json_response(response, 201)
        assert sample["prediction"]["model"]["revision"] == trained_revision
    assert lazy_user.predict_clip(TEST_CLIP) == eager_user.predict_clip(TEST_CLIP)


def test_sample_list_filters_by_idempotency_key(user):
    user.add_sample(CLIP)
    headers = {"Idempotency-Key": "call 7"}
    response = user.client.post(f"{user.url}/samples", content=TEST_CLIP, headers=headers)
    assert user.list_samples(idempotency_key="call 7") == [assert_json_response(response, 201)]
    assert user.list_samples(idempotency_key="call 8") == []
