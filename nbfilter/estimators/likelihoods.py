"""The textbook event models, in log space. Tables have one row per feature and one column per class."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbfilter.estimators import validation
from nbfilter.estimators.sparse import SparseMatrix
from nbfilter.util.arrays import FloatArray

type Alpha = float | FloatArray  # additive smoothing: one value, or a column with one per feature

PRIORS = ("learned", "smoothed", "uniform")


def compute_log_frequencies(counts: FloatArray, alpha: Alpha) -> FloatArray:
    """Return log((count + alpha) / column total) for each cell. An all-zero column gives -inf, not NaN."""
    frequencies = counts + alpha
    totals = frequencies.sum(axis=0)
    frequencies /= np.where(totals > 0, totals, 1)
    with np.errstate(divide="ignore"):
        return np.log(frequencies, out=frequencies)


def compute_log_priors(
    priors: Any, classes: Sequence[Any], class_counts: FloatArray, alpha: float = 1.0
) -> FloatArray:
    """Return the log prior of each class.

    `priors` is one of PRIORS, a mapping by class, or a sequence in the order of `classes`. Raise
    EstimatorError if it does not match `classes`.
    """
    if isinstance(priors, str):
        validation.check_choice("priors", priors, PRIORS)
        counts = np.ones(len(class_counts)) if priors == "uniform" else class_counts
        return compute_log_frequencies(counts, alpha if priors == "smoothed" else 0)
    names = ", ".join(map(str, classes))
    if isinstance(priors, Mapping):
        if set(priors) != set(classes):
            raise validation.EstimatorError(f"the priors must name each class and no other: {names}")
        priors = [priors[name] for name in classes]
    probabilities = validation.parse_finite_array("priors", priors)
    if probabilities.shape != class_counts.shape or (probabilities < 0).any() or not probabilities.any():
        raise validation.EstimatorError(f"the priors must be a number of 0 or more for each class: {names}")
    return compute_log_frequencies(probabilities, 0)


def compute_log_posteriors(joint: FloatArray, priors: FloatArray) -> FloatArray:
    """Normalize each row of `joint` log probabilities.

    If unsmoothed counts rule out every class, the result is the log `priors`. Classes with infinite scores
    tie.
    """
    row_maxima = joint.max(axis=1, keepdims=True)
    if not np.isfinite(row_maxima).all():
        joint = np.where(row_maxima == np.inf, np.where(joint == np.inf, 0, -np.inf), joint)
        joint = np.where(row_maxima == -np.inf, priors, joint)
        row_maxima = joint.max(axis=1, keepdims=True)
    shifted = joint - row_maxima
    posteriors: FloatArray = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return posteriors


class Likelihood(NamedTuple):
    """A log likelihood that is linear in the features."""

    weights: FloatArray
    intercept: FloatArray | float = 0.0
    required: FloatArray | None = None  # 1 where the lack of a feature rules the class out

    def evaluate(self, matrix: SparseMatrix) -> FloatArray:
        """Return the log likelihood of each row of `matrix` in each class."""
        sums = matrix.dot(self.weights) + self.intercept
        if self.required is not None:
            sums[matrix.dot(self.required) < self.required.sum(axis=0)] = -np.inf
        return sums


def fit_multinomial(counts: FloatArray, alpha: Alpha) -> Likelihood:
    """Return the multinomial model of `counts`, with additive smoothing `alpha`."""
    weights = compute_log_frequencies(counts, alpha)
    if not np.all(alpha):  # a feature that no class has seen is ignored
        weights[np.isinf(weights).all(axis=1)] = 0
    return Likelihood(weights)


def fit_complement(counts: FloatArray, alpha: Alpha, norm: bool = False) -> Likelihood:
    """Return the complement model: the negated likelihood in all other classes together.

    With `norm`, each class's weights sum to 1.
    """
    weights = fit_multinomial(counts.sum(axis=1, keepdims=True) - counts, alpha).weights
    np.negative(weights, out=weights)
    if norm:
        totals = weights.sum(axis=0, where=np.isfinite(weights))
        weights /= np.where(totals > 0, totals, 1)
    return Likelihood(weights)


def compute_log_presence(
    counts: FloatArray, class_counts: FloatArray, alpha: Alpha
) -> tuple[FloatArray, FloatArray]:
    """Return two tables: log P(feature present | class) and log P(feature absent | class)."""
    present, absent = compute_log_frequencies(np.stack([counts, np.maximum(class_counts - counts, 0)]), alpha)
    return present, absent


def fit_bernoulli(counts: FloatArray, class_counts: FloatArray, alpha: Alpha) -> Likelihood:
    """Return the Bernoulli model of `counts`, in which an absent feature is also evidence."""
    present, absent = compute_log_presence(counts, class_counts, alpha)
    required = np.isinf(absent)
    absent[required] = 0
    weights = present - absent
    weights[np.isinf(present).all(axis=1)] = 0
    return Likelihood(weights, absent.sum(axis=0), required.astype(np.float64) if required.any() else None)
