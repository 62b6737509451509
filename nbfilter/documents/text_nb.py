"""The text model as an estimator."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

from nbfilter.documents.model import TextModel
from nbfilter.documents.scorer import InformativeWord
from nbfilter.documents.settings import TextSettings
from nbfilter.estimators import likelihoods
from nbfilter.estimators.base import Estimator
from nbfilter.estimators.sparse import Indices
from nbfilter.estimators.validation import EstimatorError, create_not_fitted_error
from nbfilter.util.arrays import FloatArray


class TextNB(TextSettings, Estimator[list[str]]):
    """Naive Bayes for English or Chinese strings. Its parameters are the options of `nbfilter text`."""

    _INPUT_TAGS = frozendict(string=True, one_d_array=True, two_d_array=False)

    def _parse_samples(self, X: Any) -> list[str]:
        self.validate_values()
        if isinstance(X, str | bytes) or not isinstance(X, Iterable):
            raise EstimatorError("X must be a list of texts: put a single one in a list")
        if hasattr(X, "columns"):  # iteration would yield the column names
            raise EstimatorError("X must be a list of texts, not a data frame: pass its text column")
        texts = list(X)
        for text in texts:
            if not isinstance(text, str):
                raise EstimatorError(f"X must hold strings, not {type(text).__name__}")
        return texts

    def _initialize(self, samples: list[str]) -> None:
        self.model_ = TextModel(self, self.classes_.tolist())

    def _add_samples(self, samples: list[str], classes: Indices, weights: FloatArray) -> None:
        self.model_.train(samples, self.classes_[classes].tolist(), weights)

    def _get_model(self) -> TextModel:
        if not hasattr(self, "model_"):
            raise create_not_fitted_error("this TextNB is not fitted: call fit first")
        return self.model_

    def _get_class_indices(self) -> list[int]:
        return [self.model_.counts.classes[label] for label in self.classes_.tolist()]

    def _compute_log_likelihood(self, samples: list[str]) -> FloatArray:
        return self.model_.get_scorer().compute_text_log_likelihood(samples)[:, self._get_class_indices()]

    def _compute_log_priors(self, classes: list[Any], class_counts: FloatArray) -> FloatArray:
        settings = self.model_.settings if hasattr(self, "model_") else self
        return likelihoods.compute_log_priors(settings.effective_priors, classes, class_counts, self.alpha)

    def set_params(self, **parameters: Any) -> Self:
        """Set `parameters`.

        `method`, `split` and `dictionary` apply at the next `fit`, the others at once.
        """
        if hasattr(self, "model_"):
            self.model_.set_settings(self)
        return super().set_params(**parameters)

    def list_informative_words(self, max_count: int | None = None) -> list[InformativeWord]:
        """Return up to `max_count` words, most informative first. Raise NotFittedError before training."""
        return self._get_model().get_scorer().list_informative_words(max_count)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `nbfilter text` also reads.

        Raise InputError if `path` cannot be written.
        """
        self._get_model().save(Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the estimator stored at `path`. Raise InputError if it is not a readable model file."""
        model = TextModel.load(Path(path))
        estimator = cls(**vars(model.settings))
        model.set_settings(estimator)
        estimator.model_, estimator.classes_ = model, np.array(sorted(model.counts.classes))
        estimator.class_count_ = model.counts.document_counts[estimator._get_class_indices()]
        return estimator
