"""Seeded, repeated holdout evaluation. Documents are tokenized once and counted again for each repeat."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nbfilter.documents.counts import WordCounts
from nbfilter.documents.datasets import Document
from nbfilter.documents.scorer import Scorer
from nbfilter.documents.settings import TextSettings
from nbfilter.documents.vocabulary import Vocabulary
from nbfilter.errors import ConfigError, InputError


@dataclass(frozen=True)
class HoldoutOptions:
    """The test set size, the number of random splits, and their seed."""

    size: float = 0.2  # a fraction, or from 1 up a number of documents
    repeats: int = 20
    seed: int = 0

    def get_test_count(self, total: int) -> int:
        """Return the test set size for `total` documents. Raise ConfigError if an option is out of range."""
        if self.repeats < 1 or self.seed < 0:
            raise ConfigError("--repeats must be 1 or more, and --seed 0 or more")
        if 0 < self.size < 1:
            return min(total - 1, max(1, round(self.size * total)))
        if not 1 <= self.size < total or self.size % 1:
            raise ConfigError(f"--holdout must be a fraction, or a number of documents from 1 to {total - 1}")
        return int(self.size)


@dataclass
class HoldoutResult:
    """The accuracy and errors of one candidate, accumulated over all repeats."""

    accuracies: list[float] = field(default_factory=list)  # one for each repeat
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)  # by label and prediction
    misclassified: Counter[tuple[int, str]] = field(default_factory=Counter)  # by document and prediction
    test_counts: Counter[int] = field(default_factory=Counter)

    @property
    def accuracy(self) -> float:
        """The mean accuracy of the repeats."""
        return float(np.mean(self.accuracies))

    @property
    def deviation(self) -> float:
        """The standard deviation of the accuracy of the repeats."""
        return float(np.std(self.accuracies))

    def add_repeat(self, indices: list[int], labels: list[str], predictions: list[str]) -> None:
        """Add one repeat: the `indices` of its test documents, their `labels` and their `predictions`."""
        cases = zip(indices, labels, predictions, strict=True)
        errors = [(index, predicted) for index, label, predicted in cases if predicted != label]
        self.accuracies.append(1 - len(errors) / len(indices))
        self.confusion.update(zip(labels, predictions, strict=True))
        self.misclassified.update(errors)
        self.test_counts.update(indices)


def evaluate_holdout(
    documents: Sequence[Document], candidates: Sequence[TextSettings], options: HoldoutOptions
) -> list[HoldoutResult]:
    """Return one result per candidate, all measured on the same splits.

    The `candidates` must agree in COUNTING_SETTINGS. Raise InputError if `documents` have fewer than two
    classes.
    """
    labels, classes = np.unique([document.label for document in documents], return_inverse=True)
    if len(labels) < 2:
        raise InputError(f"evaluating needs documents of two classes or more, and there are {len(labels)}")
    test_count = options.get_test_count(len(documents))
    vocabulary = Vocabulary(candidates[0])
    matrix = vocabulary.add_texts([document.text for document in documents])
    results = [HoldoutResult() for _ in candidates]
    rng = np.random.default_rng(options.seed)
    for _ in range(options.repeats):
        is_test = rng.permutation(len(documents)) < test_count
        # Words that only held-out documents have get no count, and so are not kept.
        counts = WordCounts(vocabulary, candidates[0].method, labels.tolist())
        counts.add_matrix(
            matrix.select_rows(~is_test), classes[~is_test], np.ones(len(documents) - test_count)
        )
        test_matrix, indices = matrix.select_rows(is_test), is_test.nonzero()[0]
        for settings, result in zip(candidates, results, strict=True):
            scorer = Scorer(counts, settings)
            probabilities = scorer.compute_probabilities(scorer.compute_log_likelihood(test_matrix))
            predicted = probabilities.argmax(axis=1)
            result.add_repeat(indices.tolist(), labels[classes[indices]].tolist(), labels[predicted].tolist())
    return results
