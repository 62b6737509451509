"""Estimators for counts, for presence and for categories."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbfilter.estimators import likelihoods, validation
from nbfilter.estimators.base import Estimator
from nbfilter.estimators.likelihoods import Likelihood
from nbfilter.estimators.sparse import Indices, SparseMatrix
from nbfilter.estimators.validation import EstimatorError
from nbfilter.util.arrays import FloatArray


@dataclass(eq=False, kw_only=True)
class _SmoothingParameters:
    alpha: Any = 1.0
    force_alpha: bool = True  # False raises alpha to at least 1e-10
    fit_prior: bool = True
    class_prior: Any = None

    def _get_alpha(self, feature_count: int = 1) -> FloatArray:
        """Return the validated `alpha` as a column: one value, or one per feature."""
        alpha = validation.parse_finite_array("alpha", self.alpha)
        if (alpha < 0).any() or alpha.shape not in ((), (feature_count,)):
            raise EstimatorError(f"alpha must be a number of 0 or more, not {self.alpha!r}")
        return np.maximum(alpha, 0 if self.force_alpha else 1e-10).reshape(-1, 1)

    def _compute_log_priors(self, classes: list[Any], class_counts: FloatArray) -> FloatArray:
        default_priors = "learned" if self.fit_prior else "uniform"
        return likelihoods.compute_log_priors(
            default_priors if self.class_prior is None else self.class_prior, classes, class_counts
        )


class MultinomialNB(_SmoothingParameters, Estimator[SparseMatrix]):
    """Naive Bayes for counts, such as a bag of words."""

    _INPUT_TAGS = frozendict(sparse=True, positive_only=True)
    _HAS_POOR_SCORE = True

    def _parse_samples(self, X: Any) -> SparseMatrix:
        matrix = self._to_matrix(X)
        self._check_feature_count(matrix.column_count)
        self._get_alpha(matrix.column_count)
        if (matrix.values < 0).any():
            raise EstimatorError(
                "Negative values in data: X must hold counts. GaussianNB takes negative values"
            )
        return matrix

    def _to_matrix(self, X: Any) -> SparseMatrix:
        return SparseMatrix.from_array(X)

    def _initialize(self, samples: SparseMatrix) -> None:
        self.n_features_in_ = samples.column_count
        self.feature_count_ = np.zeros((len(self.classes_), samples.column_count), order="F")

    def _add_samples(self, samples: SparseMatrix, classes: Indices, weights: FloatArray) -> None:
        samples.add_to(self.feature_count_.T, classes, weights)
        self.likelihood_ = self._fit_likelihood(self.feature_count_.T, self._get_alpha(samples.column_count))

    def _fit_likelihood(self, counts: FloatArray, alpha: FloatArray) -> Likelihood:
        return likelihoods.fit_multinomial(counts, alpha)

    def _compute_log_likelihood(self, samples: SparseMatrix) -> FloatArray:
        return self.likelihood_.evaluate(samples)

    @property
    def feature_log_prob_(self) -> FloatArray:
        """The log-space weight of each feature, with one row per class."""
        return self.likelihood_.weights.T


@dataclass(eq=False, kw_only=True)
class ComplementNB(MultinomialNB):
    """Naive Bayes for counts in classes of unequal size. As in scikit-learn, priors are ignored."""

    norm: bool = False

    def _fit_likelihood(self, counts: FloatArray, alpha: FloatArray) -> Likelihood:
        return likelihoods.fit_complement(counts, alpha, self.norm)

    def predict_joint_log_proba(self, X: Any) -> FloatArray:
        """Return the complement score of each sample in `X` for each class, without priors."""
        self._check_feature_names(X)
        return np.zeros_like(self.class_log_prior_) + self._compute_log_likelihood(self._parse_samples(X))


@dataclass(eq=False, kw_only=True)
class BernoulliNB(MultinomialNB):
    """Naive Bayes for binary features. A value above `binarize` is present; absence is also evidence."""

    _INPUT_TAGS = frozendict(sparse=True)

    binarize: float | None = 0.0

    def _to_matrix(self, X: Any) -> SparseMatrix:
        if self.binarize is not None and self.binarize < 0:
            return SparseMatrix.from_array(validation.parse_dense_matrix(X) > self.binarize)
        matrix = SparseMatrix.from_array(X)
        if self.binarize is not None:
            return matrix.select_values(matrix.values > self.binarize).binarize()
        if (matrix.values > 1).any():
            raise EstimatorError("X holds values above 1: set binarize to a threshold")
        return matrix

    def _fit_likelihood(self, counts: FloatArray, alpha: FloatArray) -> Likelihood:
        return likelihoods.fit_bernoulli(counts, self.class_count_, alpha)

    @property
    def feature_log_prob_(self) -> FloatArray:
        """log P(feature present | class), with one row per class."""
        alpha = self._get_alpha(self.n_features_in_)
        return likelihoods.compute_log_presence(self.feature_count_.T, self.class_count_, alpha)[0].T


@dataclass(eq=False, kw_only=True)
class CategoricalNB(_SmoothingParameters, Estimator[FloatArray]):
    """Naive Bayes for categories numbered from 0. A number above those seen in training is ignored."""

    _INPUT_TAGS = frozendict(sparse=True, positive_only=True, categorical=True)
    _HAS_POOR_SCORE = True

    min_categories: Any = None

    def _parse_samples(self, X: Any) -> FloatArray:
        codes = validation.parse_dense_matrix(X)
        self._check_feature_count(codes.shape[1])
        self._get_alpha()
        if (codes < 0).any() or (codes % 1).any():
            cause = "Negative values in data" if (codes < 0).any() else "Fractions in data"
            raise EstimatorError(f"{cause}: X must hold categories numbered from 0. MixedNB takes any values")
        if np.shape(self.min_categories) not in ((), codes.shape[1:]):
            raise EstimatorError("min_categories must be one number, or one for each feature")
        return codes

    def _initialize(self, samples: FloatArray) -> None:
        self.n_features_in_ = samples.shape[1]
        min_counts = np.broadcast_to(
            1 if self.min_categories is None else self.min_categories, samples.shape[1]
        )
        self.category_count_ = [np.zeros((len(self.classes_), count)) for count in min_counts]

    def _add_samples(self, samples: FloatArray, classes: Indices, weights: FloatArray) -> None:
        for feature, codes in enumerate(samples.T.astype(np.intp)):
            counts = self.category_count_[feature]
            counts = np.pad(counts, ((0, 0), (0, max(0, codes.max(initial=0) + 1 - counts.shape[1]))))
            np.add.at(counts, (classes, codes), weights)
            self.category_count_[feature] = counts
        self.n_categories_ = np.array([counts.shape[1] for counts in self.category_count_])
        self.feature_log_prob_ = [
            likelihoods.fit_multinomial(counts.T, self._get_alpha()).weights.T
            for counts in self.category_count_
        ]

    def _compute_log_likelihood(self, samples: FloatArray) -> FloatArray:
        sums = np.zeros((len(samples), len(self.classes_)))
        for table, codes in zip(self.feature_log_prob_, samples.T, strict=True):
            is_known = codes < table.shape[1]
            sums[is_known] += table.T[codes[is_known].astype(np.intp)]
        return sums
