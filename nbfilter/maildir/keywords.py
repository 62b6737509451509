"""Dovecot's keywords: lowercase flag letters, which each folder maps to names in its own file."""

import errno
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from posixpath import join
from string import ascii_lowercase

from nbfilter.maildir.directory import MaildirHandle

_KEYWORDS_FILENAME = "dovecot-keywords"
_LOCK_FILENAME = "dovecot-uidlist.lock"
_STALE_LOCK_SECONDS = 120
_DEFINITION_DELAY_SECONDS = 5


def read_keywords(handle: MaildirHandle, flags: str, folder: str) -> set[str]:
    """Return the keywords that the letters of `flags` denote in `folder`."""
    if set(flags).isdisjoint(ascii_lowercase):
        return set()
    return {keyword for keyword, letter in _read_keyword_letters(handle, folder).items() if letter in flags}


def has_undefined_keywords(handle: MaildirHandle, flags: str, folder: str) -> bool:
    """Return whether `flags` has a keyword letter that the keywords file of `folder` does not define."""
    letters = set(flags).intersection(ascii_lowercase)
    return bool(letters and letters.difference(_read_keyword_letters(handle, folder).values()))


def translate_keywords(handle: MaildirHandle, flags: str, source: str, target: str, renamed_at: float) -> str:
    """Return `flags` of the folder `source` in the letters of `target`, defining missing keywords there.

    Dovecot renames a file before it defines a new letter. So an undefined letter raises OSError, for a
    retry, if the timestamp `renamed_at` is recent. Later it is dropped.
    """
    if abs(time.time() - renamed_at) < _DEFINITION_DELAY_SECONDS and has_undefined_keywords(
        handle, flags, source
    ):
        raise OSError(errno.EBUSY, "the mail server has not yet defined a keyword of the message", source)
    if set(flags).isdisjoint(ascii_lowercase):
        return flags
    keywords = read_keywords(handle, flags, source)
    if keywords - _read_keyword_letters(handle, target).keys():
        _define_keywords(handle, target, keywords)
    translated = [
        letter for keyword, letter in _read_keyword_letters(handle, target).items() if keyword in keywords
    ]
    return "".join(sorted([flag for flag in flags if flag not in ascii_lowercase] + translated))


def _read_keyword_letters(handle: MaildirHandle, folder: str) -> dict[str, str]:
    lines = re.findall(
        r"^([0-9]{1,2}) (.+)$", handle.read_text(join(folder, _KEYWORDS_FILENAME)), re.MULTILINE
    )
    return {keyword: ascii_lowercase[int(index)] for index, keyword in lines if int(index) < 26}


def _define_keywords(handle: MaildirHandle, folder: str, keywords: set[str]) -> None:
    with _lock_folder(handle, folder):
        letters = _read_keyword_letters(handle, folder)
        free_letters = (letter for letter in ascii_lowercase if letter not in letters.values())
        assignments = zip(free_letters, sorted(keywords - letters.keys()), strict=False)
        lines = [f"{ascii_lowercase.index(letter)} {keyword}" for letter, keyword in assignments]
        handle.append_lines(join(folder, _KEYWORDS_FILENAME), lines)


@contextmanager
def _lock_folder(handle: MaildirHandle, folder: str) -> Iterator[None]:
    """Hold the lock under which Dovecot changes keywords. Dovecot breaks it if this process dies."""
    lock_path = join(folder, _LOCK_FILENAME)
    if lock_status := handle.stat(lock_path):
        if time.time() - lock_status.st_mtime < _STALE_LOCK_SECONDS:
            raise OSError(errno.EBUSY, "the mail server has locked the folder", folder)
        handle.remove(lock_path)
    os.close(handle.create_file(lock_path, f"{os.getpid()}:{socket.gethostname()}".encode()))
    try:
        yield
    finally:
        handle.remove(lock_path)
