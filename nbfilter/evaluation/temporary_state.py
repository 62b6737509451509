"""A filter with a temporary state directory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nbfilter.config import FilterSettings
from nbfilter.filter import Filter

_TMPFS_DIRECTORY = "/dev/shm"
_MIN_FREE_BYTES = 1 << 30  # containers often have only 64 MB there


def create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a temporary directory, in memory if possible, since each training example causes an fsync."""
    with suppress(OSError):  # missing or read-only
        if shutil.disk_usage(_TMPFS_DIRECTORY).free >= _MIN_FREE_BYTES:
            return tempfile.TemporaryDirectory(prefix="nbfilter-", dir=_TMPFS_DIRECTORY)
    return tempfile.TemporaryDirectory(prefix="nbfilter-")


@contextmanager
def open_temporary_filter(settings: FilterSettings | None = None) -> Iterator[Filter]:
    """Yield an untrained filter with `settings`. Its state is deleted on exit."""
    with (
        create_temporary_directory() as directory,
        Filter.open(Path(directory) / "state", settings) as mail_filter,
    ):
        yield mail_filter
