"""Classification with word counts, after vocabulary selection and smoothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbfilter.documents.counts import WordCounts, compute_term_frequencies
from nbfilter.documents.settings import TextSettings
from nbfilter.documents.vocabulary import slice_batches
from nbfilter.estimators import likelihoods
from nbfilter.estimators.sparse import SparseMatrix
from nbfilter.util.arrays import FloatArray


class InformativeWord(NamedTuple):
    """A word, the class in which it is most probable, and P(word | class) by label."""

    word: str
    favored_label: str
    probabilities: dict[str, float]

    def to_json(self) -> dict[str, object]:
        """Return the object that `text words --json` prints."""
        return {"word": self.word, "favours": self.favored_label, "probabilities": self.probabilities}


class Scorer:
    """Classifies with `counts` under `settings`. Result columns are in the class order of `counts`."""

    def __init__(self, counts: WordCounts, settings: TextSettings) -> None:
        self._counts, self._alpha = counts, settings.alpha
        self.labels = list(counts.classes)
        self.selected_rows = counts.vocabulary.select_rows(counts.totals[:, 0], settings)
        self._feature_indices = np.full(len(counts.totals) + 1, -1)  # the last entry is for unknown words
        self._feature_indices[self.selected_rows] = np.arange(len(self.selected_rows))
        class_counts, alpha = counts.document_counts, settings.alpha
        self.log_priors = likelihoods.compute_log_priors(
            settings.effective_priors, self.labels, class_counts, alpha
        )
        self._idf = np.ones(len(self.selected_rows))
        if counts.method == "weighted":
            self._idf += np.log((1 + class_counts.sum()) / (1 + counts.totals[self.selected_rows, 1]))
        if counts.method == "bernoulli":
            self._likelihood = likelihoods.fit_bernoulli(self._select_counts(), class_counts, alpha)
        elif counts.method in ("set", "bag"):
            self._likelihood = likelihoods.fit_multinomial(self._select_counts(), alpha)
        else:
            self._likelihood = likelihoods.fit_complement(self._select_counts(), alpha)

    def _select_counts(self) -> FloatArray:
        table = self._counts.table[self.selected_rows]
        if self._counts.method == "weighted":
            # Smoothing would otherwise flatten the classes that have less text more than the others.
            totals = table.sum(axis=0)
            table *= totals.mean() / np.where(totals > 0, totals, 1)
        return table

    def compute_log_likelihood(self, matrix: SparseMatrix) -> FloatArray:
        """Return the log likelihood of each row of word counts in `matrix` in each class."""
        matrix = matrix._replace(columns=self._feature_indices[matrix.columns])
        matrix = compute_term_frequencies(matrix.select_values(matrix.columns >= 0), self._counts.method)
        sums = self._likelihood.evaluate(matrix._replace(values=matrix.values * self._idf[matrix.columns]))
        sums[:, self._counts.document_counts == 0] = -np.inf
        return sums

    def compute_text_log_likelihood(self, texts: Sequence[str]) -> FloatArray:
        """Return the log likelihood of each of `texts` in each class."""
        batch_results = [
            self.compute_log_likelihood(self._counts.vocabulary.count_words(texts[batch]))
            for batch in slice_batches(texts)
        ]
        return np.concatenate([np.zeros((0, len(self.labels))), *batch_results])

    def compute_probabilities(self, log_likelihoods: FloatArray) -> FloatArray:
        """Return the posterior probabilities for a matrix of log likelihoods."""
        return np.exp(likelihoods.compute_log_posteriors(log_likelihoods + self.log_priors, self.log_priors))

    def map_by_label(self, values: FloatArray) -> dict[str, float]:
        """Return the per-class `values` as a dictionary sorted by label."""
        return dict(sorted(zip(self.labels, values.tolist(), strict=True)))

    def list_informative_words(self, max_count: int | None = None) -> list[InformativeWord]:
        """Return up to `max_count` words, ranked by max P(word | class) over its sum for all classes."""
        table = self._select_counts()
        if self._counts.method == "bernoulli":
            log_table, _ = likelihoods.compute_log_presence(table, self._counts.document_counts, self._alpha)
        else:
            log_table = likelihoods.compute_log_frequencies(table, self._alpha)
        probabilities = np.exp(log_table)
        maxima, best_classes = probabilities.max(axis=1), probabilities.argmax(axis=1)
        dominance = (maxima / probabilities.sum(axis=1)).round(12)
        vocabulary = list(self._counts.vocabulary.rows)
        words = [vocabulary[row] for row in self.selected_rows]
        order = sorted(range(len(words)), key=lambda row: (-dominance[row], -maxima[row], words[row]))[
            :max_count
        ]
        return [
            InformativeWord(words[row], self.labels[best_classes[row]], self.map_by_label(probabilities[row]))
            for row in order
        ]
