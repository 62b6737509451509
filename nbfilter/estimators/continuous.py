"""Probability densities of continuous features, and the Gaussian estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbfilter.estimators import likelihoods, validation
from nbfilter.estimators.base import Estimator
from nbfilter.estimators.sparse import Indices
from nbfilter.util.arrays import FloatArray

_MIN_VARIANCE = 1e-100  # so that a constant attribute has a density


class Moments:
    """The running mean and variance of each feature in each class."""

    def __init__(self, class_count: int, feature_count: int) -> None:
        self.counts = np.zeros((class_count, 1))
        self.means = np.zeros((class_count, feature_count))
        self._squared_deviations = np.zeros_like(self.means)

    def add(self, values: FloatArray, classes: Indices, weights: FloatArray) -> None:
        """Add a weighted batch of `values`.

        Sums of squares are taken about the batch mean, which keeps large values precise.
        """
        for index in np.unique(classes[weights > 0]):
            batch, batch_weights = values[classes == index], weights[classes == index]
            batch_weight = batch_weights.sum()
            mean = batch_weights @ batch / batch_weight
            mean_delta, total = mean - self.means[index], self.counts[index] + batch_weight
            between_batches = mean_delta**2 * self.counts[index] * batch_weight / total
            self._squared_deviations[index] += batch_weights @ (batch - mean) ** 2 + between_batches
            self.means[index] += mean_delta * batch_weight / total
            self.counts[index] = total

    def compute_variances(self, ddof: int = 0) -> FloatArray:
        """Return the variances with `ddof` delta degrees of freedom, or 0 with too few samples."""
        return self._squared_deviations / np.where(self.counts > ddof, self.counts - ddof, np.inf)


def compute_normal_log_density(values: FloatArray, means: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the elementwise log density of `values` under normal distributions."""
    variances = np.maximum(variances, _MIN_VARIANCE)
    densities: FloatArray = -0.5 * (np.log(2 * np.pi * variances) + (values - means) ** 2 / variances)
    return densities


def compute_kernel_log_density(
    values: FloatArray, points: FloatArray, weights: FloatArray, variance: float
) -> FloatArray:
    """Return the log density of `values` under a weighted mixture of normal kernels at `points`."""
    log_weights = likelihoods.compute_log_frequencies(weights, 0)
    batches = np.array_split(values, 1 + len(values) * len(points) // 1_000_000)  # to bound memory
    terms = (
        compute_normal_log_density(batch[:, None], points, np.array(variance)) + log_weights
        for batch in batches
    )
    return np.concatenate([np.logaddexp.reduce(term, axis=1) for term in terms])


@dataclass(eq=False, kw_only=True)
class GaussianNB(Estimator[FloatArray]):
    """Naive Bayes for normally distributed features. `ddof=1` uses the sample variance."""

    priors: Any = None
    var_smoothing: float = 1e-9
    ddof: int = 0

    def _parse_samples(self, X: Any) -> FloatArray:
        validation.check_non_negative("var_smoothing", self.var_smoothing)
        validation.check_non_negative("ddof", self.ddof)
        values = validation.parse_dense_matrix(X)
        self._check_feature_count(values.shape[1])
        return values

    def _initialize(self, samples: FloatArray) -> None:
        self.n_features_in_ = samples.shape[1]
        self.moments_ = Moments(len(self.classes_), samples.shape[1])
        self.pooled_ = Moments(1, samples.shape[1])

    def _add_samples(self, samples: FloatArray, classes: Indices, weights: FloatArray) -> None:
        self.moments_.add(samples, classes, weights)
        self.pooled_.add(samples, np.zeros_like(classes), np.ones(len(samples)))
        self.epsilon_ = self.var_smoothing * self.pooled_.compute_variances().max()
        self.theta_ = self.moments_.means
        self.var_ = self.moments_.compute_variances(self.ddof) + self.epsilon_

    def _compute_log_likelihood(self, samples: FloatArray) -> FloatArray:
        class_moments = zip(self.theta_, self.var_, strict=True)
        return np.stack(
            [compute_normal_log_density(samples, *moments).sum(axis=1) for moments in class_moments], axis=1
        )

    def _compute_log_priors(self, classes: list[Any], class_counts: FloatArray) -> FloatArray:
        priors = "learned" if self.priors is None else self.priors
        return likelihoods.compute_log_priors(priors, classes, class_counts)

    @property
    def class_prior_(self) -> FloatArray:
        """The prior probability of each class."""
        return np.exp(self.class_log_prior_)
