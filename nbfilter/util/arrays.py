"""Array type aliases and numpy idioms."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]


def sort_and_mark_distinct(keys: NDArray[np.uint32] | NDArray[np.intp]) -> NDArray[np.bool_]:
    """Sort `keys` in place, and return a mask of the first element of each run of equal keys."""
    keys.sort()
    is_first = np.empty(len(keys), np.bool_)
    is_first[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return is_first
