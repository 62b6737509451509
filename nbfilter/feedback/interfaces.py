"""The protocols that a front end implements for the feedback processor."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from nbfilter.errors import NBFilterError
from nbfilter.feedback.state import Observation, PendingAction, StorageId, TrackedMessage
from nbfilter.mail.folder_roles import FolderRole


class QueueError(NBFilterError):
    """The `ActionQueue` is unavailable. It is never attributed to a message; the front end recovers."""


class SourceError(NBFilterError):
    """The whole `MessageSource` is unavailable. Like QueueError, it is left to the front end."""


@dataclass(frozen=True, slots=True)
class StoredMessage:
    """The content of a message, with the identifier and the timestamp that its storage gives it."""

    raw: bytes
    storage_id: StorageId
    stored_at: float
    verdict: str | None = None  # nbfilter's earlier verdict, if the storage keeps it outside `raw`


class MessageSource(Protocol):
    """Read access to the messages of some accounts."""

    def read_message(self, message: TrackedMessage) -> StoredMessage:
        """Read `message`. Raise FileNotFoundError if it has moved, and InputError if it is never readable."""

    def read_keywords(self, message: TrackedMessage) -> Collection[str]:
        """Return the IMAP keywords of `message`."""

    def get_user(self, message: TrackedMessage) -> str | None:
        """Return the user whom `message` trains, or None for the global layer."""

    def is_synchronized(self, message: TrackedMessage) -> bool:
        """Return whether `message` is a local replica of a message on a server."""

    def is_same_copy(self, earlier: TrackedMessage, arrival: TrackedMessage) -> bool:
        """Return whether the storage proves that `arrival` is `earlier`, moved or copied. Does no I/O."""

    def format_location(self, message: TrackedMessage) -> str:
        """Return the location of `message` for the log."""


class ActionQueue(Protocol):
    """Durable storage of tracked messages and their pending actions. Any method may raise QueueError."""

    def get_message(self, message_id: int) -> TrackedMessage | None:
        """Return the message whose `id` is `message_id`, unless it was purged."""

    def save_message(self, message: TrackedMessage) -> None:
        """Replace the stored message that has the same `id`."""

    def list_due(
        self, action: PendingAction, now: float, max_count: int, newest_first: bool = False
    ) -> list[TrackedMessage]:
        """Return messages, not removed, whose `action` is due at `now`, ordered by `due_at`."""

    def group_due_by_folder(self, action: PendingAction, now: float) -> list[list[int]]:
        """Return the ids of all messages that `list_due` selects, as one list for each account and folder."""

    def list_suspect_moves(self, account_id: int, since: float, max_count: int) -> list[TrackedMessage]:
        """Return an account's messages, not removed, with `suspect_move_at` from `since` on, latest first."""

    def list_history(self) -> list[tuple[int, FolderRole]]:
        """Return the id and role of each message that awaits IDENTIFY_HISTORY, oldest first."""

    def find_candidates(self, message: TrackedMessage, observation: Observation) -> list[TrackedMessage]:
        """Return earlier messages of the account that may be the same copy, delivery or Message-ID."""

    def get_new_mail_cutoff(self, arrived_at: float) -> float:
        """Return the earliest receipt time at which a message that appeared at `arrived_at` is new mail."""
