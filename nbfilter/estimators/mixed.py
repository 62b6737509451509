"""The estimator for records with both categorical and continuous attributes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nbfilter.estimators import likelihoods, validation
from nbfilter.estimators.base import Estimator
from nbfilter.estimators.continuous import Moments, compute_kernel_log_density, compute_normal_log_density
from nbfilter.estimators.sparse import Indices
from nbfilter.estimators.validation import EstimatorError, EstimatorTypeError
from nbfilter.util.arrays import FloatArray

type Records = list[dict[Any, Any]]


class _CategoricalAttribute:
    def __init__(self, class_count: int) -> None:
        self._codes: dict[Any, int] = {}
        self._counts = np.zeros((0, class_count))

    def add(self, values: list[Any], classes: Indices, weights: FloatArray) -> None:
        codes = [self._codes.setdefault(value, len(self._codes)) for value in values]
        self._counts = np.pad(self._counts, ((0, len(self._codes) - len(self._counts)), (0, 0)))
        np.add.at(self._counts, (np.array(codes), classes), weights)

    def compute_log_likelihood(self, values: list[Any], model: MixedNB) -> FloatArray:
        table = likelihoods.fit_multinomial(self._counts, model.alpha).weights
        with_unknown = np.pad(table, ((0, 1), (0, 0)))  # a value that no class has seen is ignored
        return with_unknown[[self._codes.get(value, -1) for value in values]]


class _ContinuousAttribute:
    def __init__(self, class_count: int, keep_points: bool) -> None:
        self._moments, self._pooled = Moments(class_count, 1), Moments(1, 1)
        self._batches: list[FloatArray] | None = [] if keep_points else None

    def add(self, values: list[Any], classes: Indices, weights: FloatArray) -> None:
        column = np.array(values, np.float64)[:, None]
        self._moments.add(column, classes, weights)
        self._pooled.add(column, np.zeros_like(classes), weights)
        if self._batches is not None:
            self._batches.append(np.stack([column[:, 0], classes, weights]))

    def compute_log_likelihood(self, values: list[Any], model: MixedNB) -> FloatArray:
        column, class_counts = np.array(values, np.float64), self._moments.counts[:, 0]
        pooled_variance = self._pooled.compute_variances(model.ddof)[0]
        variances = self._moments.compute_variances(model.ddof)[:, 0]
        if pooled_variance <= 1e-24 * self._pooled.means[0] ** 2:  # constant within rounding error
            return np.zeros((len(column), len(class_counts)))
        # A class with too few values to have a mean or a variance uses that of all classes.
        means = np.where(class_counts > 0, self._moments.means[:, 0], self._pooled.means[0])
        variances = np.where(variances > 1e-18 * pooled_variance, variances, pooled_variance)
        densities = compute_normal_log_density(column[:, None], means, variances)
        if self._batches:
            points, classes, weights = np.concatenate(self._batches, axis=1)
            for index in class_counts.nonzero()[0]:
                silverman_bandwidth = 1.06 * math.sqrt(variances[index]) * class_counts[index] ** -0.2
                mask, variance = classes == index, (model.bandwidth or silverman_bandwidth) ** 2
                densities[:, index] = compute_kernel_log_density(
                    column, points[mask], weights[mask], variance
                )
        return densities


@dataclass(eq=False, kw_only=True)
class MixedNB(Estimator[Records]):
    """Naive Bayes for dicts, rows or a data frame.

    Numbers are continuous, unless their attribute is in `categorical`. None, NaN and absent attributes are
    missing values, which are ignored.
    """

    _INPUT_TAGS = frozendict(sparse=True, dict=True, allow_nan=True)

    alpha: float = 1.0
    priors: Any = "learned"
    categorical: Collection[Any] = ()
    density: Literal["gaussian", "kernel"] = "gaussian"
    bandwidth: float | None = None  # of the kernels; by default, Silverman's rule
    ddof: int = 1

    def _parse_samples(self, X: Any) -> Records:
        for name in ("alpha", "ddof", "bandwidth"):
            validation.check_non_negative(name, getattr(self, name) or 0)
        validation.check_choice("density", self.density, ("gaussian", "kernel"))
        if (matrix := _convert_to_matrix(X)) is not None:
            self._check_feature_count(matrix.shape[1])
            X = matrix
        records = [_parse_record(row) for row in (X.to_dict("records") if hasattr(X, "to_dict") else X)]
        fitted_attributes = getattr(self, "attributes_", {})
        continuous = {
            name: isinstance(attribute, _ContinuousAttribute) for name, attribute in fitted_attributes.items()
        }
        for record in records:
            for name, value in record.items():
                if isinstance(value, complex | np.complexfloating):
                    raise EstimatorError(f"Complex data not supported: attribute {name!r} is {value!r}")
                if type(value).__hash__ is None:
                    raise EstimatorTypeError(
                        "the X argument must be made of strings, numbers and other hashable values, "
                        f"but attribute {name!r} is {value!r}"
                    )
                is_number = self._is_continuous(name, value)
                if is_number != continuous.setdefault(name, is_number):
                    raise EstimatorError(
                        f"attribute {name!r} mixes numbers and other values, such as {value!r}: "
                        "convert them, or name it in categorical="
                    )
                if is_number and not math.isfinite(value):
                    raise EstimatorError(f"attribute {name!r} cannot have the value {value!r}")
        return records

    def _record_features(self, X: Any) -> None:
        # The columns of a data frame are matched by name, so their order is not recorded.
        if (matrix := _convert_to_matrix(X)) is not None:
            self.n_features_in_ = matrix.shape[1]

    def _is_continuous(self, name: Any, value: Any) -> bool:
        return name not in self.categorical and not isinstance(value, bool) and isinstance(value, Real)

    def _initialize(self, samples: Records) -> None:
        self.attributes_: dict[Any, _CategoricalAttribute | _ContinuousAttribute] = {}

    def _add_samples(self, samples: Records, classes: Indices, weights: FloatArray) -> None:
        for name, (rows, values) in _group_by_attribute(samples).items():
            if name not in self.attributes_ and self._is_continuous(name, values[0]):
                self.attributes_[name] = _ContinuousAttribute(len(self.classes_), self.density == "kernel")
            attribute = self.attributes_.setdefault(name, _CategoricalAttribute(len(self.classes_)))
            attribute.add(values, classes[rows], weights[rows])

    def _compute_log_likelihood(self, samples: Records) -> FloatArray:
        sums = np.zeros((len(samples), len(self.classes_)))
        for name, (rows, values) in _group_by_attribute(samples).items():
            if name not in self.attributes_:
                raise EstimatorError(f"attribute {name!r} is not among those fitted: {[*self.attributes_]}")
            sums[rows] += self.attributes_[name].compute_log_likelihood(values, self)
        return sums

    def _compute_log_priors(self, classes: list[Any], class_counts: FloatArray) -> FloatArray:
        return likelihoods.compute_log_priors(self.priors, classes, class_counts, self.alpha)


def _convert_to_matrix(X: Any) -> NDArray[Any] | None:
    """Return an array or a scipy matrix as a two-dimensional array, or None if `X` is made of records."""
    if hasattr(X, "to_dict") or not (hasattr(X, "__array__") or hasattr(X, "toarray")):
        return None
    matrix = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
    if matrix.ndim == 1 and matrix.dtype.kind in "OV":  # each element is a record
        return None
    validation.check_matrix_shape(matrix.shape)
    return matrix


def _parse_record(row: Any) -> dict[Any, Any]:
    if isinstance(row, str | bytes) or not isinstance(row, Iterable):
        raise EstimatorError(f"X must be a list of records, each a dict or a row, but it holds {row!r}")
    pairs = row.items() if isinstance(row, Mapping) else enumerate(row)
    return {name: value for name, value in pairs if not _is_missing(value)}


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and math.isnan(value))


def _group_by_attribute(records: Records) -> dict[Any, tuple[list[int], list[Any]]]:
    """Return, for each attribute, the indices of the records that have it and their values."""
    columns: dict[Any, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for row, record in enumerate(records):
        for name, value in record.items():
            columns[name][0].append(row)
            columns[name][1].append(value)
    return columns
