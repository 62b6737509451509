"""A read-only view of the held messages in the watcher's index, for commands that run beside the daemon."""

import sqlite3
from contextlib import closing
from os import fsdecode
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import StateError
from nbfilter.feedback.bursts import HELD_ACTIONS, get_release_time
from nbfilter.storage.sqlite import connect_read_only
from nbfilter.watcher.index import INDEX_FILENAME

_MIN_SCHEMA_VERSION = 3  # earlier versions hold no messages
_QUERY = """SELECT path, folder, file, suspect_move_at FROM records JOIN maildirs ON maildir = maildirs.id
    WHERE task IN (?, ?) AND gone IS NULL ORDER BY records.id"""


class HeldMessage(NamedTuple):
    """A message that is trained as spam at `trains_at` (seconds since the epoch) if it is still in Junk."""

    maildir: Path
    path: Path
    trains_at: float

    def to_json(self) -> dict[str, object]:
        """Return an entry of the `held` list of `status --json`."""
        return {"path": str(self.path), "trains_at": self.trains_at}


def list_held_messages(state_directory: Path) -> list[HeldMessage]:
    """Return the held messages in order of arrival. Raise StateError if the index is unreadable."""
    index_path = state_directory / INDEX_FILENAME
    if not index_path.exists():
        return []
    try:
        with closing(connect_read_only(index_path)) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] < _MIN_SCHEMA_VERSION:
                return []
            rows = database.execute(_QUERY, HELD_ACTIONS).fetchall()
    except sqlite3.Error as error:
        raise StateError(f"cannot read {index_path}: {error}") from error
    return [
        HeldMessage(Path(fsdecode(names[0])), Path(*map(fsdecode, names)), get_release_time(moved_at))
        for *names, moved_at in rows
    ]
