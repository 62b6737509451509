"""Ranking and calibration metrics.

A higher score means more like spam. Every ranking metric requires both classes in `is_spam`.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.util.arrays import FloatArray

type BoolArray = NDArray[np.bool_]

_BIN_EDGES = (0.0, 0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99, 1.0)


class CalibrationBin(NamedTuple):
    """The messages with scores from `low` to `high`: their count, mean score and spam fraction."""

    low: float
    high: float
    message_count: int
    mean_score: float
    spam_fraction: float

    def to_json(self) -> dict[str, float]:
        """Return the object that `evaluate --json` prints for this bin."""
        return dict(zip(("low", "high", "messages", "mean_score", "spam_share"), self, strict=True))


def compute_roc_area_above(scores: FloatArray, is_spam: BoolArray) -> float:
    """Return 1-ROCA: the fraction of (spam, ham) pairs whose `scores` are misordered. Ties count half."""
    ham, spam = np.sort(scores[~is_spam]), scores[is_spam]
    # The two sides of a search differ by the ties, so their mean counts each tie half.
    ham_below = (np.searchsorted(ham, spam, "left") + np.searchsorted(ham, spam, "right")) / 2
    return float(1 - ham_below.mean() / len(ham))


def compute_false_negative_rate(
    scores: FloatArray, is_spam: BoolArray, max_false_positive_rate: float
) -> float:
    """Return the false negative rate at the lowest threshold that meets `max_false_positive_rate`."""
    ham = np.sort(scores[~is_spam])
    threshold = ham[-1 - int(max_false_positive_rate * len(ham))]
    return float((scores[is_spam] <= threshold).mean())


def compute_roc_curve(scores: FloatArray, is_spam: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the false positive and false negative rates at each threshold, in ascending order."""
    thresholds = np.append(np.unique(scores), np.inf)
    ham, spam = np.sort(scores[~is_spam]), np.sort(scores[is_spam])
    return 1 - np.searchsorted(ham, thresholds) / len(ham), np.searchsorted(spam, thresholds) / len(spam)


def compute_learning_curve(
    scores: FloatArray, is_spam: BoolArray, point_count: int = 120
) -> tuple[list[int], list[float]]:
    """Return up to `point_count` message counts, and 1-ROCA over the first that many messages.

    The curve starts when both classes have occurred.
    """
    min_count = int(np.argmax(is_spam != is_spam[0])) + 1
    ends = np.unique(np.linspace(min_count, len(scores), point_count).astype(int)).tolist()
    return ends, [compute_roc_area_above(scores[:end], is_spam[:end]) for end in ends]


def compute_calibration(scores: FloatArray, is_spam: BoolArray) -> list[CalibrationBin]:
    """Return the statistics of each non-empty bin of `scores`."""
    bin_indices = np.digitize(scores, _BIN_EDGES[1:-1])
    return [
        CalibrationBin(
            low, high, int(is_in_bin.sum()), float(scores[is_in_bin].mean()), float(is_spam[is_in_bin].mean())
        )
        for index, (low, high) in enumerate(pairwise(_BIN_EDGES))
        if (is_in_bin := bin_indices == index).any()
    ]
