"""Fit Tonefit, its ablations and the baselines through one interface.

The method names appear in the reports, and are keys of the results.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import softmax

from tonefit.adaptation.config import TrainingConfig
from tonefit.adaptation.data import CLEAN_CONDITION, Corpus, LabeledData, encode_groups
from tonefit.adaptation.population import fit_population_prior
from tonefit.adaptation.training import UserModel, train_user_model
from tonefit.evaluation.baselines import (
    FittedClassifier,
    ForestBaselines,
    IfnBaseline,
    MllrBaseline,
    NeutralDetector,
)

TONEFIT = "Tonefit"
# The fields of `TrainingConfig` that each ablation overrides.
ABLATIONS: dict[str, dict[str, Any]] = {
    "without normalisation": {"use_normalization": False},
    "without MTD selection": {"use_selection": False},
    "without absent-emotion mapping": {"use_mapping": False},
    "without SMOTE": {"use_oversampling": False},
}
WITHOUT_FOREST = "without the three stages and the forest"
GENERAL_FOREST = "general forest"

USER_ONLY = "user's samples alone"
SMOTE_ONLY = "SMOTE alone"
MLLR = "MLLR"
LDM_MDT_MLLR = "LDM-MDT MLLR"
THESIS = "thesis as written"
PERSONALIZED_BASELINES = (USER_ONLY, SMOTE_ONLY, MLLR, LDM_MDT_MLLR, THESIS)

BINARY_SVM = "SVM, no normalisation"
BINARY_IFN = "IFN as written"
BINARY_TONEFIT = "Tonefit, two classes"
# These methods predict `BINARY_CLASSES` instead of emotions.
BINARY_METHODS = (BINARY_SVM, BINARY_IFN, BINARY_TONEFIT)
BINARY_CLASSES = ("emotional", "neutral")


class MethodSuite:
    """Every method, on one fold's `corpus`. Labels are indices into the attribute `emotions`."""

    def __init__(self, corpus: Corpus, emotions: Sequence[str], config: TrainingConfig) -> None:
        self._population = fit_population_prior(corpus, emotions, config)
        self.emotions = self._population.emotions + self._population.new_emotions
        # As in the papers, the baselines use no augmented rows.
        clean_corpus = corpus.select_rows(
            (corpus.conditions == CLEAN_CONDITION) & np.isin(corpus.emotions, emotions)
        )
        self._corpus = LabeledData(clean_corpus.vectors, self.encode_labels(clean_corpus.emotions))
        self._speakers = encode_groups(clean_corpus.speakers)
        self._forests = ForestBaselines(self._corpus, self._speakers, len(self.emotions))

    @cached_property
    def general_classifier(self) -> FittedClassifier:
        """Tonefit's model for a user with no samples."""
        empty_data = self._corpus.create_empty()
        return self._fit_tonefit(empty_data, empty_data.features)

    def encode_labels(self, names: np.ndarray) -> np.ndarray:
        """Return the index in `emotions` of each of `names`."""
        return np.array([self.emotions.index(name) for name in names], int)

    def fit_method(
        self, method: str, user_data: LabeledData, unlabeled_vectors: np.ndarray
    ) -> FittedClassifier:
        """Fit `method` to one user's labeled `user_data` and `unlabeled_vectors`."""
        fit_tonefit = partial(self._fit_tonefit, user_data, unlabeled_vectors)
        fit_functions: dict[str, Callable[[], FittedClassifier]] = {
            TONEFIT: fit_tonefit,
            **{name: partial(fit_tonefit, **overrides) for name, overrides in ABLATIONS.items()},
            WITHOUT_FOREST: lambda: self._fit_without_forest(user_data, unlabeled_vectors),
            GENERAL_FOREST: lambda: self._forests.general_classifier,
            USER_ONLY: lambda: self._forests.fit_user_only(user_data),
            SMOTE_ONLY: lambda: self._forests.fit_with_smote(user_data),
            MLLR: lambda: self._fit_whitened(self._mllr.fit_plain, user_data),
            LDM_MDT_MLLR: lambda: self._fit_whitened(self._mllr.fit_with_ldm_mdt, user_data),
            THESIS: lambda: self._forests.fit_thesis_method(user_data),
            BINARY_SVM: lambda: _wrap_detector(self._ifn.detect_neutral),
            BINARY_IFN: lambda: _wrap_detector(self._ifn.fit_detector(unlabeled_vectors)),
            BINARY_TONEFIT: lambda: self._binarize_classifier(fit_tonefit()),
        }
        return fit_functions[method]()

    def train_model(
        self, user_data: LabeledData, unlabeled_vectors: np.ndarray, **overrides: Any
    ) -> UserModel:
        """Run the service's own training, with `overrides` of the fields of `TrainingConfig`."""
        population = replace(self._population, config=replace(self._population.config, **overrides))
        labels = [self.emotions[index] for index in user_data.labels]
        return train_user_model(population, user_data.features, labels, unlabeled_vectors)

    @cached_property
    def _mllr(self) -> MllrBaseline:
        return MllrBaseline(self._whiten_data(self._corpus))

    @cached_property
    def _ifn(self) -> IfnBaseline:
        is_neutral = self._corpus.labels == self.emotions.index("neutral")
        return IfnBaseline(self._corpus.features, is_neutral, self._speakers)

    def _fit_tonefit(
        self, user_data: LabeledData, unlabeled_vectors: np.ndarray, **overrides: Any
    ) -> FittedClassifier:
        model = self.train_model(user_data, unlabeled_vectors, **overrides)
        return FittedClassifier(
            lambda vectors: self._pad_columns(model, model.forest.predict_proba(vectors)),
            model.imbalance_ratio,
        )

    def _fit_without_forest(
        self, user_data: LabeledData, unlabeled_vectors: np.ndarray
    ) -> FittedClassifier:
        """Return the softmax of the speaker model's scores, which oversampling does not affect."""
        model = self.train_model(user_data, unlabeled_vectors, use_oversampling=False)
        return FittedClassifier(
            lambda vectors: self._pad_columns(
                model, softmax(model.forest.decision_function(vectors), axis=1)
            )
        )

    def _pad_columns(self, model: UserModel, probabilities: np.ndarray) -> np.ndarray:
        """Add zero columns to `probabilities` for the new emotions that `model` lacks."""
        return np.asarray(probabilities @ (np.array(model.emotions)[:, None] == self.emotions))

    def _fit_whitened(
        self, fit: Callable[[LabeledData], FittedClassifier], user_data: LabeledData
    ) -> FittedClassifier:
        """Run `fit` in the population's basis, where MLLR's diagonal covariances are adequate."""
        classifier = fit(self._whiten_data(user_data))
        return FittedClassifier(
            lambda vectors: classifier.predict_proba(vectors @ self._population.basis),
            classifier.imbalance_ratio,
        )

    def _whiten_data(self, data: LabeledData) -> LabeledData:
        return LabeledData(data.features @ self._population.basis, data.labels)

    def _binarize_classifier(self, classifier: FittedClassifier) -> FittedClassifier:
        neutral_index = self.emotions.index("neutral")
        return _wrap_detector(
            lambda vectors: classifier.predict_proba(vectors).argmax(axis=1) == neutral_index
        )


def _wrap_detector(detector: NeutralDetector) -> FittedClassifier:
    """Return `detector` as a classifier with one-hot probabilities over `BINARY_CLASSES`."""
    return FittedClassifier(lambda vectors: np.eye(2)[detector(vectors).astype(int)])
