"""Validation and conversion of estimator input. Every function raises EstimatorError for invalid input.

Some messages contain the phrases that scikit-learn's estimator checks search for.
"""

import math
import sys
import warnings
from collections.abc import Iterable
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbfilter.errors import NBFilterError
from nbfilter.util.arrays import FloatArray


class EstimatorError(NBFilterError, ValueError):
    """An estimator cannot use its data or a parameter."""


class NotFittedError(EstimatorError, AttributeError):
    """An estimator was used before it was trained."""

    def __reduce__(self) -> tuple[Any, ...]:
        # pickle cannot find the subclass that `create_not_fitted_error` derives.
        return create_not_fitted_error, self.args


class EstimatorTypeError(EstimatorError, TypeError):
    """The data contains a value of an unusable type."""


def create_not_fitted_error(message: str) -> NotFittedError:
    """Return a NotFittedError that is also scikit-learn's, if the program has imported scikit-learn."""
    if exceptions := sys.modules.get("sklearn.exceptions"):
        return _derive_not_fitted_error(exceptions.NotFittedError)(message)
    return NotFittedError(message)


@cache
def _derive_not_fitted_error(base: type) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, base), {})


def check_non_negative(name: str, value: Any) -> None:
    """Require the parameter `name` to be a finite number of 0 or more."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise EstimatorError(f"{name} must be a number of 0 or more, not {value!r}")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Require the `value` of the parameter `name` to be one of `choices`."""
    if value not in choices:
        raise EstimatorError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def parse_finite_array(name: str, values: Any) -> FloatArray:
    """Return `values` as an array of finite floats. `name` identifies them in an error message."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        numbers = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        error_class = EstimatorTypeError if isinstance(error, TypeError) else EstimatorError
        raise error_class(f"{name} must be an array of numbers: {error}") from error
    if not np.isfinite(numbers).all():
        raise EstimatorError(f"{name} holds NaN or infinity")
    return numbers


def parse_dense_matrix(X: Any) -> FloatArray:
    """Return `X` as a dense matrix with one row per sample and at least one column."""
    numbers = parse_finite_array("X", X.toarray() if hasattr(X, "toarray") else X)
    check_matrix_shape(numbers.shape)
    return numbers


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    """Require `shape` to have two dimensions and at least one column."""
    if len(shape) != 2:
        raise EstimatorError(
            f"Reshape your data: X must have one row per sample and one column per feature, not shape {shape}"
        )
    if not shape[1]:
        raise EstimatorError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def get_feature_names(X: Any) -> list[str] | None:
    """Return the column names of the data frame `X`, or None unless it has names that are all strings."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def parse_labels(y: Any, sample_count: int) -> NDArray[Any]:
    """Return `y` as a vector of `sample_count` class labels."""
    if y is None:
        raise EstimatorError("the estimator requires y to be passed, but the target y is None")
    array = np.asarray(list(y) if isinstance(y, Iterable) and not hasattr(y, "__array__") else y)
    if array.ndim == 2 and array.shape[1] == 1:
        category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning)
        warnings.warn("A column-vector y was passed when a 1d array was expected", category, stacklevel=3)
        array = array[:, 0]
    if array.shape != (sample_count,):
        raise EstimatorError(
            f"y must hold a label for each of {sample_count} samples, not shape {array.shape}"
        )
    if array.dtype.kind == "f" and (parse_finite_array("y", array) % 1).any():
        raise EstimatorError("y holds continuous values, where class labels are needed")
    return array


def parse_sample_weights(weights: Any, sample_count: int) -> FloatArray:
    """Return `weights` (None, a scalar or a vector) as `sample_count` non-negative floats."""
    array = parse_finite_array("sample_weight", 1 if weights is None else weights)
    if array.shape not in ((), (sample_count,)) or (array < 0).any():
        raise EstimatorError(f"sample_weight must hold {sample_count} numbers of 0 or more")
    return np.broadcast_to(array, (sample_count,))
