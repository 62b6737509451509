"""The watcher's index: the action queue, with a message file as each location."""

from dataclasses import replace
from os import fsdecode, fsencode
from pathlib import Path
from typing import Any

from nbfilter.feedback.sqlite_queue import SQLiteActionQueue, wrap_to_signed
from nbfilter.feedback.state import MessageFlags, PendingAction, TrackedMessage
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver
from nbfilter.maildir.filenames import (
    OFFLINEIMAP_MARKER,
    has_size,
    parse_flags,
    parse_original_role,
    parse_unique_name,
)

INDEX_FILENAME = "maildirs.sqlite"


def replace_file(message: TrackedMessage, file: str) -> TrackedMessage:
    """Return `message` with `file` as its location, and with the attributes that the file name encodes."""
    return replace(message, **_parse_file_attributes(file))


class MessageIndex(SQLiteActionQueue):
    """The `ActionQueue` for maildirs, in `state_directory`."""

    def __init__(self, state_directory: Path, roles: FolderRoleResolver) -> None:
        super().__init__(state_directory / INDEX_FILENAME, roles)

    def queue_sent_history(self) -> None:
        """Queue RECORD_SENT, once, for the messages in Sent that a release without that action indexed."""
        if self.is_scan_complete(b"sent"):
            return
        for maildir_id, folder in self._execute("SELECT DISTINCT maildir, folder FROM records"):
            if self._get_role(maildir_id, fsdecode(folder)) is FolderRole.SENT:
                self._write(
                    "UPDATE records SET task = ?, due = min(mtime_ns / 1e9, arrived)"
                    " WHERE maildir = ? AND folder = ? AND task IS NULL AND gone IS NULL AND NOT junked",
                    *(PendingAction.RECORD_SENT, maildir_id, folder),
                )
        self.mark_scan_complete(b"sent")

    def get_maildir_ids(self) -> dict[str, int]:
        """Return the id of every known maildir, by path."""
        rows = self._execute("SELECT id, path FROM maildirs")
        return {fsdecode(path): maildir_id for maildir_id, path in rows}

    def add_maildir(self, path: Path) -> int:
        """Add the maildir at `path`, and return its id."""
        self._write("INSERT INTO maildirs (path) VALUES (?)", bytes(path))
        return int(self._execute("SELECT last_insert_rowid()")[0][0])

    def delete_maildir_if_empty(self, maildir_id: int) -> None:
        """Delete the path of a maildir that no longer exists, once all of its messages have been purged."""
        if not self._execute("SELECT 1 FROM records WHERE maildir = ? LIMIT 1", maildir_id):
            self._write("DELETE FROM maildirs WHERE id = ?", maildir_id)
            self._offlineimap_ids.discard(maildir_id)

    def add_file(
        self, maildir_id: int, folder: str, file: str, inode: int | None, action: PendingAction, now: float
    ) -> None:
        """Track a file that arrived at `now`. An `inode` of None means that it has already been removed."""
        if OFFLINEIMAP_MARKER in file:
            self._offlineimap_ids.add(maildir_id)
        self._write(
            "INSERT INTO records (maildir, folder, file, name, inode, arrived, gone, task, due)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(maildir_id, fsencode(folder), fsencode(file), fsencode(parse_unique_name(file))),
            *(wrap_to_signed(inode or 0), now, now if inode is None else None, int(action), now),
        )

    def list_files(self, maildir_id: int) -> list[tuple[int, str, str]]:
        """Return the id, folder and file of each message of a maildir that has not been removed."""
        rows = self._execute(
            "SELECT id, folder, file FROM records WHERE maildir = ? AND gone IS NULL", maildir_id
        )
        return [(message_id, fsdecode(folder), fsdecode(file)) for message_id, folder, file in rows]

    def get_files_by_folder(self, maildir_id: int) -> dict[str, set[str]]:
        """Return the files of `list_files` by folder, at a fraction of its cost."""
        query = (  # no file contains "//"
            "SELECT folder, CAST(group_concat(file, '//') AS BLOB) FROM records"
            " WHERE maildir = ? AND gone IS NULL GROUP BY folder"
        )
        rows = self._execute(query, maildir_id)
        return {fsdecode(folder): set(fsdecode(files).split("//")) for folder, files in rows}

    def find_by_name(self, maildir_id: int, unique_name: str) -> list[TrackedMessage]:
        """Return the messages of a maildir, including removed ones, whose file has `unique_name`."""
        return self._select_messages("maildir = ? AND name = ?", maildir_id, fsencode(unique_name))

    def _get_role(self, account_id: int, folder: str) -> FolderRole:
        return self._roles.get_role(folder, account_id in self._offlineimap_ids)

    def _initialize(self) -> None:
        query = "SELECT DISTINCT maildir FROM records WHERE instr(file, ?)"
        self._offlineimap_ids = {*row for row in self._execute(query, OFFLINEIMAP_MARKER.encode())}

    def _get_category(self, account_id: int, folder: str) -> str | None:
        return self._roles.get_category(folder, account_id in self._offlineimap_ids)

    def _get_name(self, location: str) -> str:
        return parse_unique_name(location)

    def _parse_location(self, location: str) -> dict[str, Any]:
        return _parse_file_attributes(location)

    def _get_copy_condition(self, message: TrackedMessage) -> tuple[str, bytes]:
        return "name = ?", fsencode(parse_unique_name(message.location))


def _parse_file_attributes(file: str) -> dict[str, Any]:
    unique_name, letters = parse_unique_name(file), parse_flags(file)
    flags = MessageFlags.SEEN if "S" in letters else MessageFlags.NONE
    return {
        "location": file,
        "flags": flags | MessageFlags.FLAGGED if "F" in letters else flags,
        "original_role": parse_original_role(unique_name),
        "may_be_appended": has_size(unique_name),
    }
