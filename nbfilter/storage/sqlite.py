"""The SQLite implementation of the `Database` protocol."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from nbfilter.errors import StateError
from nbfilter.storage.database import DAMAGE_HINT, LOCK_TIMEOUT_SECONDS, apply_migrations
from nbfilter.util.filesystem import lock_directory, open_private_file, replace_atomically

_ACCESS_HINT = "Check its owner, its permissions and the free space"


def has_wal_file(path: Path) -> bool:
    """Return whether the database at `path` has a write-ahead log: it is open, or was not closed cleanly."""
    return Path(f"{path.resolve()}-wal").exists()


def connect_read_only(path: Path, *, ignores_wal: bool = False) -> sqlite3.Connection:
    """Open the SQLite database at `path` for reading, with its write-ahead log unless `ignores_wal`."""
    # Without `immutable`, SQLite would create a log and leave it behind, or fail in a read-only directory.
    parameters = "mode=ro" if has_wal_file(path) and not ignores_wal else "immutable=1&mode=ro"
    return sqlite3.connect(f"{path.resolve().as_uri()}?{parameters}", timeout=LOCK_TIMEOUT_SECONDS, uri=True)


def create_database_if_missing(path: Path) -> None:
    """Create the database `path` atomically, so that an empty file is always damage.

    Raise StateError if `path` is an empty file, or cannot be created.
    """
    try:
        with suppress(FileNotFoundError):
            if path.stat().st_size:
                return
            raise StateError(f"cannot use {path}: the file is empty (0 bytes)", hint=DAMAGE_HINT)
        temporary_path = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        try:
            SQLite(temporary_path).close()
            with lock_directory(path.parent):
                if not path.exists(follow_symlinks=False):
                    with replace_atomically(path, temporary_path):
                        for suffix in ("-wal", "-shm"):  # of a database that was moved away
                            Path(f"{path}{suffix}").unlink(missing_ok=True)
        finally:
            with suppress(OSError):
                temporary_path.unlink()
    except OSError as error:
        raise StateError(f"cannot use {path}: {error.strerror}", hint=_ACCESS_HINT) from error


class SQLite:
    """A connection to the file `path`, which is created if absent. Every failure is a StateError.

    With `retries_open`, a failure to open the file is not raised here: each statement tries again.
    """

    def __init__(
        self, path: Path, timeout_seconds: float = LOCK_TIMEOUT_SECONDS, *, retries_open: bool = False
    ) -> None:
        self._path = path
        self._timeout_seconds = timeout_seconds
        self._connection: sqlite3.Connection | None = None
        self.column_types = {"serial": "INTEGER", "bytes": "BLOB"}
        try:
            self._connection = self._connect()
        except (OSError, sqlite3.Error) as error:
            if not retries_open:
                raise self._convert_error(error) from error

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():  # closing a descriptor would drop this process's locks on the file
            os.close(open_private_file(self._path))
        if not os.access(self._path, os.W_OK, effective_ids=True):
            # SQLite would open it read-only, and stay so after it has become writable.
            raise PermissionError(errno.EACCES, "the file is not writable")
        connection = sqlite3.connect(
            self._path, timeout=self._timeout_seconds, isolation_level=None, check_same_thread=False
        )
        try:
            if connection.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
                # SQLite does not wait when two processes make this switch at once.
                with lock_directory(self._path.parent):
                    connection.execute("PRAGMA journal_mode = WAL").fetchall()
            for setting in ("synchronous = FULL", "secure_delete = ON", f"journal_size_limit = {16 << 20}"):
                connection.execute(f"PRAGMA {setting}").fetchall()
        except BaseException:
            connection.close()
            raise
        return connection

    def __str__(self) -> str:
        return str(self._path)

    @staticmethod
    def check_integrity(path: Path, table: str) -> bool:
        """Return whether `path` is an undamaged database that has `table`."""
        try:
            with closing(SQLite(path)) as database:
                return database.has_table(table) and database.execute("PRAGMA quick_check") == [("ok",)]
        except StateError:
            return False

    def check_storage(self) -> None:
        """Raise StateError if any page of the file is damaged."""
        if (rows := self.execute("PRAGMA integrity_check(1)")) != [("ok",)]:
            raise StateError(f"{self} is damaged: {rows[0][0].splitlines()[-1]}", hint=DAMAGE_HINT)

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run `statement` with `values` for its ? placeholders, and return all rows."""
        try:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection.execute(statement, values).fetchall()
        except (OSError, sqlite3.Error) as error:
            raise self._convert_error(error) from error

    def apply_migrations(self, migrations: Sequence[Sequence[str]]) -> None:
        """Bring the schema to version `len(migrations)`, which is stored as `PRAGMA user_version`."""
        apply_migrations(
            self,
            migrations,
            lambda: self.execute("PRAGMA user_version")[0][0],
            lambda version: self.execute(f"PRAGMA user_version = {version}"),
        )

    def has_table(self, name: str) -> bool:
        """Return whether the table `name` exists."""
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block atomically, excluding other writers."""
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
            # Notifies readers, for which a stat is far cheaper than a query. They also poll periodically.
            with suppress(OSError):
                os.utime(self._path, ns=(now := time.time_ns(), now))
        finally:
            if self._connection and self._connection.in_transaction:
                self.execute("ROLLBACK")

    def purge_deleted_data(self) -> None:
        """Truncate the write-ahead log, which keeps old pages of rows that the file has overwritten."""
        if self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise StateError(
                f"another program is reading {self}, so its write-ahead log could not be truncated",
                hint="Try again",
            )

    def close(self) -> None:
        """Close the connection."""
        if self._connection:
            self._connection.close()

    def _convert_error(self, error: Exception) -> StateError:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            hint = DAMAGE_HINT
        elif code.startswith("SQLITE_BUSY"):
            hint = "Another program has locked it; try again"
        else:
            hint = _ACCESS_HINT
        return StateError(f"cannot use {self}: {getattr(error, 'strerror', None) or error}", hint=hint)


class ReadOnlySQLite(SQLite):
    """A connection that writes nothing, for a full or read-only disk. It may miss recent changes."""

    def _connect(self) -> sqlite3.Connection:
        try:
            with closing(connect_read_only(self._path)) as probe:
                probe.execute("PRAGMA schema_version").fetchall()
        except sqlite3.OperationalError:  # no space for the index of the write-ahead log
            return connect_read_only(self._path, ignores_wal=True)
        return connect_read_only(self._path)
