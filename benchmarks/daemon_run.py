"""A simulation through the real daemon, which learns only from what the user does in a maildir."""

import itertools
import os
import re
import sqlite3
import time
from contextlib import closing
from email.utils import formatdate
from pathlib import Path

from benchmarks.speed.mail import strip_envelope
from nbfilter.evaluation.simulation import LabeledLocations, ScoredMessage, SimulationResult
from nbfilter.evaluation.temporary_state import create_temporary_directory
from nbfilter.filter import Filter
from nbfilter.mail.result import Label, Result
from nbfilter.mail.sources import MessageLocation
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.waiting import wait_until
from nbfilter.training.trainer import MAX_INCREMENTAL_EXAMPLES
from nbfilter.util.progress import show_progress
from nbfilter.watcher.index import INDEX_FILENAME
from tests.support.maildir import create_maildir, deliver_message, move_message, set_flags

_FOLDERS: frozendict[Label, str] = frozendict({"spam": ".Junk", "ham": ""})
_TIMEOUT_SECONDS = 600
_delivery_ids = itertools.count()


def run_through_daemon(history: LabeledLocations, test_set: LabeledLocations) -> SimulationResult:
    """Start the daemon on a maildir that contains `history`, then deliver `test_set` one message at a time.

    The user moves only misfiled mail. The results have only a verdict: spam if filed, and otherwise ham.
    """
    with create_temporary_directory() as directory:
        maildir = create_maildir(Path(directory, "Maildir"), _FOLDERS["spam"])
        for label, location in history:
            deliver_message(maildir, _read_with_trace_header(location), _FOLDERS[label], flags="S")
        with (
            DaemonProcess(Path(directory), "--listen", "off", "--maildir", maildir) as daemon,
            closing(sqlite3.connect(daemon.state / INDEX_FILENAME, timeout=_TIMEOUT_SECONDS)) as index,
        ):
            _wait_for_history(daemon, index, len(history))
            scored_messages = [
                ScoredMessage(location, label, _deliver_and_correct(maildir, index, label, location))
                for label, location in show_progress(test_set, len(test_set), "daemon")
            ]
            return SimulationResult(scored_messages, _count_examples(daemon))


def _read_with_trace_header(location: MessageLocation) -> bytes:
    """Return the message with a current Received header, without which the watcher would not classify it."""
    header = f"Received: by test.example id {next(_delivery_ids)}; {formatdate()}\n"
    return header.encode() + strip_envelope(location.read())


def _count_examples(daemon: DaemonProcess) -> int:
    with Filter.open(daemon.state) as mail_filter:
        return mail_filter.get_status().example_count


def _is_processed(index: sqlite3.Connection, condition: str, *parameters: object) -> bool:
    """Return whether the SQL `condition` holds in the watcher's `index`, and no action is due."""
    query = f"""SELECT {condition} AND NOT EXISTS (
        SELECT 1 FROM records WHERE task IS NOT NULL AND gone IS NULL AND (key IS NULL OR due <= ?))"""
    # The margin covers an action that is queued between reading the clock and running the query.
    return bool(index.execute(query, (*parameters, time.time() + 1)).fetchall()[0][0])


def _wait_for_history(daemon: DaemonProcess, index: sqlite3.Connection, message_count: int) -> None:
    def is_refitted() -> bool:
        return max(map(int, re.findall(r"refitted=(\d+)", daemon.log)), default=0) >= min_refit_size

    wait_until(
        lambda: _is_processed(index, "(SELECT count(*) FROM records) >= ?", message_count),
        "training on the history",
        _TIMEOUT_SECONDS,
    )
    min_refit_size = _count_examples(daemon) - MAX_INCREMENTAL_EXAMPLES
    wait_until(is_refitted, "the refit after the history", _TIMEOUT_SECONDS)


def _wait_for_file(index: sqlite3.Connection, folder: str, path: Path) -> None:
    condition = "EXISTS (SELECT 1 FROM records WHERE file = ? AND folder = ? AND gone IS NULL)"
    parameters = os.fsencode(f"{path.parent.name}/{path.name}"), os.fsencode(folder)
    wait_until(
        lambda: _is_processed(index, condition, *parameters), f"the watcher to read {path}", _TIMEOUT_SECONDS
    )


def _deliver_and_correct(
    maildir: Path, index: sqlite3.Connection, label: Label, location: MessageLocation
) -> Result:
    """Deliver one message, act on it as its true `label` requires, and wait for the resulting training."""
    delivered_path = deliver_message(maildir, _read_with_trace_header(location))

    def find_tagged_file() -> tuple[Label, Path] | None:
        for verdict, folder in _FOLDERS.items():
            for path in (maildir / folder / "new").iterdir():
                if path != delivered_path:
                    return verdict, path
        return None

    verdict, path = wait_until(find_tagged_file, f"the watcher to tag {location}", _TIMEOUT_SECONDS)
    if verdict != label:
        _wait_for_file(index, _FOLDERS[verdict], path)
        path = move_message(path, maildir, _FOLDERS[label])
    # Flagged mail gets the inferred label at once that read mail gets after a day.
    _wait_for_file(index, _FOLDERS[label], set_flags(path, "FS" if label == "ham" else ""))
    return Result(verdict, float(verdict == "spam"), 0.0)
