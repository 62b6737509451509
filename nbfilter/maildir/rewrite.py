"""Replaces delivered messages so that a crash at any step neither loses nor duplicates one.

    1. write    the tagged copy, under a name that encodes its target
    2. claim    the original, by renaming it beside the copy
    3. publish  the copy, by renaming it to its target
    4. delete   the original

`recover_rewrites` determines the last completed step from which of the two files exist. They are regular
files at the top of the maildir: that is on the same mount, no layout lists them as folders, and nothing
expires them as in tmp/. Each step is executed for a whole batch, which shares the fsyncs.
"""

import ctypes
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from posixpath import dirname
from urllib.parse import unquote

from nbfilter.maildir.directory import MaildirHandle, sync_and_close

log = logging.getLogger(__name__)

_COPY_PREFIX = "nbfilter-copy."
_ORIGINAL_PREFIX = "nbfilter-original."
_RENAME_EXCHANGE = 2
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


@dataclass(frozen=True, eq=False)
class Rewrite:
    """Replaces the file `source`, with metadata `status`, by `target`. Without `content`, only moves it."""

    source: str
    target: str
    content: bytes | None
    status: os.stat_result

    @property
    def copy_path(self) -> str:
        """The temporary path of the new content."""
        return _COPY_PREFIX + self._encoded_target

    @property
    def original_path(self) -> str:
        """The temporary path of the claimed original."""
        return _ORIGINAL_PREFIX + self._encoded_target

    @property
    def _encoded_target(self) -> str:
        return self.target.replace("%", "%25").replace("/", "%2F")


def fault_injection_hook(step: str) -> None:
    """Do nothing. It is called before each `step` of each rewrite, and tests replace it to inject faults."""


def execute_rewrites(handle: MaildirHandle, rewrites: Sequence[Rewrite]) -> dict[Rewrite, OSError]:
    """Execute `rewrites`, and return the error of each that failed. Those messages are unchanged."""
    errors: dict[Rewrite, OSError] = {}

    def run_step(step: str, selected: Sequence[Rewrite], action: Callable[[Rewrite], object]) -> None:
        for rewrite in selected:
            if rewrite not in errors:
                try:
                    fault_injection_hook(step)
                    action(rewrite)
                except OSError as error:
                    errors[rewrite] = error

    moves = [rewrite for rewrite in rewrites if rewrite.content is None]
    replacements = [rewrite for rewrite in rewrites if rewrite.content is not None]
    swaps = [rewrite for rewrite in replacements if rewrite.source == rewrite.target]
    claims = [rewrite for rewrite in replacements if rewrite.source != rewrite.target]

    open_descriptors: dict[Rewrite, int] = {}
    try:
        run_step(
            "write",
            replacements,
            lambda rewrite: open_descriptors.update({rewrite: _write_copy(handle, rewrite)}),
        )
        run_step("flush", replacements, lambda rewrite: sync_and_close(open_descriptors.pop(rewrite)))
    finally:
        for descriptor in open_descriptors.values():
            os.close(descriptor)
    if replacements:
        handle.sync_directory("")
    run_step("claim", claims, lambda rewrite: handle.rename(rewrite.source, rewrite.original_path))
    run_step("publish", claims, lambda rewrite: handle.rename(rewrite.copy_path, rewrite.target))
    run_step("swap", swaps, lambda rewrite: _exchange_files(handle, rewrite.source, rewrite.copy_path))
    run_step("move", moves, lambda rewrite: handle.rename(rewrite.source, rewrite.target))
    for rewrite in errors:
        if handle.stat(rewrite.original_path):
            handle.rename(rewrite.original_path, rewrite.source)

    final_paths = (rewrite.source if rewrite in errors else rewrite.target for rewrite in rewrites)
    for directory in set(map(dirname, final_paths)):
        handle.sync_directory(directory)
    for rewrite in replacements:
        with suppress(OSError):  # `recover_rewrites` deletes what is left
            fault_injection_hook("delete")
            is_claimed = rewrite not in errors and rewrite.source != rewrite.target
            handle.remove(rewrite.original_path if is_claimed else rewrite.copy_path)
    return errors


def list_claimed_originals(handle: MaildirHandle) -> list[str]:
    """Return the originals that are hidden from their user until `recover_rewrites` has run."""
    names = _list_temporary_files(handle)
    originals = (name for name in names if name.startswith(_ORIGINAL_PREFIX))
    return sorted(name for name in originals if _COPY_PREFIX + name.removeprefix(_ORIGINAL_PREFIX) in names)


def recover_rewrites(handle: MaildirHandle) -> None:
    """Complete or roll back the rewrites that a crash interrupted."""
    for original in list_claimed_originals(handle):
        encoded_target = original.removeprefix(_ORIGINAL_PREFIX)
        target = unquote(encoded_target)
        handle.create_folder(dirname(dirname(target)))
        handle.rename(_COPY_PREFIX + encoded_target, target)
        log.info("Recovered %r", str(handle.maildir.path / target))
    for name in _list_temporary_files(handle):
        if name.startswith(_ORIGINAL_PREFIX):
            with suppress(FileNotFoundError):  # the copy must be on disk before the original is deleted
                handle.sync_directory(dirname(unquote(name.removeprefix(_ORIGINAL_PREFIX))))
        handle.remove(name)


def _list_temporary_files(handle: MaildirHandle) -> set[str]:
    """Users can create files here too, so a name counts only if it encodes a safe relative path."""
    names = os.listdir(handle.root_descriptor)  # noqa: PTH208 (a descriptor)
    prefixed_names = (name for name in names if name.startswith((_COPY_PREFIX, _ORIGINAL_PREFIX)))
    return {name for name in prefixed_names if _is_safe_relative_path(unquote(name.partition(".")[2]))}


def _is_safe_relative_path(path: str) -> bool:
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def _write_copy(handle: MaildirHandle, rewrite: Rewrite) -> int:
    descriptor = handle.create_file(rewrite.copy_path, rewrite.content or b"", metadata=rewrite.status)
    # This starts the disk write without waiting, so that the batch's writes overlap.
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return descriptor


def _exchange_files(handle: MaildirHandle, first: str, second: str) -> None:
    """Swap two files atomically. Unlike a rename, this fails if either is missing."""
    if _renameat2 is None:
        raise OSError("the C library has no renameat2; set maildir.tag = false")
    (first_parent, first_name), (second_parent, second_name) = (
        handle.resolve_parent(first),
        handle.resolve_parent(second),
    )
    if _renameat2(
        first_parent, os.fsencode(first_name), second_parent, os.fsencode(second_name), _RENAME_EXCHANGE
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), first)
