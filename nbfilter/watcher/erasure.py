"""Erases a user's paths and hashes from the watcher's index."""

from contextlib import closing
from os import fsdecode
from os.path import lexists
from pathlib import Path

from nbfilter.maildir.path_template import PathTemplate
from nbfilter.storage.sqlite import SQLite
from nbfilter.watcher.index import INDEX_FILENAME


def erase_user_maildirs(state_directory: Path, user: str) -> list[Path]:
    """Erase the indexed maildirs of `user` that no longer exist, and return those that still do.

    The watcher would take the mail of an existing one for new. May raise StateError.
    """
    index_path = (state_directory / INDEX_FILENAME).resolve()
    if not index_path.exists():
        return []
    with closing(SQLite(index_path)) as database:
        if not database.has_table("maildirs"):
            return []
        # The scan keys include each path template that the watcher has been started with.
        keys = [fsdecode(key) for (key,) in database.execute("SELECT pattern FROM started")]
        templates = [PathTemplate(Path(key)) for key in keys if key.startswith("/")]
        existing_paths = []
        with database.transaction():
            for maildir_id, encoded_path in database.execute("SELECT id, path FROM maildirs"):
                path = Path(fsdecode(encoded_path))
                if all(template.parse_user(path) != user for template in templates):
                    continue
                if lexists(path):
                    existing_paths.append(path)
                else:
                    database.execute("DELETE FROM records WHERE maildir = ?", (maildir_id,))
                    database.execute("DELETE FROM maildirs WHERE id = ?", (maildir_id,))
        # Also if nothing was deleted: free pages keep what the watcher itself has purged.
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute("VACUUM")
        database.purge_deleted_data()
    return existing_paths
