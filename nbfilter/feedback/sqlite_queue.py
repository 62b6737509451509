"""The SQLite database of tracked messages and their pending actions, for any kind of mailbox.

Actions are queued here so that they survive a crash. It holds locations and hashes, but no message text.
"""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import fsdecode, fsencode
from pathlib import Path
from typing import Any

from nbfilter.errors import StateError
from nbfilter.feedback.interfaces import QueueError
from nbfilter.feedback.policy import MAX_NEW_MAIL_AGE_SECONDS, is_category_history
from nbfilter.feedback.state import (
    MessageFingerprint,
    Observation,
    PendingAction,
    ReversibleMove,
    StoredLabel,
    TrackedMessage,
)
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver
from nbfilter.storage.sqlite import SQLite

_LOCK_TIMEOUT_SECONDS = 0.5
_MAX_CANDIDATES = 8
_ACTIVITY_RESOLUTION_SECONDS = 3600
# The columns have their maildir names: `maildir` is the account, `file` the location, and `inode` and
# `mtime_ns` the storage id.
MIGRATIONS = (
    (
        # One-time scans that are complete: of a configured path, of Sent, or for a list of categories.
        # One more row identifies the training log that they were made for.
        "CREATE TABLE started (pattern BLOB PRIMARY KEY)",
        # Names are blobs because a file name need not be valid UTF-8.
        "CREATE TABLE maildirs (id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE)",
        """CREATE TABLE records (
    id INTEGER PRIMARY KEY, maildir INTEGER NOT NULL, folder BLOB NOT NULL, file BLOB NOT NULL,
    name BLOB NOT NULL, inode INTEGER NOT NULL, arrived REAL NOT NULL, gone REAL, task INTEGER,
    due REAL NOT NULL, mtime_ns INTEGER NOT NULL DEFAULT 0, key BLOB, delivery BLOB, nonce TEXT,
    copy_of INTEGER, inferred_ham REAL, junked INTEGER NOT NULL DEFAULT 0, message_id BLOB, trace BLOB
)""",
        "CREATE INDEX by_name ON records (maildir, name)",
        "CREATE INDEX by_delivery ON records (maildir, delivery, nonce) WHERE delivery IS NOT NULL",
        "CREATE INDEX by_message_id ON records (maildir, message_id) WHERE message_id IS NOT NULL",
        "CREATE INDEX by_task ON records (task, due) WHERE task IS NOT NULL AND gone IS NULL",
        "CREATE INDEX by_source ON records (copy_of) WHERE copy_of IS NOT NULL",
        "CREATE INDEX by_departure ON records (gone) WHERE gone IS NOT NULL",
    ),
    (
        # Times at which the watcher was running. For version 1, the last arrival is the best estimate.
        "CREATE TABLE activity (timestamp INTEGER PRIMARY KEY)",
        "INSERT INTO activity SELECT CAST(arrived AS INTEGER) FROM records ORDER BY arrived DESC LIMIT 1",
    ),
    (
        # Reversible moves and bursts. A label is stored with its source, as in "ham inferred".
        "ALTER TABLE records ADD COLUMN folder_before_junk BLOB",
        "ALTER TABLE records ADD COLUMN moved_from BLOB",
        "ALTER TABLE records ADD COLUMN moved_at REAL",
        "ALTER TABLE records ADD COLUMN label_before TEXT",
        "ALTER TABLE records ADD COLUMN label_after TEXT",
        "ALTER TABLE records ADD COLUMN restored_label TEXT",
        "ALTER TABLE records ADD COLUMN suspect_move_at REAL",
        "CREATE INDEX by_suspect_move ON records (maildir, suspect_move_at)"
        " WHERE suspect_move_at IS NOT NULL AND gone IS NULL",
    ),
)
_SELECT_COLUMNS = (
    "id, maildir, folder, file, inode, mtime_ns, arrived, gone, task, due, key, delivery, nonce, message_id,"
    " trace, copy_of, inferred_ham, junked, folder_before_junk, moved_from, moved_at, label_before,"
    " label_after, restored_label, suspect_move_at"
)
_COLUMN_NAMES = _SELECT_COLUMNS.split(", ")


def delete_if_corrupt(path: Path, error: QueueError) -> bool:
    """Delete the index at `path` if `error` reports corruption, and return whether it was deleted."""
    error_code = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF
    if error_code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return False
    try:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
    except OSError:
        return False
    return True


