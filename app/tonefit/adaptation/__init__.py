"""Adapt an emotion classifier to one user's vectors. `training.py` runs the stages in order.

The stages come from two papers:

- Bang 2019, "the thesis": the Robust Speaker Adaptation framework of its chapter 3.
- Rahman and Busso, "A Personalized Emotion Recognition System Using an Unsupervised Feature
  Adaptation Scheme": iterative feature normalization.

In the docstrings' equations, vectors are rows, `@` is the matrix product, `'` the transpose, `|x|`
the Euclidean norm and N(mean, variance) the normal distribution. Names are those of the code, and
of the fields of `TrainingConfig`.
"""
