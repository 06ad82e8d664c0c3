"""Each baseline behaves as its paper describes, on Gaussian clusters with known labels."""

import numpy as np

from tonefit.adaptation.data import LabeledData
from tonefit.evaluation.baselines import ForestBaselines, IfnBaseline, MllrBaseline

CENTERS = 6.0 * np.eye(3)
SPEAKERS = np.arange(300) // 30


def generate_clusters(seed, row_count=300, shift=0.0):
    labels = np.arange(row_count) % 3
    noise = np.random.default_rng(seed).normal(size=(row_count, 3))
    return LabeledData(CENTERS[labels] + shift + noise, labels)


def compute_accuracy(classifier, data):
    return np.mean(classifier.predict_proba(data.features).argmax(axis=1) == data.labels)


def test_mllr_adapts_to_shift_that_general_forest_misses():
    corpus, shift = generate_clusters(0), CENTERS[0] - CENTERS[1]
    user_data, test_data = (generate_clusters(seed, 60, shift) for seed in (1, 2))

    assert (
        compute_accuracy(ForestBaselines(corpus, SPEAKERS, 3).general_classifier, test_data) < 0.8
    )
    assert compute_accuracy(MllrBaseline(corpus).fit_plain(user_data), test_data) > 0.95


def test_ldm_mdt_discards_mislabeled_clips():
    mllr = MllrBaseline(generate_clusters(0))
    user_data, test_data = generate_clusters(1, 30), generate_clusters(2)
    mislabeled_data = LabeledData(user_data.features, (user_data.labels + 1) % 3)

    assert compute_accuracy(mllr.fit_plain(mislabeled_data), test_data) < 0.5
    assert compute_accuracy(mllr.fit_with_ldm_mdt(mislabeled_data), test_data) > 0.95


def test_thesis_method_relabels_corpus_and_maps_absent_emotion():
    permutation = np.array([1, 0, 2])
    user_data, test_data = (
        LabeledData(data.features, permutation[data.labels])
        for data in (generate_clusters(1, 9), generate_clusters(2))
    )
    user_data = user_data.select_rows(user_data.labels != 2)
    baselines = ForestBaselines(generate_clusters(0), SPEAKERS, 3)

    assert compute_accuracy(baselines.fit_with_smote(user_data), test_data) <= 2 / 3
    assert compute_accuracy(baselines.fit_thesis_method(user_data), test_data) > 0.9


def test_ifn_compensates_shift_without_labels():
    corpus, shift = generate_clusters(0), (CENTERS[1] - CENTERS[0]) / 2
    unlabeled_data, test_data = (generate_clusters(seed, 90, shift) for seed in (1, 2))
    ifn = IfnBaseline(corpus.features, corpus.labels == 0, SPEAKERS)

    initial_accuracy, adapted_accuracy = (
        np.mean(detect_neutral(test_data.features) == (test_data.labels == 0))
        for detect_neutral in (ifn.detect_neutral, ifn.fit_detector(unlabeled_data.features))
    )

    assert initial_accuracy < adapted_accuracy
    assert adapted_accuracy > 0.95
