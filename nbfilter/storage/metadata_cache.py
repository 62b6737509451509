"""A local copy of a remote log's metadata, with which a host can start and tag mail during an outage."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nbfilter.storage.training_log import LogMetadata
from nbfilter.util.filesystem import open_private_file, replace_atomically

CACHE_FILENAME = "shared-ledger.json"


class CachedMetadata(NamedTuple):
    """A remote log's URL and metadata. They are stored as a JSON array, in this order."""

    url: str  # without its password
    metadata: LogMetadata


def read_cached_metadata(directory: Path) -> CachedMetadata | None:
    """Return the metadata cached in `directory`, or None if it is absent or unreadable."""
    try:
        url, metadata = json.loads((directory / CACHE_FILENAME).read_bytes())
    except OSError, ValueError:
        return None
    return CachedMetadata(url, LogMetadata(*metadata))


def write_cached_metadata(directory: Path, url: str, metadata: LogMetadata) -> None:
    """Cache `url` and `metadata` in `directory`, without the sequence numbers. Write errors are ignored."""
    cached = CachedMetadata(url, metadata._replace(last_sequence_number=0, compacted_through=0))
    if cached != read_cached_metadata(directory):
        temporary_path = directory / f"{CACHE_FILENAME}.{os.getpid()}"
        # A failure only matters to a start while the database is down.
        with (
            suppress(OSError),
            replace_atomically(directory / CACHE_FILENAME, temporary_path),
            os.fdopen(open_private_file(temporary_path), "w") as file,
        ):
            json.dump(cached, file)
