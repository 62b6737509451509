"""A model's arrays in one file that processes map and share. It is only a cache of the training log."""

import fcntl
import json
import mmap
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.util.filesystem import open_private_file, replace_atomically

_PAGE_BYTES = 4096
_PREAMBLE_BYTES = 8  # the header's length and checksum


class Snapshot(NamedTuple):
    """Byte arrays, and JSON metadata that describes them."""

    metadata: dict[str, Any]
    arrays: list[NDArray[np.uint8]]


class DamagedSnapshotError(Exception):
    """A snapshot file is unreadable, truncated or fails a checksum."""


def _compute_checksum(array: NDArray[np.uint8]) -> int:
    # A plain sum runs at memory speed, and every process start pays for it.
    return int(array.view(np.uint64).sum())


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    """Replace the file `path` atomically. Each array's size must be a multiple of eight bytes."""
    array_headers = [[array.nbytes, _compute_checksum(array)] for array in snapshot.arrays]
    header = json.dumps({"facts": snapshot.metadata, "arrays": array_headers}).encode()
    temporary_path = path.with_suffix(".draft")
    with os.fdopen(open_private_file(path.with_suffix(".lock")), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # No fsync: after a torn write the checksums fail, and the model is rebuilt from the log.
        with (
            replace_atomically(path, temporary_path, sync=False),
            os.fdopen(open_private_file(temporary_path), "wb") as file,
        ):
            file.write(len(header).to_bytes(4) + zlib.crc32(header).to_bytes(4) + header)
            file.seek(-file.tell() % _PAGE_BYTES, os.SEEK_CUR)
            for array in snapshot.arrays:
                file.write(array.data)
            file.truncate()


def read_snapshot(path: Path) -> Snapshot | None:
    """Map `path` copy-on-write, or return None if absent. Raise DamagedSnapshotError if it is invalid."""
    try:
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        end = _PREAMBLE_BYTES + int.from_bytes(mapping[:4])
        if zlib.crc32(mapping[_PREAMBLE_BYTES:end]) != int.from_bytes(mapping[4:_PREAMBLE_BYTES]):
            raise DamagedSnapshotError("header checksum mismatch")
        header = json.loads(mapping[_PREAMBLE_BYTES:end])
        offset = end + -end % _PAGE_BYTES
        arrays = []
        for size, checksum in header["arrays"]:
            arrays.append(np.frombuffer(mapping, np.uint8, size, offset))
            if _compute_checksum(arrays[-1]) != checksum:
                raise DamagedSnapshotError("array checksum mismatch")
            offset += size
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise DamagedSnapshotError(error) from error
    return Snapshot(header["facts"], arrays)
