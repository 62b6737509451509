"""The index of one account: the action queue, with a UID as each location, and the status of each folder.

A storage id is a message's size and INTERNALDATE. MOVE and COPY preserve both, so they identify a moved
message that was never downloaded.
"""

import json
from dataclasses import replace
from os import fsencode
from pathlib import Path
from typing import Any

import msgspec

from nbfilter.feedback.bursts import HELD_ACTIONS
from nbfilter.feedback.sqlite_queue import MIGRATIONS, SQLiteActionQueue
from nbfilter.feedback.state import MessageFlags, Observation, PendingAction, StorageId, TrackedMessage
from nbfilter.imap.connection import FolderStatus
from nbfilter.imap.folders import Folder
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver

_ACCOUNT_ID = 1
_SAME_STORAGE_ID = "inode = ? AND mtime_ns = ? ORDER BY id DESC LIMIT 8"
_MIGRATIONS = (
    *MIGRATIONS[:3],
    (
        "CREATE TABLE folders (name TEXT PRIMARY KEY, role TEXT NOT NULL, category TEXT, status TEXT)",
        "CREATE INDEX by_storage_id ON records (maildir, inode, mtime_ns)",
    ),
    *MIGRATIONS[3:],
)


class Location(msgspec.Struct, frozen=True, array_like=True):
    """The UID of a message, with its flags and what nbfilter has done with it. It is stored as JSON."""

    uid: int
    flags: MessageFlags = MessageFlags.NONE
    verdict: str | None = None
    is_filed_in_category: bool = False  # by nbfilter
    target: str | None = None  # the folder that nbfilter is moving it to
    min_target_uid: int = 0  # the UIDNEXT of `target` before the first attempt

    @staticmethod
    def parse(text: str) -> Location:
        """Return the location that `str` converted to `text`."""
        return _DECODER.decode(text)

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


_DECODER = msgspec.json.Decoder(Location)


def update_location(message: TrackedMessage, **changes: Any) -> TrackedMessage:
    """Return `message` with `changes` to the fields of its location."""
    location = msgspec.structs.replace(Location.parse(message.location), **changes)
    return replace(message, location=str(location), flags=location.flags)


def is_filed_as(earlier: TrackedMessage, arrival: TrackedMessage) -> bool:
    """Return whether nbfilter was moving `earlier` to the folder of `arrival`."""
    is_filing = earlier.pending_action is PendingAction.FILE
    return is_filing and Location.parse(earlier.location).target == arrival.folder


class AccountIndex(SQLiteActionQueue):
    """The `ActionQueue` of one IMAP account, in the file `path`."""

    def __init__(self, path: Path, roles: FolderRoleResolver) -> None:
        super().__init__(path, roles, _MIGRATIONS)

    def commit_durably(self) -> None:
        """Commit, and flush to disk, so that the changes also survive a power failure."""
        self.commit()
        self._execute("PRAGMA wal_checkpoint(FULL)")

    def save_folder(self, folder: Folder) -> None:
        """Store the role and the category of `folder`."""
        if self._folder_roles.get(folder.name) != (folder.role, folder.category):
            self._folder_roles[folder.name] = folder.role, folder.category
            self._write(
                "INSERT INTO folders (name, role, category) VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET role = excluded.role, category = excluded.category",
                *(folder.name, folder.role.value, folder.category),
            )

    def save_folder_status(self, name: str, status: FolderStatus) -> None:
        """Store that the records of the folder `name` reflect `status`."""
        if self.folder_statuses.get(name) != status:
            self.folder_statuses[name] = status
            self._write("UPDATE folders SET status = ? WHERE name = ?", json.dumps(status), name)

    def add_message(
        self, folder: str, location: Location, storage_id: StorageId, action: PendingAction | None, now: float
    ) -> int:
        """Track a message that arrived at `now`, and return its id."""
        self._write(
            "INSERT INTO records (maildir, folder, file, name, inode, mtime_ns, arrived, task, due)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(_ACCOUNT_ID, fsencode(folder), fsencode(str(location)), b"%010d" % location.uid, *storage_id),
            *(now, action, now),
        )
        return int(self._execute("SELECT last_insert_rowid()")[0][0])

    def list_locations(self, folder: str) -> list[tuple[int, Location]]:
        """Return the id and the location of each message in `folder` that has not been removed."""
        query = "SELECT id, file FROM records WHERE folder = ? AND gone IS NULL"
        return [(row[0], _DECODER.decode(row[1])) for row in self._execute(query, fsencode(folder))]

    def find_locations(self, storage_id: StorageId) -> list[Location]:
        """Return the locations of the latest messages with `storage_id`, including removed ones."""
        query = f"SELECT file FROM records WHERE maildir = ? AND {_SAME_STORAGE_ID}"
        return [_DECODER.decode(row[0]) for row in self._execute(query, _ACCOUNT_ID, *storage_id)]

    def list_next_history(self, message: TrackedMessage, max_count: int) -> list[TrackedMessage]:
        """Return the messages that follow `message` in its folder and await IDENTIFY_HISTORY."""
        clause = "task = ? AND gone IS NULL AND folder = ? AND id > ? ORDER BY id LIMIT ?"
        values = PendingAction.IDENTIFY_HISTORY, fsencode(message.folder), message.id, max_count
        return self._select_messages(clause, *values)

    def get_next_due_time(self, since: float) -> float | None:
        """Return the earliest time from `since` on at which an action is due, if there is one."""
        query = "SELECT min(due) FROM records WHERE task IS NOT NULL AND gone IS NULL AND due >= ?"
        due_at = self._execute(query, since)[0][0]
        return None if due_at is None else float(due_at)

    def count_held_messages(self) -> int:
        """Return the number of messages whose training is held because of a burst."""
        query = "SELECT count(*) FROM records WHERE task IN (?, ?) AND gone IS NULL"
        return int(self._execute(query, *HELD_ACTIONS)[0][0])

    def find_candidates(self, message: TrackedMessage, observation: Observation) -> list[TrackedMessage]:
        """Return the possible sources of `message`: only the filed message, if this is nbfilter's move.

        Another copy, such as one under a second Gmail label, would make that move look like the user's.
        """
        candidates = super().find_candidates(message, observation)
        departed_ids = [
            other.id for other in candidates if other.folder == message.folder and other.removed_at
        ]
        last_departed_id = max(departed_ids, default=0)  # an earlier filing is complete
        filed = [other for other in candidates if other.id > last_departed_id and is_filed_as(other, message)]
        return filed or candidates

    def _initialize(self) -> None:
        rows = self._execute("SELECT name, role, category, status FROM folders")
        self._folder_roles = {name: (FolderRole(role), category) for name, role, category, _ in rows}
        self.folder_statuses = {
            name: FolderStatus(*json.loads(status)) for name, *_, status in rows if status
        }

    def _get_role(self, account_id: int, folder: str) -> FolderRole:
        return self._folder_roles[folder][0]

    def _get_category(self, account_id: int, folder: str) -> str | None:
        category: str | None = self._folder_roles[folder][1]
        return category

    def _get_name(self, location: str) -> str:
        return f"{Location.parse(location).uid:010}"

    def _parse_location(self, location: str) -> dict[str, Any]:
        parsed = Location.parse(location)
        return {
            "location": location,
            "flags": parsed.flags,
            "original_role": FolderRole.CATEGORY if parsed.is_filed_in_category else None,
            "may_be_appended": True,
        }

    def _get_copy_condition(self, message: TrackedMessage) -> tuple[str, int, int]:
        return _SAME_STORAGE_ID, *message.storage_id
