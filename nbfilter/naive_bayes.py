"""Textbook estimators with scikit-learn's interface. The mail filter does not use them. See docs/text.md."""

from nbfilter.documents.text_nb import TextNB
from nbfilter.estimators.continuous import GaussianNB
from nbfilter.estimators.discrete import BernoulliNB, CategoricalNB, ComplementNB, MultinomialNB
from nbfilter.estimators.mixed import MixedNB
from nbfilter.estimators.validation import EstimatorError, NotFittedError

__all__ = [
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "EstimatorError",
    "GaussianNB",
    "MixedNB",
    "MultinomialNB",
    "NotFittedError",
    "TextNB",
]
