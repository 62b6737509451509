"""A memoizing dictionary for str.translate and hot loops, where lru_cache would cost a call per hit."""

from collections.abc import Callable


class BoundedCache[K, V](dict[K, V]):
    """Maps each key to `compute_value(key)`, and stores the first `max_size` results."""

    def __init__(self, compute_value: Callable[[K], V], max_size: int = 100_000) -> None:
        self._compute_value, self._max_size = compute_value, max_size

    def __missing__(self, key: K) -> V:
        value = self._compute_value(key)
        if len(self) < self._max_size:
            self[key] = value
        return value
