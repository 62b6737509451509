"""Finds the accounts in a directory such as ~/Mail, where a sync tool stores ACCOUNT/{Inbox,Junk}."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from nbfilter.config import MaildirSettings
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver


def list_accounts(directory: Path, before_listing: Callable[[Path], None] = lambda _: None) -> list[str]:
    """Return the subdirectories of `directory` that have an Inbox, or none if `directory` has its own.

    Call `before_listing` for each directory in which an account may appear later.
    """
    if os.path.lexists(directory / "new") or _has_inbox_folder(directory):
        return []
    before_listing(directory)
    accounts = []
    for name in _list_subdirectories(directory):
        if name.startswith(".") or _get_default_roles().get_role(name) is not FolderRole.OTHER:
            continue
        if not _is_account(directory / name):
            before_listing(directory / name)
        if _is_account(directory / name):  # checked again: the Inbox may have appeared before that call
            accounts.append(name)
    return accounts


def is_inbox_name(name: str) -> bool:
    """Return whether `name` is a default name of the Inbox."""
    return _get_default_roles().get_role(name) is FolderRole.INBOX


def _is_account(directory: Path) -> bool:
    """Return whether `directory` has an Inbox folder, or is the top of a Maildir++ with subfolders."""
    names = _list_subdirectories(directory)
    has_dot_folder = any(name.startswith(".") and os.path.lexists(directory / name / "cur") for name in names)
    return any(map(is_inbox_name, names)) or ("cur" in names and has_dot_folder)


def _has_inbox_folder(directory: Path) -> bool:
    return any(map(is_inbox_name, _list_subdirectories(directory)))


def _list_subdirectories(directory: Path) -> list[str]:
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    return []


@cache
def _get_default_roles() -> FolderRoleResolver:
    return FolderRoleResolver(MaildirSettings())
