"""The invariants of each training stage, and training on edge cases."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.data import LabeledData
from tonefit.adaptation.mapping import map_absent_emotions
from tonefit.adaptation.oversampling import generate_synthetic_rows
from tonefit.adaptation.population import fit_population_prior
from tonefit.adaptation.selection import select_by_mtd
from tonefit.adaptation.training import train_user_model
from tonefit.core.emotions import DEFAULT_EMOTIONS
from tonefit.db.model_store import serialize_model

SEEDS = st.integers(0, 2**32 - 1)
EDGE_CASE_LABEL_COUNTS = {
    "one label": {"sadness": 1},
    "one emotion": {"anger": 10},
    "1,000 labels, 95% neutral": {"neutral": 950, "anger": 20, "happiness": 15, "sadness": 15},
}


def test_mtd_selects_rows_within_half_of_max_distance():
    means = np.array([[0.0], [2.0], [10.0]])  # Their thresholds are 5, 4 and 5.
    candidates = np.array([[-5.5], [-4.5], [1.5], [5.9], [6.1], [14.5], [15.5]])

    selected = select_by_mtd(candidates, means)

    assert selected.features.ravel().tolist() == [-4.5, 1.5, 5.9, 6.1, 14.5]
    assert selected.labels.tolist() == [0, 1, 1, 2, 2]
    assert len(select_by_mtd(candidates, means[:1])) == 0


@given(SEEDS, st.integers(0, 5), st.integers(4, 12))
def test_mapping_copies_only_absent_emotions_of_nearest_speaker(seed, speaker, clip_count):
    speakers, labels = np.divmod(np.arange(6 * 3).repeat(clip_count), 3)
    corpus = LabeledData(np.random.default_rng(seed).normal(size=(len(labels), 3)), labels)
    user_data = corpus.select_rows((speakers == speaker) & (labels == 0))

    mapped = map_absent_emotions(user_data, corpus, speakers, absent_labels=np.array([1, 2]))

    assert np.array_equal(mapped.features, corpus.features[(speakers == speaker) & (labels > 0)])


def test_mapping_skips_speaker_without_absent_emotion():
    corpus = LabeledData(np.array([[0.0], [1.0], [7.0], [5.0], [9.0]]), np.array([0, 0, 1, 0, 1]))
    speakers, user_data = np.array([0, 1, 1, 2, 2]), LabeledData(np.zeros((1, 1)), np.array([0]))

    mapped = map_absent_emotions(user_data, corpus, speakers, absent_labels=np.array([1]))

    assert mapped.features.tolist() == [[7.0]]


@given(SEEDS, st.lists(st.integers(0, 300), min_size=1, max_size=6).filter(any))
def test_smote_balances_within_majority_count_and_class_bounds(seed, class_counts):
    labels = np.arange(len(class_counts)).repeat(class_counts)
    features = np.random.default_rng(seed).random((len(labels), 2)) + labels[:, None]
    real = LabeledData(features, labels)

    synthetic = generate_synthetic_rows(real, seed)

    assert (real + synthetic).imbalance_ratio < 2
    assert (real + synthetic).count_labels().max() == max(class_counts)
    assert (np.floor(synthetic.features) == synthetic.labels[:, None]).all()


def test_smote_grows_current_minority_by_half_once_per_class():
    real = LabeledData(np.arange(170.0)[:, None], np.repeat([0, 1, 2], [100, 40, 30]))
    # 30 -> 45, 40 -> 60, 45 -> 68; the imbalance ratio is then below 2.
    assert generate_synthetic_rows(real, 0).count_labels().tolist() == [0, 20, 38]


@pytest.fixture(scope="module")
def held_out_speaker(corpus):
    """One speaker's clean rows, and a population prior fitted without that speaker."""
    speaker_mask = corpus.speakers == "crema-d/1008"
    clips = corpus.select_rows(
        speaker_mask & (corpus.conditions == "clean") & np.isin(corpus.emotions, DEFAULT_EMOTIONS)
    )
    remainder = corpus.select_rows(~speaker_mask)
    return clips, fit_population_prior(remainder, DEFAULT_EMOTIONS, TrainingConfig())


def compute_recall(model, clips):
    """Return the recall of `model` on `clips`, averaged over the default emotions."""
    y_pred = np.array(model.emotions)[model.forest.predict_proba(clips.vectors).argmax(axis=1)]
    return np.mean([np.mean(y_pred[clips.emotions == name] == name) for name in DEFAULT_EMOTIONS])


