"""Finds the messages in a file, an mbox, a directory, a maildir or an index file.

Messages are listed by location and read one at a time, so that a source of any size fits in memory.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from nbfilter.config import MaildirSettings
from nbfilter.errors import InputError
from nbfilter.mail.file_formats import (
    MBOX_START,
    PREFIX_BYTES,
    check_format,
    find_mbox_spans,
    normalize_message,
    requires_conversion,
    split_messages,
)
from nbfilter.mail.folder_roles import DISCARD_ROLES, FolderRole, FolderRoleResolver
from nbfilter.mail.mbox_metadata import MboxMetadata, parse_mbox_metadata
from nbfilter.mail.message_file import MAX_MESSAGE_BYTES, decompress_message
from nbfilter.mail.placeholders import is_placeholder
from nbfilter.mail.result import Label
from nbfilter.text.charsets import decode_text
from nbfilter.util.filesystem import report_read_errors

type MailKind = Literal[Label, "sent"]

# A skip reason completes the sentence "Skipped 3 messages".
PLACEHOLDER_REASON = "that mbsync replaced with a placeholder"
_DELETED_REASON = "marked as deleted"

_BLOCK_BYTES = 1 << 16
_METADATA_BYTES = 1 << 14
_MAX_PLACEHOLDER_BYTES = 1 << 18
_IGNORED_FILENAMES = re.compile(
    r"\.|dovecot|courier|(?:maildirfolder|maildirsize|subscriptions|Thumbs\.db|.*\.msf|msgFilterRules\.dat"
    r"|popstate\.dat|(?:filter|junk)log\.html|Info\.plist|table_of_contents|.*\.emlxpart|__MACOSX)$"
)
_FOLDER_SUFFIX = re.compile(r"(?:\.(?:sbd|mbox|mbx|gz|bz2|xz|zst))+$")
_EXCLUDED_ROLES: frozendict[MailKind | None, tuple[FolderRole, ...]] = frozendict(
    {
        None: (*DISCARD_ROLES, FolderRole.SENT, FolderRole.DRAFTS),
        "ham": (*DISCARD_ROLES, FolderRole.SENT, FolderRole.DRAFTS),
        "spam": (FolderRole.TRASH, FolderRole.SENT, FolderRole.DRAFTS),
        "sent": (*DISCARD_ROLES, FolderRole.DRAFTS),
    }
)


class MessageLocation(NamedTuple):
    """A file, or the bytes from `start` to `end` of an mbox."""

    path: str
    message_number: int = 0  # 1-based in an mbox of several messages, otherwise 0
    start: int = 0
    end: int = 0
    content: bytes | None = None  # set if the source is a pipe, or a mailbox that had to be converted
    folder: str = ""  # the maildir, directory, mbox or index file that it was found in

    def __str__(self) -> str:
        return f"{self.path}:{self.message_number}" if self.message_number else self.path

    def read(self) -> bytes:
        """Return the message, decompressed and normalized. Raise InputError if unreadable or not mail."""
        return normalize_message(self._read_file() if self.content is None else self.content, str(self))

    def _read_file(self) -> bytes:
        with report_read_errors(self.path), open(self.path, "rb", buffering=0) as file:  # noqa: PTH123 (faster)
            size = self.end - self.start if self.message_number else os.fstat(file.fileno()).st_size
            if size > MAX_MESSAGE_BYTES:
                check_format(os.pread(file.fileno(), PREFIX_BYTES, self.start), str(self))
                raise InputError(f"{str(self)!r} is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MB")
            if self.message_number:
                return os.pread(file.fileno(), size, self.start)
            return decompress_message(file.readall(), self.path)


type _Entry = tuple[MessageLocation, MboxMetadata]


class MessageFinder:
    """Lists messages, and records what it skips. `settings` has the user's own names of folders."""

    def __init__(self, settings: MaildirSettings | None = None) -> None:
        self._roles = FolderRoleResolver(settings or MaildirSettings())
        self.skip_counts: Counter[str] = Counter()  # of messages, by reason
        self.skipped_folders: dict[str, str] = {}  # the reason for each path

    def find_messages(self, path: str | Path, kind: MailKind | None = None) -> Iterator[MessageLocation]:
        """Yield the location of each message at `path`, sorted by name. Raise InputError on failure.

        Deleted messages are skipped, and so are the subfolders and Gmail labels that contradict `kind`.
        Without `kind`, only a maildir's Junk, Trash, Sent and Drafts are.
        """
        path = str(path)
        with report_read_errors(path):
            mode = os.stat(path).st_mode  # noqa: PTH116 (a Path for each file is slow)
            if stat.S_ISDIR(mode):
                yield from self._find_in_directory(path, kind, is_in_maildir=False)
            elif stat.S_ISREG(mode):
                yield from self._select_messages(_list_file(path, path), kind)
            else:  # a pipe can be read only once
                yield from self._select_messages(_list_bytes(path, Path(path).read_bytes()), kind)

    def _find_in_directory(
        self, directory: str, kind: MailKind | None, is_in_maildir: bool
    ) -> Iterator[MessageLocation]:
        entries = {entry.name: entry for entry in os.scandir(directory)}
        if _is_maildir(directory):
            is_in_maildir = True
            entries.pop("tmp", None)
            for name in ("cur", "new"):
                yield from self._find_in_maildir(entries.pop(name).path, directory)
        elif entries.keys() >= {"Messages", "Attachments"} and ".mbox/" in str(Path(directory).absolute()):
            del entries["Attachments"]  # Apple Mail's decoded copies
        for name, entry in sorted(entries.items()):
            if _IGNORED_FILENAMES.match(name) and not (entry.is_dir() and _is_maildir(entry.path)):
                continue
            if entry.is_dir():
                if entry.is_symlink():
                    self.skipped_folders[entry.path] = "it is a symbolic link"
                elif not ((kind or is_in_maildir) and self._skip_folder(entry, kind)):
                    yield from self._find_in_directory(entry.path, kind, is_in_maildir)
            elif entry.is_file() and not is_in_maildir and not (kind and self._skip_folder(entry, kind)):
                locations = self._select_messages(_list_file(entry.path, directory), kind)
                yield from (location for location in locations if not self._skip_placeholder(location))

    def _find_in_maildir(self, message_directory: str, folder: str) -> Iterator[MessageLocation]:
        for entry in sorted(os.scandir(message_directory), key=lambda entry: entry.name):
            if entry.name.startswith(".") or not entry.is_file():
                continue
            if re.search(r"[:;!]2,[A-Z]*T[A-Za-z]*$", entry.name):
                self.skip_counts[_DELETED_REASON] += 1
            elif not self._skip_placeholder(location := MessageLocation(entry.path, folder=folder)):
                yield location

    def _skip_folder(self, entry: os.DirEntry[str], kind: MailKind | None) -> bool:
        """Record the directory or mbox `entry` if its role contradicts `kind`. Return whether it does."""
        name = _FOLDER_SUFFIX.sub("", entry.name)
        role = self._roles.get_role(name)
        if role not in _EXCLUDED_ROLES[kind] or (entry.is_file() and "." in name):  # such as junk.eml
            return False
        role_name = "Junk or Trash" if role is FolderRole.AMBIGUOUS else role.capitalize()
        self.skipped_folders[entry.path] = f"it is a {role_name} folder"
        return True

    def _skip_placeholder(self, location: MessageLocation) -> bool:
        """Count `location` if it is an mbsync placeholder, and return whether it is."""
        with suppress(OSError, InputError):  # reported when the caller reads the file
            if (
                not location.message_number
                and os.stat(location.path).st_size <= _MAX_PLACEHOLDER_BYTES  # noqa: PTH116
                and is_placeholder(location.read())
            ):
                self.skip_counts[PLACEHOLDER_REASON] += 1
                return True
        return False

    def _select_messages(self, entries: list[_Entry], kind: MailKind | None) -> Iterator[MessageLocation]:
        """Yield those `entries` of one file that are not deleted and whose Gmail labels agree with `kind`."""
        labels = {label for _, metadata in entries for label in metadata.gmail_labels}
        roles = {label: self._roles.get_role(label) for label in labels}
        junk_labels = {label for label in labels if roles[label] is FolderRole.JUNK}
        for location, metadata in entries:
            excluded_labels = [
                label for label in metadata.gmail_labels if roles[label] in _EXCLUDED_ROLES[kind]
            ]
            if metadata.is_deleted:
                self.skip_counts[_DELETED_REASON] += 1
            elif (
                kind == "spam"
                and junk_labels
                and metadata.gmail_labels
                and junk_labels.isdisjoint(metadata.gmail_labels)
            ):
                self.skip_counts["given as spam, but without Gmail's Spam label"] += 1
            elif kind in ("ham", "sent") and excluded_labels:
                self.skip_counts[f"given as {kind}, but with the Gmail label {excluded_labels[0]!r}"] += 1
            else:
                yield location


