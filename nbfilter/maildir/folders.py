"""Finds the folder that mail is filed in, or creates and subscribes it."""

import stat
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from nbfilter.config import MaildirSettings
from nbfilter.mail.folder_roles import FolderRoleResolver, decode_utf7, encode_utf7, split_folder_name
from nbfilter.maildir.directory import Maildir, MaildirHandle

_MAX_SIBLINGS_CHECKED = 50


def should_file(settings: MaildirSettings, verdict: str, category: str | None) -> bool:
    """Return whether `settings` move a message with `verdict` and `category` out of the Inbox."""
    return (
        settings.file if verdict == "spam" else settings.file_categories and category in settings.categories
    )


def find_or_create_folder(
    handle: MaildirHandle,
    roles: FolderRoleResolver,
    category: str | None,
    sibling_maildirs: Iterable[Maildir],
) -> str:
    """Return the folder of `category`, or Junk for None. A new one may use the layout of the siblings."""
    folders = handle.list_folders()
    folder = roles.find_named_folder(category, folders) if category else roles.find_junk_folder(folders)
    folder = folder or _create_subscribed_folder(
        handle,
        folders,
        split_folder_name(category) if category else roles.default_junk_levels,
        sibling_maildirs,
    )
    handle.create_folder(folder)
    return folder


def _create_subscribed_folder(
    handle: MaildirHandle, folders: list[str], levels: list[str], sibling_maildirs: Iterable[Maildir]
) -> str:
    if all(folder.isascii() for folder in folders):
        levels = [encode_utf7(level) for level in levels]
    folder = "/".join(levels) if _uses_fs_layout(handle, sibling_maildirs) else "." + ".".join(levels)
    handle.create_folder(folder)

    # Version 2 of Dovecot's file has a header, and tabs between the levels.
    has_tabs = handle.read_text("subscriptions").startswith("V\t2\n")
    _add_subscription(handle, "subscriptions", "\t".join(levels) if has_tabs else folder.removeprefix("."))
    if handle.stat("courierimapsubscribed"):
        _add_subscription(handle, "courierimapsubscribed", f"INBOX{folder}")
    return folder


def _uses_fs_layout(handle: MaildirHandle, sibling_maildirs: Iterable[Maildir]) -> bool:
    """Default to False: LAYOUT=fs still shows a `.Junk`, but Maildir++ would hide a `Junk`."""
    if (is_fs_layout := _detect_fs_layout(handle)) is not None:
        return is_fs_layout
    sibling_results = set()
    for maildir in islice(sibling_maildirs, _MAX_SIBLINGS_CHECKED):
        with suppress(OSError), MaildirHandle(maildir) as sibling:
            sibling_results.add(_detect_fs_layout(sibling))
    return True in sibling_results and False not in sibling_results


def _detect_fs_layout(handle: MaildirHandle) -> bool | None:
    if subfolders := [folder for folder in handle.list_folders() if folder]:
        return not any(folder.startswith(".") for folder in subfolders)
    # Dovecot creates this file in a Maildir++ Inbox, but only in one that it created itself.
    return False if handle.stat("maildirfolder") else None


def _add_subscription(handle: MaildirHandle, subscription_file: str, name: str) -> None:
    if (status := handle.stat(subscription_file)) and not stat.S_ISREG(status.st_mode):
        return
    lines = handle.read_text(subscription_file).splitlines()
    if decode_utf7(name) not in map(decode_utf7, lines):
        handle.append_lines(subscription_file, [name])