class SQLiteActionQueue(ABC):
    """The `ActionQueue` in the file `path`. Changes become durable at `commit`.

    `migrations` include MIGRATIONS. Database failures raise QueueError. Opening an index of a newer release
    raises StateError.
    """

    def __init__(
        self, path: Path, roles: FolderRoleResolver, migrations: Sequence[Sequence[str]] = MIGRATIONS
    ) -> None:
        self._roles = roles
        self._is_in_transaction = False
        with _translate_errors(), ExitStack() as cleanup:
            self._database = SQLite(path.resolve(), _LOCK_TIMEOUT_SECONDS)
            cleanup.callback(self.close)
            # A scan repeats what a power failure rolls back, and there is no message text to erase.
            self._execute("PRAGMA synchronous = NORMAL")
            self._execute("PRAGMA secure_delete = FAST")
            self._database.apply_migrations(migrations)
            self._initialize()
            cleanup.pop_all()

    @abstractmethod
    def _initialize(self) -> None:
        """Load what the subclass keeps in memory from the open database."""

    @abstractmethod
    def _get_role(self, account_id: int, folder: str) -> FolderRole:
        """Return the role of `folder`."""

    @abstractmethod
    def _get_category(self, account_id: int, folder: str) -> str | None:
        """Return the category of `folder`, whose role is CATEGORY."""

    @abstractmethod
    def _get_name(self, location: str) -> str:
        """Return the constant part of `location`. Names sort in order of delivery."""

    @abstractmethod
    def _parse_location(self, location: str) -> dict[str, Any]:
        """Return `location` and the attributes that it encodes, as arguments of `TrackedMessage`."""

    @abstractmethod
    def _get_copy_condition(self, message: TrackedMessage) -> tuple[str, *tuple[object, ...]]:
        """Return an SQL condition, and its values, for the records that may be the same stored copy."""

    def commit(self) -> None:
        """Make the changes durable."""
        if self._is_in_transaction:
            self._execute("COMMIT")
            self._is_in_transaction = False

    def close(self) -> None:
        """Close the database, and discard uncommitted changes."""
        self._database.close()

    def is_scan_complete(self, scan_key: bytes) -> bool:
        """Return whether `mark_scan_complete` has been called with `scan_key`."""
        return bool(self._execute("SELECT 1 FROM started WHERE pattern = ?", scan_key))

    def mark_scan_complete(self, scan_key: bytes) -> None:
        """Record that the one-time scan identified by `scan_key` is complete."""
        self._write("INSERT OR IGNORE INTO started VALUES (?)", scan_key)

    def bind_to_training_log(self, fingerprint: bytes) -> bool:
        """Store the `fingerprint` of the training log. If it replaces another, reset and return True.

        The next scan is then a first one, so the new log is trained on the existing mail.
        """
        if self.is_scan_complete(key := b"log " + fingerprint):
            return False
        query = "SELECT 1 FROM started WHERE substr(pattern, 1, 4) = ?"
        if is_replaced := bool(self._execute(query, b"log ")):
            self._write("DELETE FROM records")
            self._write("DELETE FROM started")
        self.mark_scan_complete(key)
        return is_replaced

    def record_activity(self, now: float) -> None:
        """Store that the front end is running at `now`, and delete the timestamps that no cutoff needs."""
        self._write(
            "INSERT OR IGNORE INTO activity VALUES (?)", int(now - now % _ACTIVITY_RESOLUTION_SECONDS)
        )
        self._write("DELETE FROM activity WHERE timestamp < ?", self.get_new_mail_cutoff(now))

    def get_new_mail_cutoff(self, arrived_at: float) -> float:
        """Return the earliest receipt time at which a message that appeared at `arrived_at` is new mail.

        That is MAX_NEW_MAIL_AGE_SECONDS earlier or, if the daemon was down then, the start of the downtime.
        Mail from a downtime therefore stays new across restarts, until a sync tool has fetched it.
        """
        query = "SELECT coalesce(max(timestamp), ?) FROM activity WHERE timestamp <= ?"
        limit = arrived_at - MAX_NEW_MAIL_AGE_SECONDS
        return float(self._execute(query, limit, limit)[0][0])

    def queue_category_history(self) -> None:
        """Queue INFER_CATEGORY for the existing messages, once for each list of configured categories."""
        scan_key = fsencode("\n".join(["categories", *sorted(self._roles.categories.values())]))
        if not self._roles.categories or self.is_scan_complete(scan_key):
            return
        query = "SELECT DISTINCT maildir, folder, inferred_ham IS NOT NULL FROM records"
        for account_id, folder, is_inferred_ham in self._execute(query):
            if is_category_history(self._get_role(account_id, fsdecode(folder)), is_inferred_ham):
                self._write(  # random due times interleave the classes
                    "UPDATE records SET task = ?, due = random() % 1000 WHERE maildir = ? AND folder = ? AND"
                    " (inferred_ham IS NOT NULL) = ? AND task IS NULL AND gone IS NULL AND key IS NOT NULL",
                    *(PendingAction.INFER_CATEGORY, account_id, folder, is_inferred_ham),
                )
        self.mark_scan_complete(scan_key)

    def save_message(self, message: TrackedMessage) -> None:
        """Replace the stored message that has the same `id`, except for its arrival and removal times."""
        fingerprint, (inode, mtime_ns) = message.fingerprint, message.storage_id
        move, origin = message.last_move, message.folder_before_junk
        row = {
            "folder": fsencode(message.folder),
            "file": fsencode(message.location),
            "name": fsencode(self._get_name(message.location)),
            "inode": wrap_to_signed(inode),
            "mtime_ns": wrap_to_signed(mtime_ns),
            "task": message.pending_action,
            "due": message.due_at,
            "key": fingerprint.content_hash,
            "delivery": fingerprint.delivery_hash,
            "nonce": fingerprint.nonce,
            "message_id": fingerprint.message_id_hash,
            "trace": fingerprint.trace_hash,
            "copy_of": message.copy_source_id,
            "inferred_ham": message.inferred_ham_at,
            "junked": message.was_in_junk,
            "folder_before_junk": None if origin is None else fsencode(origin),
            "moved_from": move and fsencode(move.source_folder),
            "moved_at": move and move.moved_at,
            "label_before": move and _format_label(move.label_before),
            "label_after": move and _format_label(move.label_after),
            "restored_label": _format_label(message.restored_label),
            "suspect_move_at": message.suspect_move_at,
        }
        self._write(f"UPDATE records SET {' = ?, '.join(row)} = ? WHERE id = ?", *row.values(), message.id)

    def mark_removed(self, message_id: int, now: float) -> None:
        """Record the removal of a message, and queue its copies to be identified again as moves."""
        self._write("UPDATE records SET gone = ? WHERE id = ?", now, message_id)
        self._write(
            "UPDATE records SET task = ?, due = 0 WHERE copy_of = ?", PendingAction.IDENTIFY_MOVE, message_id
        )

    def purge_removed(self, removed_before: float) -> None:
        """Delete the messages that were removed before `removed_before`."""
        self._write("DELETE FROM records WHERE gone < ?", removed_before)

    def get_message(self, message_id: int) -> TrackedMessage | None:
        """Return the message whose `id` is `message_id`, unless it was purged."""
        return next(iter(self._select_messages("id = ?", message_id)), None)

    def find_candidates(self, message: TrackedMessage, observation: Observation) -> list[TrackedMessage]:
        """Return earlier messages of the account that may be the same copy, delivery or Message-ID."""

        def select_earlier(condition: str, *values: object) -> list[TrackedMessage]:
            clause = f"maildir = ? AND id < ? AND {condition}"
            return self._select_messages(clause, message.account_id, message.id, *values)

        fingerprint, latest = observation.fingerprint, f"ORDER BY id DESC LIMIT {_MAX_CANDIDATES}"
        candidates = select_earlier(*self._get_copy_condition(message))
        candidates += select_earlier(f"message_id = ? {latest}", fingerprint.message_id_hash)
        if observation.is_synchronized and fingerprint.nonce is None:
            return candidates + select_earlier(f"delivery = ? {latest}", fingerprint.delivery_hash)
        same_tag = f"delivery = ? AND nonce IS ? {latest}"
        return candidates + select_earlier(same_tag, fingerprint.delivery_hash, fingerprint.nonce)

    def list_due(
        self, action: PendingAction, now: float, max_count: int, newest_first: bool = False
    ) -> list[TrackedMessage]:
        """Return messages, not removed, whose `action` is due at `now`, ordered by `due_at`."""
        clause = (
            f"task = ? AND gone IS NULL AND due <= ? ORDER BY due {'DESC' if newest_first else 'ASC'} LIMIT ?"
        )
        return self._select_messages(clause, action, now, max_count)

    def group_due_by_folder(self, action: PendingAction, now: float) -> list[list[int]]:
        """Return the ids of all messages that `list_due` selects, as one list for each account and folder."""
        query = "SELECT maildir, folder, id FROM records WHERE task = ? AND gone IS NULL AND due <= ?"
        groups: dict[tuple[int, bytes], list[int]] = {}
        for account_id, folder, message_id in self._execute(query, action, now):
            groups.setdefault((account_id, folder), []).append(message_id)
        return list(groups.values())

    def list_suspect_moves(self, account_id: int, since: float, max_count: int) -> list[TrackedMessage]:
        """Return an account's messages, not removed, with `suspect_move_at` from `since` on, latest first."""
        clause = "maildir = ? AND suspect_move_at >= ? AND gone IS NULL ORDER BY suspect_move_at DESC LIMIT ?"
        return self._select_messages(clause, account_id, since, max_count)

    def list_history(self) -> list[tuple[int, FolderRole]]:
        """Return the id and role of each message that awaits IDENTIFY_HISTORY, oldest first."""
        query = "SELECT id, maildir, folder FROM records WHERE task = ? AND gone IS NULL ORDER BY name"
        rows = self._execute(query, PendingAction.IDENTIFY_HISTORY)
        return [
            (message_id, self._get_role(account_id, fsdecode(folder)))
            for message_id, account_id, folder in rows
        ]

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(statement, values)
        except StateError:
            with _translate_errors():  # entered only on failure, since this is the hot path
                raise

    def _write(self, statement: str, *values: object) -> None:
        if not self._is_in_transaction:
            self._execute("BEGIN IMMEDIATE")
            self._is_in_transaction = True
        self._execute(statement, *values)

    def _select_messages(self, clause: str, *values: object) -> list[TrackedMessage]:
        rows = self._execute(f"SELECT {_SELECT_COLUMNS} FROM records WHERE {clause}", *values)
        return [self._build_message(dict(zip(_COLUMN_NAMES, row, strict=True))) for row in rows]

    def _build_message(self, row: dict[str, Any]) -> TrackedMessage:
        folder = fsdecode(row["folder"])
        role = self._get_role(row["maildir"], folder)
        return TrackedMessage(
            id=row["id"],
            account_id=row["maildir"],
            folder=folder,
            role=role,
            category=self._get_category(row["maildir"], folder) if role is FolderRole.CATEGORY else None,
            storage_id=(row["inode"] % 2**64, row["mtime_ns"]),
            arrived_at=row["arrived"],
            removed_at=row["gone"],
            pending_action=row["task"] and PendingAction(row["task"]),
            due_at=row["due"],
            fingerprint=MessageFingerprint(
                content_hash=row["key"],
                delivery_hash=row["delivery"],
                nonce=row["nonce"],
                message_id_hash=row["message_id"],
                trace_hash=row["trace"],
            ),
            copy_source_id=row["copy_of"],
            inferred_ham_at=row["inferred_ham"],
            was_in_junk=bool(row["junked"]),
            folder_before_junk=None
            if row["folder_before_junk"] is None
            else fsdecode(row["folder_before_junk"]),
            last_move=None if row["moved_from"] is None else self._build_move(row),
            restored_label=_parse_label(row["restored_label"]),
            suspect_move_at=row["suspect_move_at"],
            **self._parse_location(fsdecode(row["file"])),
        )

    def _build_move(self, row: dict[str, Any]) -> ReversibleMove:
        source_folder = fsdecode(row["moved_from"])
        return ReversibleMove(
            source_folder=source_folder,
            source_role=self._get_role(row["maildir"], source_folder),
            moved_at=row["moved_at"],
            label_before=_parse_label(row["label_before"]),
            label_after=_parse_label(row["label_after"]),
        )


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert a failure of the database to QueueError, to distinguish it from one of the training log."""
    try:
        yield
    except StateError as error:
        if error.__cause__ is None:  # a newer format, which no retry resolves
            raise
        raise QueueError(error.message) from error.__cause__


def _format_label(label: StoredLabel | None) -> str | None:
    return " ".join(label) if label else None


def _parse_label(text: str | None) -> StoredLabel | None:
    return StoredLabel._make(text.split()) if text else None


def wrap_to_signed(value: int) -> int:
    """Wrap `value` to SQLite's signed 64 bits. Some file systems use all 64 for inodes."""
    return (value + 2**63) % 2**64 - 2**63
