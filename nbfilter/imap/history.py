"""Selects the existing messages that are downloaded for training, within fixed limits."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

from nbfilter.feedback.state import MessageFlags
from nbfilter.imap.folders import Folder
from nbfilter.mail.folder_roles import FolderRole

MAX_HISTORY_BYTES = 64 << 20
MAX_HISTORY_MESSAGES = 5000
_MAX_MESSAGE_BYTES = 2 << 20
_ALWAYS_TRAINED_ROLES = (FolderRole.JUNK, FolderRole.SENT, FolderRole.CATEGORY)
_UNTRAINED_ROLES = (FolderRole.TRASH, FolderRole.AMBIGUOUS)


class ListedMessage(NamedTuple):
    """A message that a scan has found. `stored_at` is its INTERNALDATE, in seconds since the epoch."""

    folder: Folder
    uid: int
    flags: MessageFlags
    size: int
    stored_at: int


def can_train(message: ListedMessage) -> bool:
    """Return whether downloading the history `message` could give a training example at a moderate cost."""
    role = message.folder.role
    has_label = role in _ALWAYS_TRAINED_ROLES or (bool(message.flags) and role not in _UNTRAINED_ROLES)
    return has_label and message.size <= _MAX_MESSAGE_BYTES


def select_recent(messages: Iterable[ListedMessage]) -> set[ListedMessage]:
    """Return the newest of `messages` that fit the limits, taking one from each folder role in turn."""
    groups: dict[FolderRole, list[ListedMessage]] = {}
    for message in sorted(messages, key=lambda message: (message.stored_at, message.uid), reverse=True):
        groups.setdefault(message.folder.role, []).append(message)
    selected: set[ListedMessage] = set()
    total_bytes = 0
    for message in filter(None, (*row for row in zip_longest(*groups.values()))):
        if len(selected) == MAX_HISTORY_MESSAGES:
            break
        if total_bytes + message.size <= MAX_HISTORY_BYTES:
            total_bytes += message.size
            selected.add(message)
    return selected
