"""The count table: for each hashed feature, a ham count and a spam count.

Counts are fixed-point integers, so increments can be added in any order and subtracted exactly.
"""

import zlib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.util.arrays import FloatArray, sort_and_mark_distinct

type CountArray = NDArray[np.int32]

ROW_BITS = 22
ROW_COUNT = 1 << ROW_BITS
FIXED_POINT_SCALE = 1024  # a count of one
GLOBAL_LAYER = ""  # the layer that applies to all users

_SENTINEL_HASH = np.zeros(1, np.uint32)
_ROW_MASK = np.uint32(ROW_COUNT - 1)
_ONE = np.float32(FIXED_POINT_SCALE)
_HASH_MULTIPLIER, _HASH_SHIFT = np.uint32(0x9E3779B1), np.uint32(32 - ROW_BITS)
# Each group's first key. They are over ROW_COUNT apart, so that a hash has a different row in each group.
_GROUP_OFFSETS = np.arange(32, dtype=np.uint32) * np.uint32(ROW_COUNT + 0x9E377)
# Indexed by group size. Unscaled, a long text would outweigh a short one, as its features are correlated.
_SCALES = 1.9 * np.arange(1.0, 8192) ** -0.6
_SCALES[0] = 0


def compute_feature_keys(groups: Sequence[Sequence[NDArray[np.uint32]]]) -> NDArray[np.uint32]:
    """Return a key for each hash in `groups`. Keys sort by group, and their low bits are a table row."""
    sizes = [sum(map(len, group)) for group in groups]
    keys = np.concatenate([*group for group in groups])
    keys *= _HASH_MULTIPLIER
    keys >>= _HASH_SHIFT
    keys += _GROUP_OFFSETS[: len(sizes)].repeat(sizes)
    return keys


class Features(NamedTuple):
    """A message's distinct features as rows of the table, one group after another."""

    rows: NDArray[np.uint32]  # ends with a sentinel, so that an empty last group has a valid start index
    bounds: NDArray[np.intp]  # where each group starts, and where the last one ends
    scales: FloatArray  # what each group's sum is multiplied by; 0 for an empty group

    @classmethod
    def from_hashes(cls, groups: Sequence[Sequence[NDArray[np.uint32]]]) -> Features:
        """Return the features of `groups`, each given as arrays of hashes. One sort deduplicates all."""
        keys = compute_feature_keys([*groups, [_SENTINEL_HASH]])
        keys = keys.compress(sort_and_mark_distinct(keys))
        bounds = keys.searchsorted(_GROUP_OFFSETS[: len(groups) + 1])
        keys &= _ROW_MASK
        return cls(keys, bounds, _SCALES.take(bounds[1:] - bounds[:-1], mode="clip"))

    @property
    def checksum(self) -> int:
        """The CRC-32 of the rows, which detects a change in feature extraction."""
        return zlib.crc32(self.rows.data)


class CountTable:
    """Two arrays of rows, each row a ham count and a spam count.

    The first is the global layer. All user and category layers are in the second, in which each layer's
    rows are permuted by a hash of its name.
    """

    def __init__(
        self, global_counts: CountArray | None = None, layer_counts: CountArray | None = None
    ) -> None:
        # Zeros that are never written to take no memory.
        self.global_counts = np.zeros(2 * ROW_COUNT, np.int32) if global_counts is None else global_counts
        self.layer_counts = np.zeros(2 * ROW_COUNT, np.int32) if layer_counts is None else layer_counts
        self._global_rows = self.global_counts.view(np.int64)  # one lookup fetches both counts
        self._cached_indices: tuple[Features, str, NDArray[np.intp]] | None = None

    def get_counts(self, features: Features, layer: str = GLOBAL_LAYER) -> NDArray[np.float32]:
        """Return each feature's ham count and spam count in `layer`, plus one, in fixed-point units."""
        if layer == GLOBAL_LAYER:
            cells = self._global_rows.take(features.rows).view(np.int32).reshape(-1, 2)
        else:
            cells = self.layer_counts.take(self._get_indices(features, layer)).T
        counts = cells.astype(np.float32)
        counts += _ONE
        return counts

    def compute_scores(self, features: Features, layer: str = GLOBAL_LAYER) -> FloatArray:
        """Return the score of each feature group in `layer`."""
        return compute_group_scores(features, self.get_counts(features, layer))

    def add_increments(
        self, features: Features, increments: Mapping[str, Sequence[int]], sign: int = 1
    ) -> None:
        """Add each layer's and group's increment: positive to spam, negative to ham. `sign` -1 subtracts."""
        for layer, group_increments in increments.items():
            array = self.global_counts if layer == GLOBAL_LAYER else self.layer_counts
            indices = self._get_indices(features, layer)
            for increment, (start, end) in zip(
                group_increments, pairwise(features.bounds.tolist()), strict=False
            ):
                if increment:  # `np.add.at` is faster than `+=` on an index array
                    np.add.at(array, indices[int(increment > 0), start:end], np.int32(abs(increment) * sign))

    def _get_indices(self, features: Features, layer: str) -> NDArray[np.intp]:
        """Return `_compute_indices`. The last result is cached, because an update reads and then adds."""
        cached = self._cached_indices
        if not (cached and cached[0] is features and cached[1] == layer):
            cached = self._cached_indices = features, layer, _compute_indices(features, layer)
        return cached[2]


def compute_log_ratios(counts: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return log(spam count / ham count) for each row of `counts`."""
    ratios: NDArray[np.float32] = np.log(counts[:, 1] / counts[:, 0])
    return ratios


def compute_group_scores(features: Features, counts: NDArray[np.float32]) -> FloatArray:
    """Return each group's scaled sum of the log ratios of `counts`."""
    scores: FloatArray = np.add.reduceat(compute_log_ratios(counts), features.bounds)[:-1] * features.scales
    return scores


def _compute_indices(features: Features, layer: str) -> NDArray[np.intp]:
    """Return the array indices of the ham counts of `features` in `layer`, then those of the spam counts."""
    indices = np.empty((2, len(features.rows)), np.intp)
    ham_indices = indices[0]
    ham_indices[:] = features.rows
    if layer == GLOBAL_LAYER:
        ham_indices <<= 1
    else:
        salt = zlib.crc32(layer.encode(errors="surrogateescape"))
        # Half of a layer's rows have their columns swapped, so that collisions with other layers cancel out.
        is_swapped = ((ham_indices + salt) * 0x9E3779B1 >> 31) * 0x2C1B3C6D >> 29 & 1
        ham_indices ^= salt & (ROW_COUNT - 1)
        ham_indices <<= 1
        ham_indices |= is_swapped
    np.bitwise_xor(ham_indices, 1, out=indices[1])
    return indices
