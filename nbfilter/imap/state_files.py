"""The files of each account in the state directory: its index, and its status for other commands."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nbfilter.classifier.example import normalize_username
from nbfilter.config.imap_url import ImapUrl
from nbfilter.errors import StateError
from nbfilter.util.filesystem import open_private_file


class AccountStatus(NamedTuple):
    """What the daemon last reported for an account. Its fields are the keys in `status --json`."""

    url: str
    user: str | None
    state: str  # connecting, training, watching, failed or stopped
    error: str = ""
    held: int = 0
    password_file: str | None = None  # a path, for `doctor`

    def __str__(self) -> str:
        held = f", {self.held:,} held after a burst of moves to Junk" if self.held else ""
        return f"{self.url}: {self.state}{held}{f' ({self.error})' if self.error else ''}"


def get_index_path(state_directory: Path, url: ImapUrl) -> Path:
    """Return the path of the index of the account at `url`."""
    server_hash = _hash_name(url.account_key)
    return state_directory / f"imap-{_hash_name(normalize_username(url.account_name))}-{server_hash}.sqlite"


def write_account_status(index_path: Path, status: AccountStatus) -> None:
    """Store `status` beside the index at `index_path`. A failure is ignored, so that it delays no mail."""
    temporary_path = index_path.with_suffix(".tmp")
    with suppress(OSError):
        with os.fdopen(open_private_file(temporary_path), "w") as file:
            file.truncate()
            json.dump(status, file)
        temporary_path.replace(index_path.with_suffix(".json"))


def read_account_statuses(state_directory: Path) -> list[AccountStatus]:
    """Return the status of each account of the latest daemon, ordered by URL."""
    statuses = []
    for path in state_directory.glob("imap-*.json"):
        with suppress(OSError, ValueError, TypeError):
            statuses.append(AccountStatus(*json.loads(path.read_bytes())))
    return sorted(statuses, key=lambda status: status.url)


def delete_account_statuses(state_directory: Path) -> None:
    """Delete the statuses that an earlier daemon wrote."""
    _delete_files(state_directory, "imap-*.json")


def erase_user_indexes(state_directory: Path, user: str) -> None:
    """Delete the index and the status of each account named `user`. Raise StateError on failure."""
    _delete_files(state_directory, f"imap-{_hash_name(normalize_username(user))}-*")


def _delete_files(state_directory: Path, pattern: str) -> None:
    for path in sorted(state_directory.glob(pattern)):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise StateError(f"cannot delete {path}: {error.strerror}") from error


def _hash_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]
