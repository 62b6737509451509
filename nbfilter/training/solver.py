"""Newton solver for the count increments of a margin update."""

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.count_table import FIXED_POINT_SCALE, Features
from nbfilter.util.arrays import FloatArray

# Without a cap, a group that is similar in both classes would oscillate with growing increments.
MAX_INCREMENT = 6.0
_NEWTON_STEPS = 3


def solve_count_increments(
    features: Features, counts: NDArray[np.float32], score_deltas: FloatArray, is_spam: bool
) -> list[int]:
    """Return, for each feature group, the increment that moves its score by `score_deltas[group]`.

    Increments are in units of 1/FIXED_POINT_SCALE, positive for spam and negative for ham.
    """
    increments = [0] * len(score_deltas)
    bounds = features.bounds.tolist()
    for group, (delta, scale) in enumerate(zip(score_deltas.tolist(), features.scales.tolist(), strict=True)):
        if delta > 0 and scale > 0:
            increment = _solve_increment(
                delta / scale, counts[bounds[group] : bounds[group + 1], int(is_spam)]
            )
            increments[group] = round(increment * FIXED_POINT_SCALE) * (1 if is_spam else -1)
    return increments


def _solve_increment(gain: float, counts: NDArray[np.float32]) -> float:
    """Solve sum(log(1 + x / counts)) = gain. The sum is concave in x, so Newton steps never overshoot."""
    inverses = FIXED_POINT_SCALE / counts
    increment = gain / float(np.add.reduce(inverses))
    for _ in range(_NEWTON_STEPS - 1):
        if increment >= MAX_INCREMENT:
            break
        growth = inverses * increment + 1
        increment += (gain - float(np.add.reduce(np.log(growth)))) / float(np.add.reduce(inverses / growth))
    return min(increment, MAX_INCREMENT)
