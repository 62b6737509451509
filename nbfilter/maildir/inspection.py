"""Read-only views of the maildirs, for commands that run beside the daemon."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from posixpath import basename, join
from typing import NamedTuple

from nbfilter.config import MaildirSettings
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver, get_display_name
from nbfilter.maildir.accounts import is_inbox_name
from nbfilter.maildir.delivery import MaildirDelivery
from nbfilter.maildir.directory import Maildir, MaildirHandle, suppress_and_log_os_errors
from nbfilter.maildir.filenames import (
    OFFLINEIMAP_MARKER,
    has_sync_uid,
    parse_flags,
    parse_original_role,
    parse_unique_name,
)
from nbfilter.maildir.keywords import has_undefined_keywords
from nbfilter.maildir.path_template import PathTemplate
from nbfilter.maildir.quota import QUOTA_FILENAME
from nbfilter.maildir.rewrite import list_claimed_originals

_SAMPLE_SIZE = 20


class MaildirSummary(NamedTuple):
    """The folders of one maildir, and whether mbsync or offlineimap manages it."""

    user: str | None
    path: Path
    folders: dict[str, list[str]]  # display names, by role
    is_synchronized: bool


class Limitation(NamedTuple):
    """A property of a maildir that nbfilter supports only in part, and the remedy."""

    text: str
    fix: str


_EXTERNAL_CONTROL_FILES = Limitation(
    "Dovecot's control files are not in the maildir, so filing drops keywords and cannot subscribe Junk",
    "Remove CONTROL= (mail_control_path in Dovecot 2.4), or file with Sieve and set maildir.file = false",
)
_UNENFORCED_QUOTA = Limitation(
    "Direct delivery counts toward the Maildir++ quota, but does not enforce it",
    "Set proxy.relay to the mail server's LMTP socket",
)
_NESTED_INBOX = Limitation(
    "An Inbox is nested in a maildir that has its own, so its mail is not tagged",
    "If it is another account, end maildir.path with /{user}, or move the top Inbox into a subdirectory",
)


def find_limitations(settings: MaildirSettings, is_delivering: bool) -> list[Limitation]:
    """Return each limitation that applies, naming the first maildir that has it.

    `is_delivering` is whether the proxy stores mail in the maildirs itself.
    """
    roles = FolderRoleResolver(settings)
    first_paths: dict[Limitation, Path] = {}
    for maildir in _discover_maildirs(settings):
        with suppress_and_log_os_errors(maildir), MaildirHandle(maildir) as handle:
            if is_delivering and handle.stat(QUOTA_FILENAME):
                first_paths.setdefault(_UNENFORCED_QUOTA, maildir.path)
            for folder in handle.list_folders():
                role = roles.get_role(folder)
                if role is FolderRole.OTHER and is_inbox_name(basename(folder)):
                    first_paths.setdefault(_NESTED_INBOX, maildir.path / folder)
                if settings.file and role is FolderRole.INBOX and _has_external_control_files(handle, folder):
                    first_paths.setdefault(_EXTERNAL_CONTROL_FILES, maildir.path)
    limitations = [Limitation(f"{text} ({path})", fix) for (text, fix), path in first_paths.items()]
    if (
        is_delivering
        and settings.postmaster
        and not MaildirDelivery(settings).has_mailbox(settings.postmaster)
    ):
        text = f"Mail for postmaster is refused, because {settings.postmaster!r} has no maildir"
        limitations.append(Limitation(text, "Set maildir.postmaster to the full address of a user"))
    return limitations


def _has_external_control_files(handle: MaildirHandle, folder: str) -> bool:
    """Return whether `folder` has no UID list, although Dovecot has named a file or set a keyword in it."""
    return not handle.stat(join(folder, "dovecot-uidlist")) and any(
        (",W=" in file and not parse_original_role(parse_unique_name(file)))
        or has_undefined_keywords(handle, parse_flags(file), folder)
        for file, _ in handle.list_files(folder)
    )


def find_interrupted_rewrites(settings: MaildirSettings) -> list[Path]:
    """Return the messages that a crash left hidden. The watcher restores them when it starts."""
    paths = []
    for maildir in _discover_maildirs(settings):
        with suppress_and_log_os_errors(maildir), MaildirHandle(maildir) as handle:
            paths += [maildir.path / name for name in list_claimed_originals(handle)]
    return paths


def summarize_maildirs(settings: MaildirSettings) -> list[MaildirSummary]:
    """Return a summary of each maildir of `settings`. Unreadable ones are logged and skipped."""
    roles = FolderRoleResolver(settings)
    summaries = []
    for maildir in _discover_maildirs(settings):
        with suppress_and_log_os_errors(maildir), MaildirHandle(maildir) as handle:
            folders = handle.list_folders()
            sample = [
                file for folder in folders for file, _ in islice(handle.list_files(folder), _SAMPLE_SIZE)
            ]
            dot_separator = any(OFFLINEIMAP_MARKER in file for file in sample)
            folders_by_role: dict[str, list[str]] = {}
            for folder in folders:
                role = roles.get_role(folder, dot_separator)
                folders_by_role.setdefault(role.value, []).append(get_display_name(folder, dot_separator))
            is_synchronized = any(map(handle.has_sync_state, folders)) or any(map(has_sync_uid, sample))
            summaries.append(MaildirSummary(maildir.user, maildir.path, folders_by_role, is_synchronized))
    return summaries


def _discover_maildirs(settings: MaildirSettings) -> Iterator[Maildir]:
    return PathTemplate(settings.path).discover_maildirs() if settings.path else iter(())
