"""An exact vocabulary: each word has its own row in the count table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from nbfilter.documents import word_lists
from nbfilter.documents.settings import TextSettings
from nbfilter.estimators.sparse import Indices, SparseMatrix
from nbfilter.text.tokenization import tokenize_texts
from nbfilter.util.arrays import FloatArray
from nbfilter.util.iteration import batch_by_size

_BATCH_CHARACTERS = 1 << 17  # a batch's tokens stay in the processor's cache


def slice_batches(texts: Sequence[str]) -> Iterator[slice]:
    """Yield slices that split `texts` into batches of about _BATCH_CHARACTERS characters."""
    for indices in batch_by_size(range(len(texts)), lambda index: len(texts[index]) + 1, _BATCH_CHARACTERS):
        yield slice(indices[0], indices[-1] + 1)


class IndexMap(dict[str, int]):
    """A dictionary that assigns the next index to each missing key."""

    def __missing__(self, key: str) -> int:
        index = self[key] = len(self)
        return index


class Vocabulary:
    """Maps words to row indices, and tokenizes texts as `settings` specify."""

    def __init__(self, settings: TextSettings, words: Iterable[str] = ()) -> None:
        self._split = settings.split
        self._dictionary = word_lists.parse_dictionary(settings.dictionary)
        self.rows = IndexMap({word: row for row, word in enumerate(words)})

    def add_texts(self, texts: Sequence[str]) -> SparseMatrix:
        """Return the word counts of `texts`, one row per text. New words are added to the vocabulary."""
        words, token_counts = tokenize_texts(texts, self._split, self._dictionary)
        columns = np.fromiter(map(self.rows.__getitem__, words), np.intp, len(words))
        return SparseMatrix.from_occurrences(columns, token_counts, len(self.rows))

    def count_words(self, texts: Sequence[str]) -> SparseMatrix:
        """Return the word counts of `texts`, one row per text. Unknown words share one extra column."""
        words, token_counts = tokenize_texts(texts, self._split, self._dictionary)
        columns = np.fromiter(map(self.rows.get, words, repeat(len(self.rows))), np.intp, len(words))
        return SparseMatrix.from_occurrences(columns, token_counts, len(self.rows) + 1)

    def select_rows(self, occurrences: FloatArray, settings: TextSettings) -> Indices:
        """Return the row indices of the words to classify with, given each word's `occurrences`.

        `drop_top` applies first, then the length, digit and stop word filters, then `keep`.
        """
        rows = occurrences.nonzero()[0]
        words = list(self.rows)
        if settings.drop_top or settings.keep:
            # Ties are broken alphabetically, so that the order of training does not matter.
            rows = np.array(sorted(rows.tolist(), key=words.__getitem__), np.intp)
            rows = rows[np.argsort(-occurrences[rows], kind="stable")][settings.drop_top :]
        return rows[self._compute_filter_mask(words, settings)[rows]][: settings.keep]

    def _compute_filter_mask(self, words: list[str], settings: TextSettings) -> NDArray[np.bool_]:
        lengths = np.fromiter(map(len, words), np.intp, len(words))
        is_allowed = (lengths >= settings.min_length) & (lengths <= (settings.max_length or np.inf))
        if settings.drop_numbers:
            is_allowed &= ~np.fromiter(map(str.isdigit, words), np.bool_, len(words))
        stop_words = word_lists.load_stop_words(settings.stop_words)
        is_allowed[[self.rows[word] for word in stop_words if word in self.rows]] = False
        return is_allowed
