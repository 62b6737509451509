"""The lock file that allows one daemon for each state directory. It also contains the daemon's status."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import StateError
from nbfilter.util.filesystem import create_private_directory, open_private_file

_LOCK_FILENAME = "daemon.lock"
_LOCK_TIMEOUT_SECONDS = 1.5  # Long enough for the workers of a killed daemon to exit.


class DaemonStatus(NamedTuple):
    """What a daemon is doing. The lock file stores it as a JSON array, so the field order is fixed."""

    pid: int
    ready: bool
    listen: str  # The proxy's addresses, separated by spaces.
    relay: str
    maildir: str
    services: Mapping[str, str]  # The address of each other listener.

    def to_json(self) -> dict[str, object]:
        """Return the `daemon` object of `status --json`."""
        return dict(zip(("pid", "ready", "listen", "relay", "maildir", "services"), self, strict=True))

    def __str__(self) -> str:
        targets = {"listening on": self.listen, "relaying to": self.relay, "watching": self.maildir}
        targets |= {f"{name} on": address for name, address in self.services.items()}
        parts = [f"{activity} {target}" for activity, target in targets.items() if target]
        return ", ".join([f"{'running' if self.ready else 'starting'} as process {self.pid}", *parts])


@contextmanager
def acquire_daemon_lock(state_directory: Path) -> Iterator[Callable[[DaemonStatus], None]]:
    """Lock `state_directory`, and yield a function that writes the status. Raise StateError on failure."""
    create_private_directory(state_directory)
    descriptor = _open_lock_file(state_directory)

    def write_record(record: str) -> None:
        with suppress(OSError):  # A full or read-only disk must not delay mail.
            # Padded to a fixed size, so that it replaces all of an earlier record and needs no new block.
            os.pwrite(descriptor, record.encode().ljust(4096), 0)

    try:
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise StateError(
                    f"another daemon is already using {state_directory} "
                    f"({read_daemon_status(state_directory)})",
                    hint="Stop it, or give this one another --state",
                )
            time.sleep(0.02)
        write_record("")
        yield lambda status: write_record(json.dumps(status))
    finally:
        os.close(descriptor)


def _open_lock_file(state_directory: Path) -> int:
    try:
        return open_private_file(state_directory / _LOCK_FILENAME)
    except OSError as error:
        with suppress(OSError):  # flock needs no write access.
            return os.open(state_directory / _LOCK_FILENAME, os.O_RDONLY | os.O_NOFOLLOW)
        hint = "Check its owner and the free space"
        raise StateError(f"cannot write in {state_directory}: {error.strerror}", hint=hint) from error


def read_daemon_status(state_directory: Path) -> DaemonStatus | None:
    """Return the status of the daemon that has locked `state_directory`, or None if there is none."""
    try:
        with (state_directory / _LOCK_FILENAME).open("rb") as file:
            return None if _try_lock(file.fileno(), fcntl.LOCK_SH) else DaemonStatus(*json.load(file))
    except OSError, ValueError:
        return None


def _try_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
