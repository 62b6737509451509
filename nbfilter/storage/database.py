"""The interface of a database backend, and schema migration."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from nbfilter.errors import StateError

LOCK_TIMEOUT_SECONDS = 15.0
DAMAGE_HINT = "Stop the daemon and move it away, then restore a backup or train again"


class Database(Protocol):
    """A database connection for one thread at a time. Every failure is a StateError."""

    column_types: dict[str, str]  # the SQL types for "serial" and "bytes"

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run `statement` with `values` for its ? placeholders, and return all rows."""

    def has_table(self, name: str) -> bool:
        """Return whether the table `name` exists."""

    def transaction(self) -> AbstractContextManager[None]:
        """Run the block atomically, excluding other writers."""

    def check_storage(self) -> None:
        """Raise StateError if the database is damaged, or cannot store every value."""

    def purge_deleted_data(self) -> None:
        """Erase deleted rows from storage, as far as the database allows."""

    def close(self) -> None:
        """Close the connection."""


def apply_migrations(
    database: Database,
    migrations: Sequence[Sequence[str]],
    read_version: Callable[[], int],
    write_version: Callable[[int], object],
) -> None:
    """Bring the schema of `database` to version `len(migrations)`, in one transaction.

    Entry n of `migrations` holds the statements that lead from version n to n + 1. Their `{type}` fields are
    replaced from `database.column_types`. Raise StateError if the schema is newer than the last entry.
    """
    if read_version() == len(migrations):
        return
    with database.transaction():
        version = read_version()  # another process may have migrated it first
        if version > len(migrations):
            raise StateError(
                f"{database} was written by a newer nbfilter (format {version}; this one reads up to"
                f" {len(migrations)})",
                hint="Upgrade nbfilter",
            )
        for statement in [*statements for statements in migrations[version:]]:
            database.execute(statement.format_map(database.column_types))
        write_version(len(migrations))