@pytest.mark.parametrize("use_identical_clips", [False, True])
@pytest.mark.parametrize("case", EDGE_CASE_LABEL_COUNTS)
def test_imbalanced_labels_give_model_of_all_emotions(held_out_speaker, case, use_identical_clips):
    clips, population = held_out_speaker
    distinct_count = 1 if use_identical_clips else 8
    indices = np.hstack(
        [
            np.resize(np.flatnonzero(clips.emotions == emotion)[:distinct_count], label_count)
            for emotion, label_count in EDGE_CASE_LABEL_COUNTS[case].items()
        ]
    )
    labeled = clips.select_rows(indices)

    model = train_user_model(population, labeled.vectors, labeled.emotions, clips.vectors[:0])

    assert model.labeled_sample_count == len(indices)
    assert model.imbalance_ratio < 2
    test_clips = clips.select_rows(np.setdiff1d(range(len(clips.emotions)), indices))
    assert compute_recall(model, test_clips) > 0.6


def test_model_size_is_bounded_with_5000_random_labels(held_out_speaker, corpus):
    _, population = held_out_speaker
    vectors = corpus.vectors[:5_000]
    labels = np.random.default_rng(0).choice(DEFAULT_EMOTIONS, len(vectors))

    model = train_user_model(population, vectors, labels, vectors[:0])

    assert model.labeled_sample_count == 5_000
    assert len(serialize_model(model)) < 200_000


def test_scores_are_continuous_when_label_count_exceeds_dimension_count(held_out_speaker, corpus):
    """Above that count, the user's noise covariance is solved by a different formula."""
    clips, population = held_out_speaker
    labeled = corpus.select_rows(np.isin(corpus.emotions, DEFAULT_EMOTIONS))
    dimension_count = labeled.vectors.shape[1]

    def compute_scores(label_count):
        rows = labeled.select_rows(slice(label_count))
        model = train_user_model(population, rows.vectors, rows.emotions, rows.vectors[:0])
        return model.forest.decision_function(clips.vectors)

    scores = compute_scores(dimension_count)
    assert np.abs(compute_scores(dimension_count + 1) - scores).mean() < 0.02 * scores.std()


@given(st.lists(st.sampled_from(DEFAULT_EMOTIONS), max_size=8), st.integers(0, 5), SEEDS)
def test_training_is_deterministic_and_gives_valid_probabilities(
    held_out_speaker, labels, unlabeled_count, seed
):
    clips, population = held_out_speaker
    # With only three distinct clips, one clip often has contradictory labels.
    indices = np.random.default_rng(seed).integers(3, size=len(labels) + unlabeled_count)
    labeled, unlabeled = np.split(clips.vectors[indices], [len(labels)])

    first, second = (
        train_user_model(population, labeled, labels, unlabeled).forest.predict_proba(clips.vectors)
        for _ in range(2)
    )

    assert np.array_equal(first, second)
    assert first.min() > 0
    assert first.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    "flag", ["use_normalization", "use_selection", "use_mapping", "use_oversampling"]
)
def test_disabling_stage_changes_predictions(held_out_speaker, flag):
    clips, population = held_out_speaker

    def predict_with(config):
        prior = replace(population, config=config)
        model = train_user_model(prior, clips.vectors[:2], clips.emotions[:2], clips.vectors[2:12])
        return model.forest.predict_proba(clips.vectors)

    ablated_config = replace(population.config, **{flag: False})
    assert np.abs(predict_with(population.config) - predict_with(ablated_config)).max() > 0.001


def test_unlabeled_anger_alone_does_not_reduce_recall(held_out_speaker):
    clips, population = held_out_speaker
    empty_vectors, angry_vectors = clips.vectors[:0], clips.vectors[clips.emotions == "anger"]

    general = train_user_model(population, empty_vectors, [], empty_vectors)
    adapted = train_user_model(population, empty_vectors, [], angry_vectors)

    assert compute_recall(adapted, clips) >= compute_recall(general, clips) - 0.02


def test_unlabeled_clips_compensate_shift_toward_anger(held_out_speaker, corpus):
    clips, population = held_out_speaker
    anger_mean, neutral_mean = (
        corpus.vectors[corpus.emotions == emotion].mean(axis=0) for emotion in ("anger", "neutral")
    )
    shifted = replace(clips, vectors=clips.vectors + 0.6 * (anger_mean - neutral_mean))
    empty_vectors = clips.vectors[:0]
    test_clips = shifted.select_rows(np.arange(len(clips.emotions)) % 3 > 0)

    general = train_user_model(population, empty_vectors, [], empty_vectors)
    adapted = train_user_model(population, empty_vectors, [], shifted.vectors[::3])

    assert compute_recall(adapted, test_clips) > compute_recall(general, test_clips) + 0.1
