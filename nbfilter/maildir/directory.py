"""Access to one maildir through directory descriptors, so that no symlink can lead out of it."""

import errno
import logging
import os
import secrets
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from posixpath import join, split
from typing import Self

from nbfilter.errors import InputError
from nbfilter.mail.message_file import read_message
from nbfilter.maildir.filenames import MESSAGE_DIRECTORIES

log = logging.getLogger(__name__)

_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY
_MAX_OPEN_DIRECTORIES = 64
_MAX_FOLDER_DEPTH = 16
_NON_FOLDER_NAMES = {*MESSAGE_DIRECTORIES, "tmp", ".notmuch", ".git"}
_SYNC_STATE_FILES = (".mbsyncstate", ".uidvalidity", ".isyncuidmap.db")
_umask_lock = threading.Lock()


@dataclass(frozen=True)
class Maildir:
    """The location of a maildir, and the user whom its mail trains (None for the global layer)."""

    base: Path  # chosen by the administrator, so it may be a symlink
    subdirectories: tuple[str, ...] = ()  # of `base`; symlinks in them are not followed
    user: str | None = None

    @cached_property
    def path(self) -> Path:
        """The full path of the maildir."""
        return self.base.joinpath(*self.subdirectories)


class MaildirHandle:
    """An open maildir. All paths are relative to it, and failures raise OSError."""

    def __init__(self, maildir: Maildir) -> None:
        self.maildir = maildir
        self.root_descriptor = os.open(maildir.base, _DIRECTORY_FLAGS)
        self._descriptors: dict[str, int] = {}
        for name in maildir.subdirectories:
            parent = self.root_descriptor
            try:
                self.root_descriptor = _open_child(parent, name)
            finally:
                os.close(parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close all directory descriptors."""
        for descriptor in (self.root_descriptor, *self._descriptors.values()):
            os.close(descriptor)

    def open_directory(self, path: str) -> int:
        """Return a descriptor of `path` for immediate use: only the most recently used ones stay open."""
        if not path:
            return self.root_descriptor
        descriptor = self._descriptors.pop(path, None)
        if descriptor is None:
            descriptor = _open_child(*self.resolve_parent(path))
            if len(self._descriptors) >= _MAX_OPEN_DIRECTORIES:
                os.close(self._descriptors.pop(next(iter(self._descriptors))))
        self._descriptors[path] = descriptor
        return descriptor

    def resolve_parent(self, path: str) -> tuple[int, str]:
        """Return a descriptor of the directory that contains `path`, and the last component of `path`."""
        parent, _, name = path.rpartition("/")
        return self.open_directory(parent), name

    def stat(self, path: str) -> os.stat_result | None:
        """Return the status of `path` without following a symlink, or None if it does not exist."""
        try:
            parent, name = self.resolve_parent(path)
            return os.lstat(name, dir_fd=parent)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                return None
            raise

    def read_file(self, path: str) -> tuple[bytes, os.stat_result]:
        """Return the decompressed content and the status of `path`. Raise InputError if it is unreadable."""
        parent, name = self.resolve_parent(path)
        status = os.lstat(name, dir_fd=parent)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{name} is not a regular file")
        return read_message(name, dir_fd=parent), status

    def read_text(self, path: str) -> str:
        """Return the text of a mail server control file, or "" if it is missing or not a regular file."""
        try:
            return os.fsdecode(self.read_file(path)[0])
        except FileNotFoundError, InputError:
            return ""

    def create_file(self, path: str, content: bytes, metadata: os.stat_result | None = None) -> int:
        """Create `path` with the owner, mode and times of `metadata`. Return its open descriptor.

        Without `metadata`, it has the maildir's owner, and the group permissions of a setgid maildir.
        """
        parent, name = self.resolve_parent(path)
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        try:
            remaining = memoryview(content)
            while remaining:
                remaining = remaining[os.write(descriptor, remaining) :]
            owner = metadata or os.fstat(self.root_descriptor)
            _set_owner(descriptor, owner)
            if metadata:
                os.fchmod(descriptor, metadata.st_mode & 0o777)
                os.utime(descriptor, ns=(metadata.st_atime_ns, metadata.st_mtime_ns))
            elif owner.st_mode & stat.S_ISGID and os.fstat(descriptor).st_gid == owner.st_gid:
                os.fchmod(descriptor, 0o600 | owner.st_mode & 0o060)
        except OSError:
            os.close(descriptor)
            self.remove(path)
            raise
        return descriptor

    def append_lines(self, path: str, lines: list[str]) -> None:
        """Atomically append `lines` to a mail server control file, creating it if necessary."""
        old_status, text = self.stat(path), self.read_text(path)
        old_lines = [text.removesuffix("\n")] if text else []
        temporary_path = f"{path}.{secrets.token_hex(6)}"
        descriptor = self.create_file(temporary_path, os.fsencode("\n".join([*old_lines, *lines, ""])))
        try:
            if old_status:  # Dovecot rereads a file only if the seconds of its mtime have changed
                mtime = max(os.fstat(descriptor).st_mtime, old_status.st_mtime + 1)
                os.utime(descriptor, (mtime, mtime))
            os.fsync(descriptor)
            self.rename(temporary_path, path)
        finally:
            os.close(descriptor)
            self.remove(temporary_path)

    def rename(self, source: str, target: str) -> None:
        """Rename `source` to `target`, replacing any file there."""
        (source_parent, source_name), (target_parent, target_name) = (
            self.resolve_parent(source),
            self.resolve_parent(target),
        )
        os.rename(source_name, target_name, src_dir_fd=source_parent, dst_dir_fd=target_parent)

    def remove(self, path: str) -> None:
        """Delete the file `path`, if it exists."""
        with suppress(FileNotFoundError):
            parent, name = self.resolve_parent(path)
            os.unlink(name, dir_fd=parent)

    def sync_directory(self, directory: str) -> None:
        """Flush the entries of `directory` to disk."""
        os.fsync(self.open_directory(directory))

    def list_folders(
        self, before_listing: Callable[[str], None] = lambda _: None, parent_folder: str = ""
    ) -> list[str]:
        """Return all folders, including "" for the top. Call `before_listing` for each directory."""
        before_listing(parent_folder)
        with os.scandir(self.open_directory(parent_folder)) as entries:
            children = {entry.name for entry in entries if entry.is_dir(follow_symlinks=False)}
        folders = [] if children.isdisjoint(MESSAGE_DIRECTORIES) else [parent_folder]
        for child in sorted(children - _NON_FOLDER_NAMES):
            # Dovecot renames a folder to ..DOVECOT-TRASHED while deleting it.
            if not child.startswith("..") and parent_folder.count("/") < _MAX_FOLDER_DEPTH:
                try:
                    folders += self.list_folders(before_listing, join(parent_folder, child))
                except OSError as error:
                    log.warning(
                        "Skipping %r: %s", str(self.maildir.path / parent_folder / child), error.strerror
                    )
        return folders

    def list_files(self, folder: str) -> Iterator[tuple[str, int]]:
        """Yield each regular file of `folder` with its inode, from new/ first, since files move to cur/."""
        for directory in MESSAGE_DIRECTORIES:
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                os.scandir(self.open_directory(join(folder, directory))) as entries,
            ):
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        yield f"{directory}/{entry.name}", entry.inode()

    def create_folder(self, folder: str) -> None:
        """Create the missing directories of `folder`, with the owner and mode of the maildir."""
        for directory in ("tmp", *MESSAGE_DIRECTORIES):
            self._make_directory(join(folder, directory))

    def has_sync_state(self, folder: str) -> bool:
        """Return whether `folder` or the top directory has a state file of mbsync."""
        return any(
            self.stat(join(directory, name)) for directory in {"", folder} for name in _SYNC_STATE_FILES
        )

    def _make_directory(self, path: str) -> None:
        if path and not self.stat(path):
            parent_path, name = split(path)
            self._make_directory(parent_path)
            owner = os.fstat(self.root_descriptor)
            with suppress(FileExistsError):
                # The kernel copies the setgid bit from the parent. systemd's RestrictSUIDSGID fails a mkdir
                # or chmod with that bit, and a chmod without it clears it, so the umask must be changed.
                with _override_umask(0o007) if owner.st_mode & stat.S_ISGID else nullcontext():
                    os.mkdir(name, owner.st_mode & 0o1777, dir_fd=self.open_directory(parent_path))
                _set_owner(self.open_directory(path), owner)
            self.sync_directory(parent_path)


def sync_and_close(descriptor: int) -> None:
    """Flush the file `descriptor` to disk, and close it even if that fails."""
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def suppress_and_log_os_errors(maildir: Maildir) -> Iterator[None]:
    """Log an OSError in the block, so that a failure of `maildir` does not stop work on the others."""
    try:
        yield
    except OSError as error:
        log.warning("Cannot use the maildir %s: %s", maildir.path, error)


@contextmanager
def _override_umask(umask: int) -> Iterator[None]:
    with _umask_lock:
        previous_umask = os.umask(umask)
        try:
            yield
        finally:
            os.umask(previous_umask)


def _open_child(parent: int, name: str) -> int:
    if name == "..":
        raise OSError(errno.EINVAL, "a path leads out of the maildir")
    return os.open(name, _DIRECTORY_FLAGS | os.O_NOFOLLOW, dir_fd=parent)


def _set_owner(descriptor: int, owner: os.stat_result) -> None:
    """Give `descriptor` the owner of `owner`. Raise on failure: the server could not read the file."""
    if (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid()):
        try:
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
        except PermissionError:
            if owner.st_uid != os.geteuid():
                raise
