"""Define the hyperparameters. A stored model with another configuration is retrained.

Variances and standard deviations are in units of the noise within one speaker and emotion. The
values were chosen on the tuning speakers of `evaluation/folds.py`, and on no others.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters, grouped by the module whose docstring has their equations."""

    # Increment this when the code gives another model from the same values.
    version: int = 3

    # population.py
    noise_shrinkage: float = 0.2
    channel_noise_weight: float = 0.08  # One user's clips come from several microphones.
    offset_variance_scale: float = 4.0
    offset_variance_floor: float = 1.0  # A new microphone is farther than any in the corpus.
    style_variance_scale: float = 0.15
    style_variance_floor: float = 0.003
    general_l2_penalty: float = 1000.0
    full_penalty_row_count: int = 12_000  # A smaller corpus gets a proportional penalty.
    clean_row_weight: float = 3.0  # Relative to an augmented row, in the general classifier.
    candidate_count: int = 900

    # normalization.py
    offset_std: float = 1.2
    style_std: float = 0.45
    new_emotion_style_std: float = 2.5  # For an emotion that the corpus lacks.
    intensity_std: float = 0.2
    label_error_rate: float = 0.02
    evidence_temperature: float = 5.0
    full_weight_neutral_fraction: float = 0.25
    max_adaptation_weight: float = 0.65

    # speaker_model.py
    new_emotion_style_variance: float = 0.05
    general_pseudo_count: float = 1.0  # The general classifier counts as this many labels.
    unlabeled_sample_weight: float = 0.5
    noise_pseudo_count: float = 50.0  # The corpus's noise counts as this many of the user's clips.
    # The weight of unlabeled clips rises from 0 at a ramp's first value to 1 at its second.
    calm_fraction_ramp: tuple[float, float] = (0.2, 0.5)
    variance_ramp: tuple[float, float] = (1.3, 2.3)

    # training.py
    max_unlabeled_samples: int = 200
    user_row_weight: float = 3.0  # Relative to a corpus row or a synthetic row.
    general_temperature: float = 0.75
    personal_temperature: float = 1.5

    # classifier.py
    tree_count: int = 6
    min_rows_per_leaf: int = 5
    # These two bound a forest's training time and size, for any number of labels or label errors.
    max_forest_rows: int = 1_500
    max_leaf_count: int = 48

    # Only the ablation study disables a stage.
    use_normalization: bool = True
    use_selection: bool = True
    use_mapping: bool = True
    use_oversampling: bool = True
