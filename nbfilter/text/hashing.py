"""Hashes all n-grams or words of a text with a few array operations."""

import zlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

type HashArray = NDArray[np.uint32]

MAX_BYTES = 1 << 16
_BASE = 0x01000193
_INVERSE_BASE = pow(_BASE, -1, 1 << 32)
_COMBINE_MULTIPLIER = np.uint32(0x9E3779B1)
_WORD_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789" + bytes(range(128, 256))
SPACE, PUNCTUATION, WORD = 0, 1, 2  # bit flags: a token starts at each byte that sets a new bit
_SPACES_AS_ZEROS = bytes(33) + bytes(range(33, 256))
_BYTE_KINDS = bytes(
    WORD if bytes([byte]).lower() in _WORD_BYTES else PUNCTUATION if byte > 32 else SPACE
    for byte in range(256)
)


def hash_byte_grams(data: bytes) -> list[HashArray]:
    """Return one array, a view of `data`, whose element i is the four bytes at offset i."""
    return [np.ndarray((len(data) - 3,), "<u4", data, 0, (1,))] if len(data) >= 4 else []


def hash_character_grams(text: str) -> list[HashArray]:
    """Return four arrays: the hashes of the character n-grams of `text`, for n from 1 to 4."""
    ngrams = [np.frombuffer(text.encode("utf-32-le"), "<u4")]
    for length in range(1, 4):
        ngrams.append(ngrams[-1][:-1] * _COMBINE_MULTIPLIER + ngrams[0][length:])
    return ngrams


def hash_words_and_pairs(data: bytes) -> list[HashArray]:
    """Return two arrays: the hashes of the tokens of `data`, and of each adjacent pair."""
    hashes, _ = hash_tokens(data)
    return [hashes, hashes[:-1] * _COMBINE_MULTIPLIER + hashes[1:]]


def hash_strings(items: list[str]) -> list[HashArray]:
    """Return one array with the CRC-32 of each of `items`."""
    return [np.fromiter(map(zlib.crc32, map(str.encode, items)), np.uint32, len(items))]


@cache
def _compute_powers(base: int) -> HashArray:
    return np.full(MAX_BYTES, base, np.uint32).cumprod(dtype=np.uint32)


def find_token_starts(data: bytes) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Return the kind of each byte and the offset of each token in `data[1:]`.

    `data` must start with a space. A kind is SPACE, PUNCTUATION or WORD.
    """
    kinds = np.frombuffer(data.translate(_BYTE_KINDS), np.uint8)
    data_kinds = kinds[1:]
    return data_kinds, (data_kinds > (data_kinds & kinds[:-1])).nonzero()[0]


def hash_tokens(data: bytes) -> tuple[HashArray, NDArray[np.intp]]:
    """Return the hash and the offset of each word and each run of punctuation in `data`.

    A token's hash is sum(byte[i] * base**i) modulo 2**32. All tokens are summed at once, with i counted
    from the start of `data`. Multiplying by base**-offset then makes each hash independent of its offset.
    """
    data = b" " + data[: MAX_BYTES - 1]
    _, starts = find_token_starts(data)
    if not len(starts):
        return np.zeros(0, np.uint32), starts
    # As zeros, the spaces after a token add nothing to its sum.
    terms = np.frombuffer(data.translate(_SPACES_AS_ZEROS), np.uint8, offset=1).astype(np.uint32)
    terms *= _compute_powers(_BASE)[: len(terms)]
    sums: HashArray = np.add.reduceat(terms, starts, dtype=np.uint32)
    sums *= _compute_powers(_INVERSE_BASE).take(starts)
    return sums, starts


def hash_string_pairs(strings: list[str]) -> list[HashArray]:
    """Return a hash for each ordered pair of `strings`, row by row. Both orders of a pair hash alike."""
    [hashes] = hash_strings(strings)
    return [np.add.outer(hashes, hashes).ravel()]
