"""A sparse count matrix with the two products that naive Bayes needs, without scipy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.estimators import validation
from nbfilter.util.arrays import FloatArray, sort_and_mark_distinct

type Indices = NDArray[np.intp]

_MAX_BINCOUNT_CLASSES = 6  # up to this count, one bincount per class is faster than one product per row


class SparseMatrix(NamedTuple):
    """A sparse matrix in coordinate format. No stored value is zero, so no product contains 0 * log 0."""

    rows: Indices  # ascending
    columns: Indices
    values: FloatArray
    row_count: int
    column_count: int

    @classmethod
    def from_array(cls, X: Any) -> SparseMatrix:
        """Convert an array, nested lists or a scipy matrix. Raise EstimatorError for invalid input."""
        if not hasattr(X, "tocsr"):
            array = validation.parse_dense_matrix(X)
            rows, columns = array.nonzero()
            return cls(rows, columns, array[rows, columns], len(array), array.shape[1])
        matrix = X.tocsr(copy=True)
        matrix.sum_duplicates()
        rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
        values = validation.parse_finite_array("X", matrix.data)
        return cls(rows, matrix.indices.astype(np.intp), values, *matrix.shape).select_values(values != 0)

    @classmethod
    def from_occurrences(cls, columns: Indices, row_lengths: Indices, column_count: int) -> SparseMatrix:
        """Count the occurrences of each column index in each row.

        `columns` holds the indices of all rows, concatenated, and `row_lengths` the number of indices in each
        row.
        """
        column_bits = column_count.bit_length()
        keys = (np.arange(len(row_lengths)) << column_bits).repeat(row_lengths) | columns
        run_starts = sort_and_mark_distinct(keys).nonzero()[0]
        counts = np.diff(run_starts, append=len(keys)).astype(np.float64)
        keys = keys[run_starts]
        return cls(
            keys >> column_bits, keys & ((1 << column_bits) - 1), counts, len(row_lengths), column_count
        )

    def select_values(self, mask: NDArray[np.bool_]) -> SparseMatrix:
        """Return a matrix of the same shape with only the stored values that `mask` selects."""
        return SparseMatrix(
            self.rows[mask], self.columns[mask], self.values[mask], self.row_count, self.column_count
        )

    def select_rows(self, row_mask: NDArray[np.bool_]) -> SparseMatrix:
        """Return the rows that `row_mask` selects, renumbered from 0."""
        selected = self.select_values(row_mask[self.rows])
        return selected._replace(rows=(row_mask.cumsum() - 1)[selected.rows], row_count=int(row_mask.sum()))

    def binarize(self) -> SparseMatrix:
        """Return a copy in which every stored value is 1."""
        return self._replace(values=np.ones(len(self.values)))

    def add_to(self, table: FloatArray, classes: Indices, weights: FloatArray) -> None:
        """Add each row, times its weight, to its class's column of the C-ordered `table`."""
        cells = self.columns * table.shape[1] + classes[self.rows]
        np.add.at(table.reshape(-1), cells, self.values * weights[self.rows])

    def dot(self, table: FloatArray) -> FloatArray:
        """Return the dense product of this matrix and `table`."""
        sums = np.zeros((self.row_count, table.shape[1]))
        if table.shape[1] <= _MAX_BINCOUNT_CLASSES:
            for index, column in enumerate(table.T):
                sums[:, index] = np.bincount(self.rows, column[self.columns] * self.values, self.row_count)
            return sums
        row_offsets = self.rows.searchsorted(np.arange(self.row_count + 1)).tolist()
        with np.errstate(invalid="ignore"):  # BLAS multiplies its zero padding by infinite entries
            for row, start, end in zip(sums, row_offsets, row_offsets[1:], strict=False):
                np.dot(self.values[start:end], table.take(self.columns[start:end], axis=0), out=row)
        return sums
