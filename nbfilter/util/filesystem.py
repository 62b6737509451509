"""Atomic file replacement, overwrite protection for user-named output files, and directory locks."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
lazy import tempfile

from nbfilter.errors import InputError, StateError

DATA_DIRECTORY = Path(__file__).parents[1] / "data"  # the data files that ship in the package


class FileType(NamedTuple):
    """A type of output file. An existing file may be overwritten only by another of the same type."""

    description: str  # completes "PATH is not ..." in an error message
    matches: Callable[[Path], bool]  # is given a regular file, and must not modify it


@contextmanager
def _open_descriptor(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync_path(path: Path) -> None:
    with _open_descriptor(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive advisory lock on `directory`. It has no timeout and is not reentrant."""
    with _open_descriptor(directory, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def replace_atomically(path: Path, temporary_path: Path, *, sync: bool = True) -> Iterator[None]:
    """Rename `temporary_path`, which the block writes, to `path`. If the block raises, it is deleted.

    With `sync`, the content and the rename are on disk when this returns.
    """
    try:
        yield
        if sync:
            _sync_path(temporary_path)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise
    if sync:
        _sync_path(path.parent)


@contextmanager
def report_read_errors(path: str | Path) -> Iterator[None]:
    """Convert an OSError in the block to an InputError that names the error's file, or else `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {str(error.filename or path)!r}: {error.strerror}") from error


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError in the block to an InputError that names the output file `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror or error}") from error


def check_overwrite(path: Path, file_type: FileType) -> None:
    """Raise InputError if `path` exists and is not a regular file of `file_type`."""
    with report_write_errors(path):
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            return
        if not (stat.S_ISREG(mode) and file_type.matches(path)):
            raise InputError(
                f"refusing to overwrite {str(path)!r}: it is not {file_type.description}",
                hint="Choose another path",
            )


@contextmanager
def write_output_file(path: Path, file_type: FileType, *, preserve_mode: bool = True) -> Iterator[Path]:
    """Yield a temporary path for the block to create, then move that file to `path` atomically.

    Raise InputError, and leave `path` unchanged, if writing fails or `check_overwrite` does. With
    `preserve_mode`, the new file gets the permissions of the one that it replaces. A symbolic link at
    `path` is replaced, not followed.
    """
    check_overwrite(path, file_type)
    # A directory, so that auxiliary files such as SQLite's WAL are deleted too.
    with report_write_errors(path), tempfile.TemporaryDirectory(prefix=".nbfilter-", dir=path.parent) as name:
        temporary_path = Path(name) / "output"
        with replace_atomically(path, temporary_path):
            yield temporary_path
            check_overwrite(path, file_type)  # another program may have created it in the meantime
            if preserve_mode and path.exists():
                temporary_path.chmod(stat.S_IMODE(path.stat().st_mode))


def create_private_directory(directory: Path) -> None:
    """Create the state `directory` with mode 0700, or restrict an empty one. Raise StateError on failure."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if directory.stat().st_mode & 0o077 and not any(directory.iterdir()):
            directory.chmod(0o700)
    except OSError as error:
        raise StateError(
            f"cannot use {directory} for the state: {error.strerror}",
            hint="Choose another directory with --state",
        ) from error


def open_private_file(path: Path) -> int:
    """Open or create `path`, and return a read-write descriptor.

    If root calls this, the directory's owner gets the file, so that root cannot lock a daemon out.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if os.geteuid() == 0 and os.fstat(descriptor).st_nlink == 1:
        owner = path.parent.stat()
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
    return descriptor
