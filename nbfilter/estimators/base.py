"""scikit-learn's classifier interface, without scikit-learn."""

import inspect
import reprlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

from nbfilter.estimators import likelihoods, validation
from nbfilter.estimators.sparse import Indices, SparseMatrix
from nbfilter.estimators.validation import EstimatorError
from nbfilter.util.arrays import FloatArray


class Estimator[Samples: (SparseMatrix, FloatArray, list[str], list[dict[Any, Any]])](ABC):
    """Base class of the estimators. As in scikit-learn, fitted attributes end with an underscore."""

    classes_: NDArray[Any]
    class_count_: FloatArray

    _INPUT_TAGS: ClassVar[frozendict[str, bool]] = frozendict(sparse=True)  # scikit-learn's InputTags
    _HAS_POOR_SCORE: ClassVar[bool] = False  # on the normally distributed data of scikit-learn's checks

    @abstractmethod
    def _parse_samples(self, X: Any) -> Samples:
        """Validate the parameters and `X` without changing any state, and return the samples."""

    @abstractmethod
    def _initialize(self, samples: Samples) -> None:
        """Allocate the fitted attributes, before the first batch."""

    @abstractmethod
    def _add_samples(self, samples: Samples, classes: Indices, weights: FloatArray) -> None:
        """Add a batch of `samples`, with the class index and weight of each."""

    @abstractmethod
    def _compute_log_likelihood(self, samples: Samples) -> FloatArray:
        """Return log P(sample | class), with one row per sample and one column per class."""

    @abstractmethod
    def _compute_log_priors(self, classes: list[Any], class_counts: FloatArray) -> FloatArray:
        """Return the log prior of each of `classes`, given their weighted sample counts."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Discard the fitted state, then train on samples `X` with labels `y`.

        Raise EstimatorError for invalid input.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self.partial_fit(X, y, sample_weight=sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add samples `X` with labels `y`.

        The first call fixes the classes: `classes`, or else those in `y`. Raise EstimatorError for invalid
        input.
        """
        self._check_feature_names(X)
        samples = self._parse_samples(X)
        sample_count = samples.row_count if isinstance(samples, SparseMatrix) else len(samples)
        labels = validation.parse_labels(y, sample_count)
        weights = validation.parse_sample_weights(sample_weight, sample_count)
        is_first_batch = not hasattr(self, "classes_")
        if is_first_batch and not weights.any():
            raise EstimatorError("there are no samples to train on, or all their weights are zero")
        try:
            known_classes = (
                np.unique(labels if classes is None else list(classes)) if is_first_batch else self.classes_
            )
        except TypeError as error:
            raise EstimatorError(f"the labels must be of one type: {error}") from error
        class_indices = {label: index for index, label in enumerate(known_classes.tolist())}
        if classes is not None and set(classes) != set(class_indices):
            raise EstimatorError(f"classes must stay as in the first call: {list(class_indices)}")
        if unknown_labels := set(labels.tolist()) - set(class_indices):
            raise EstimatorError(f"{unknown_labels} are not in classes= of the first partial_fit")
        indices = np.array([class_indices[label] for label in labels.tolist()], np.intp)
        class_counts = np.zeros(len(known_classes)) if is_first_batch else self.class_count_.copy()
        np.add.at(class_counts, indices, weights)
        self._compute_log_priors(list(class_indices), class_counts)  # validates the priors
        self.classes_, self.class_count_ = known_classes, class_counts
        if is_first_batch:
            self._initialize(samples)
            self._record_features(X)
        self._add_samples(samples, indices, weights)
        return self

    @property
    def class_log_prior_(self) -> FloatArray:
        """The log prior of each class. Raises NotFittedError before training."""
        if not hasattr(self, "classes_"):
            raise validation.create_not_fitted_error(
                f"this {type(self).__name__} is not fitted: call fit first"
            )
        return self._compute_log_priors(self.classes_.tolist(), self.class_count_)

    def predict_joint_log_proba(self, X: Any) -> FloatArray:
        """Return log P(sample, class) for each sample in `X` and each class in `classes_`."""
        priors = self.class_log_prior_
        self._check_feature_names(X)
        return np.where(priors > -np.inf, self._compute_log_likelihood(self._parse_samples(X)), 0) + priors

    def predict_log_proba(self, X: Any) -> FloatArray:
        """Return log P(class | sample) for each sample in `X` and each class in `classes_`."""
        return likelihoods.compute_log_posteriors(self.predict_joint_log_proba(X), self.class_log_prior_)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return P(class | sample) for each sample in `X` and each class in `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each sample in `X`."""
        best_indices: Indices = self.predict_log_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best_indices]
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted accuracy of the predictions for `X` against the labels `y`."""
        predicted = self.predict(X)
        weights = validation.parse_sample_weights(sample_weight, len(predicted))
        if not weights.any():
            raise EstimatorError("there are no samples to score")
        return float(np.average(predicted == validation.parse_labels(y, len(predicted)), weights=weights))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor parameters by name. `deep` is accepted for scikit-learn and ignored."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        """Set constructor `parameters`. Raise EstimatorError for an unknown name."""
        for name in parameters:
            validation.check_choice("a parameter", name, tuple(self.get_params()))
        vars(self).update(parameters)
        return self

    def _check_feature_count(self, feature_count: int) -> None:
        if feature_count != (fitted_count := getattr(self, "n_features_in_", feature_count)):
            raise EstimatorError(
                f"X has {feature_count} features, but {type(self).__name__} "
                f"is expecting {fitted_count} features as input"
            )

    def _record_features(self, X: Any) -> None:
        """Store what later input is checked against, from the first batch `X`."""
        if names := validation.get_feature_names(X):
            self.feature_names_in_ = np.array(names, object)

    def _check_feature_names(self, X: Any) -> None:
        """Require a data frame to have the fitted columns in the fitted order."""
        names, fitted_names = validation.get_feature_names(X), list(getattr(self, "feature_names_in_", ()))
        if names and fitted_names and names != fitted_names:
            raise EstimatorError(
                f"the columns of X must have the names and order that they had in fit, "
                f"{reprlib.repr(fitted_names)}, "
                f"not {reprlib.repr(names)}: pass X[model.feature_names_in_]"
            )

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this method, so the lazy import cannot fail.
        return Tags(
            "classifier",
            TargetTags(required=True),
            classifier_tags=ClassifierTags(poor_score=self._HAS_POOR_SCORE),
            input_tags=InputTags(**self._INPUT_TAGS),
        )
