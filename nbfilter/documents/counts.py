"""The result of training: the count of every word in every class, before any word is dropped."""

from collections.abc import Sequence

import numpy as np

from nbfilter.documents.settings import Method
from nbfilter.documents.vocabulary import IndexMap, Vocabulary, slice_batches
from nbfilter.estimators.sparse import Indices, SparseMatrix
from nbfilter.util.arrays import FloatArray

_FIXED_POINT_SCALE = 1024  # part of the model format: stored counts are multiples of its reciprocal


def compute_term_frequencies(matrix: SparseMatrix, method: Method) -> SparseMatrix:
    """Return `matrix` with each word count n replaced by its term frequency under `method`."""
    if method == "weighted":
        # Rounded to fixed point, so that sums are exact in any order.
        scaled = np.rint(_FIXED_POINT_SCALE * (1 + np.log(matrix.values)))
        return matrix._replace(values=scaled / _FIXED_POINT_SCALE)
    return matrix.binarize() if method in ("set", "bernoulli") else matrix


class WordCounts:
    """Word counts by class.

    Classes are indexed in order of appearance. The arrays grow geometrically, and their unused capacity is
    zero.
    """

    def __init__(self, vocabulary: Vocabulary, method: Method, labels: Sequence[str] = ()) -> None:
        self.vocabulary = vocabulary
        self.method = method
        self.classes = IndexMap({label: index for index, label in enumerate(labels)})
        self._table = np.zeros((0, 0))
        self._totals = np.zeros((0, 2))
        self.document_counts = np.zeros(0)  # documents in each class
        self._ensure_capacity()

    @property
    def table(self) -> FloatArray:
        """The summed term frequencies, with one row per word and one column per class."""
        return self._table[: len(self.vocabulary.rows), : len(self.classes)]

    @property
    def totals(self) -> FloatArray:
        """For each word, its number of occurrences and the number of documents that contain it."""
        return self._totals[: len(self.vocabulary.rows)]

    def add_texts(
        self, texts: Sequence[str], labels: Sequence[str], weights: FloatArray | None = None
    ) -> None:
        """Tokenize and count `texts` under `labels`, adding new words and classes. `weights` default to 1."""
        classes = np.array([self.classes[label] for label in labels], np.intp)
        weights = np.ones(len(texts)) if weights is None else weights
        # All words are indexed first, so that the table grows once.
        batch_matrices = [(self.vocabulary.add_texts(texts[batch]), batch) for batch in slice_batches(texts)]
        for matrix, batch in batch_matrices:
            self.add_matrix(matrix, classes[batch], weights[batch])

    def add_matrix(self, matrix: SparseMatrix, classes: Indices, weights: FloatArray) -> None:
        """Count the documents in `matrix`, given the class index and weight of each."""
        self._ensure_capacity()
        compute_term_frequencies(matrix, self.method).add_to(self._table, classes, weights)
        matrix.add_to(self._totals, np.zeros_like(classes), weights)
        matrix.binarize().add_to(self._totals, np.ones_like(classes), weights)
        self.document_counts += np.bincount(classes, weights, len(self.document_counts))

    def _ensure_capacity(self) -> None:
        self._table = _grow_table(self._table, len(self.vocabulary.rows), len(self.classes))
        self._totals = _grow_table(self._totals, len(self.vocabulary.rows), 2)
        self.document_counts = np.append(
            self.document_counts, np.zeros(len(self.classes) - len(self.document_counts))
        )


def _grow_table(table: FloatArray, *min_shape: int) -> FloatArray:
    dimensions = zip(table.shape, min_shape, strict=True)
    shape = tuple(
        current if current >= required else max(required, current * 3 // 2)
        for current, required in dimensions
    )
    if shape == table.shape:
        return table
    larger = np.zeros(shape)
    larger[: table.shape[0], : table.shape[1]] = table
    return larger
