"""Loads jieba's dictionary on demand, one initial character at a time.

Loading all 350,000 words takes half a second and 60 MB, and a message needs few of them.
"""

import threading

import numpy as np

_INITIAL_BYTES = 3  # of a Han character in UTF-8
_MAX_DIGITS = 8


class LazyDictionary:
    """An index of the "word frequency tag" lines in `data` whose frequency has `min_digits` or more."""

    def __init__(self, data: bytes, min_digits: int = 1) -> None:
        self.frequencies: dict[str, int] = {}  # jieba's format: a prefix of a word has frequency 0
        self._data = data
        self._loaded_initials: set[str] = set()
        self._lock = threading.Lock()
        codes = np.frombuffer(data, np.uint8)
        # Three offsets per line: the spaces before and after the frequency, and the line end.
        separators = (codes <= ord(" ")).nonzero()[0].reshape(-1, 3)
        line_indices = (separators[:, 1] - separators[:, 0] > min_digits).nonzero()[0]
        starts = np.append(0, separators[:, 2] + 1)[line_indices]
        before, after = separators[line_indices, 0], separators[line_indices, 1]
        self.total = _sum_decimal_numbers(codes, before, after)
        # The first three bytes of each word, as a big-endian integer.
        initials = np.ndarray((len(data) - 3,), ">u4", data, strides=(1,))[starts] >> 8
        order = initials.argsort(kind="stable")
        self._initials = initials[order].astype(np.int64)
        self._spans = np.column_stack([starts, after]).astype(np.int32)[order]

    def load_words(self, text: str) -> None:
        """Add to `frequencies` the words that start with any character of `text`."""
        if self._loaded_initials.issuperset(text):
            return
        with self._lock:
            for character in set(text) - self._loaded_initials:
                initial = int.from_bytes(character.encode()[:_INITIAL_BYTES])
                first, last = self._initials.searchsorted((initial, initial + 1))
                entries = [self._data[start:end] for start, end in self._spans[first:last].tolist()]
                self._add_entries(b" ".join(entries).decode().split())
                self._loaded_initials.add(character)

    def _add_entries(self, fields: list[str]) -> None:
        frequencies, words = self.frequencies, fields[::2]
        for prefix in {word[:length] for word in words for length in range(1, len(word))}:
            frequencies.setdefault(prefix, 0)
        frequencies.update(zip(words, map(int, fields[1::2]), strict=True))


def _sum_decimal_numbers(codes: np.ndarray, before: np.ndarray, after: np.ndarray) -> int:
    """Sum the decimal numbers between the offsets `before` and `after`, one digit column at a time."""
    total = 0
    for exponent in range(_MAX_DIGITS):
        has_digit = after - exponent - 1 > before
        before, after = before[has_digit], after[has_digit]
        total += int((codes[after - exponent - 1] - ord("0")).sum()) * 10**exponent
    return total