def _is_maildir(directory: str) -> bool:
    return Path(directory, "cur").is_dir() and Path(directory, "new").is_dir()


def _list_file(path: str, folder: str) -> list[_Entry]:
    """List the messages of the regular file `path`. `folder` applies unless the file has several."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each file is slow)
        prefix = file.read(PREFIX_BYTES)
        if requires_conversion(prefix):
            with suppress(InputError):  # it is reported when the file is read
                entries = _list_bytes(path, prefix + file.readall())
                if len(entries) != 1:
                    return entries
                return [(MessageLocation(path, folder=folder), entries[0][1])]
        spans = find_mbox_spans(prefix, iter(lambda: file.read(_BLOCK_BYTES), b""))
        return [
            (
                MessageLocation(path, number, start, end, folder=path)
                if len(spans) > 1
                else MessageLocation(path, folder=folder),
                parse_mbox_metadata(os.pread(file.fileno(), min(end - start, _METADATA_BYTES), start)),
            )
            for number, (start, end) in enumerate(spans, 1)
        ] or [(MessageLocation(path, folder=folder), MboxMetadata())]


def _list_bytes(path: str, data: bytes) -> list[_Entry]:
    messages = split_messages(decompress_message(data, path))
    return [
        (
            MessageLocation(path, number, content=raw, folder=path),
            parse_mbox_metadata(raw[:_METADATA_BYTES]) if MBOX_START.match(raw) else MboxMetadata(),
        )
        for number, raw in enumerate(messages, 1 if len(messages) > 1 else 0)
    ]


def read_index(index_path: Path) -> list[tuple[Label, MessageLocation]]:
    """Return the labels and locations in the TREC index file at `index_path`.

    A line is "spam" or "ham" and a path relative to that file. Raise InputError for a malformed line or a
    missing file.
    """
    with report_read_errors(index_path):
        lines = decode_text(index_path.read_bytes()).splitlines()
    labels: dict[str, Label] = {"spam": "spam", "ham": "ham"}
    entries = []
    for line_number, line in enumerate(lines, 1):
        words = line.strip().split(None, 1)
        if not words or words[0].startswith("#"):
            continue
        if len(words) < 2 or words[0].lower() not in labels:
            raise InputError(
                f"{index_path}, line {line_number}: expected 'spam PATH' or 'ham PATH', not {line[:60]!r}"
            )
        path = index_path.parent / words[1].strip('"').replace("\\", "/")
        if not path.is_file():
            raise InputError(f"{index_path}, line {line_number}: there is no file {str(path)!r}")
        entries.append((labels[words[0].lower()], MessageLocation(str(path), folder=str(index_path))))
    return entries
