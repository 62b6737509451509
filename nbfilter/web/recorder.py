"""Background recording of verdicts for the review page, and their deletion."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Full, Queue, ShutDown

from nbfilter.classifier.example import normalize_username
from nbfilter.config import Config
from nbfilter.errors import StateError
from nbfilter.filter import ClassificationEvent
from nbfilter.mail.parser import ParsedMessage
from nbfilter.util.error_reporting import ErrorReporter
from nbfilter.web.database import DATABASE_FILENAME, VerdictRecord, open_review_database

log = logging.getLogger(__name__)

MAX_QUEUE_SIZE = 4000
_BATCH_DELAY_SECONDS = 0.25


class VerdictRecorder:
    """Writes verdicts to the review database in `config.state` from a background thread.

    Mail never waits for it: if the queue is full or a write fails, records are dropped with a warning.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._queue: Queue[VerdictRecord] = Queue(MAX_QUEUE_SIZE)
        self._close_event = threading.Event()
        self._has_overflowed = False
        self._errors = ErrorReporter(log, "the review page is missing messages: %s")
        self._thread = threading.Thread(target=self._write_batches, name="recorder", daemon=True)
        self._thread.start()

    def observe(self, event: ClassificationEvent) -> None:
        """Queue a record of `event`, without blocking or raising."""
        message = event.analyzed_message
        content_hash = message.content_hash if message else b""
        parsed = message.parsed_message if message else ParsedMessage()
        try:
            self._queue.put_nowait(VerdictRecord(event.user, content_hash, time.time(), event.result, parsed))
        except Full, ShutDown:
            self._has_overflowed = True

    def close(self) -> None:
        """Write the queued records, and stop the thread."""
        self._close_event.set()
        self._queue.shutdown()
        self._thread.join()

    def _write_batches(self) -> None:
        with suppress(ShutDown):
            while first_record := self._queue.get():
                self._close_event.wait(_BATCH_DELAY_SECONDS)
                self._write_batch([first_record, *(self._queue.get() for _ in range(self._queue.qsize()))])

    def _write_batch(self, records: list[VerdictRecord]) -> None:
        cause = "they arrive faster than they can be written" if self._has_overflowed else ""
        self._has_overflowed = False
        try:
            with open_review_database(self._config.state, self._config.web) as database:
                database.add_records(records)
        except Exception as error:
            # The message of any other exception might quote mail.
            cause = str(error) if isinstance(error, StateError) else type(error).__name__
        if cause:
            self._errors.report(cause)
        else:
            self._errors.clear()


def delete_expired_records(config: Config) -> None:
    """Apply the limits in `config.web` to the review database, if it exists. May raise StateError."""
    if (config.state / DATABASE_FILENAME).exists():
        with open_review_database(config.state, config.web) as database, database.transaction():
            database.enforce_limits()


def erase_user_records(state_directory: Path, user: str) -> None:
    """Delete and overwrite the records, counts and token of `user`. May raise StateError."""
    if not (state_directory / DATABASE_FILENAME).exists():
        return
    with open_review_database(state_directory) as database:
        with database.transaction():
            for table in ("messages", "counts", "links"):
                database.execute(f"DELETE FROM {table} WHERE user = ?", (normalize_username(user),))
        # Rows that moved between pages may have left copies, so VACUUM. No temporary file may hold mail.
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute("VACUUM")
        database.purge_deleted_data()
