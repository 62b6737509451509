"""The read side of the state: keeps one process's model synchronized with the training log.

Scoring never waits for the log. A local log is read when its modification time changes, through a connection
that waits for no lock. A remote log is polled by a thread. An unreadable log leaves the model as is.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from nbfilter.classifier import features
from nbfilter.classifier.example import TrainingExample
from nbfilter.classifier.model import FeatureMismatchError, Model, compute_example_features
from nbfilter.errors import StateError
from nbfilter.storage.metadata_cache import read_cached_metadata, write_cached_metadata
from nbfilter.storage.snapshot_cache import SnapshotCache
from nbfilter.storage.sqlite import ReadOnlySQLite
from nbfilter.storage.training_log import LogMetadata, TrainingLog
from nbfilter.util.error_reporting import ErrorReporter
from nbfilter.util.filesystem import lock_directory

logger = logging.getLogger(__name__)

TRAINING_LOG_FILENAME = "ledger.sqlite"
SNAPSHOT_FILENAME = "table.snapshot"

_POLL_INTERVAL_SECONDS = 0.5
_REPLAY_LOCK_TIMEOUT_SECONDS = 0.05
_MAX_IN_PLACE_REPLAY = 2000  # more entries are replayed into a new model, while scoring uses the current one


class ModelSynchronizer:
    """Holds `model` and replays `read_log` into it. Hold `lock` while reading the model."""

    def __init__(self, directory: Path, read_log: TrainingLog, is_remote: bool) -> None:
        self.directory = directory
        self.is_remote = is_remote
        self._read_log = read_log
        self._replay_lock = threading.RLock()  # to use `_read_log` or change the model; taken before `lock`
        self.lock = threading.RLock()  # held briefly: to score, or to apply one example
        self._snapshots = SnapshotCache(directory / SNAPSHOT_FILENAME)
        self._stop_event = threading.Event()
        self._poll_thread = threading.Thread(
            target=self._run_poll_loop, name="training log poller", daemon=True
        )
        self.max_inline_replay = math.inf  # a larger backlog is left to `refresh(force=True)`
        self._has_large_backlog = False
        self._log_path = str(directory / TRAINING_LOG_FILENAME)
        self._last_poll_key: tuple[int, float] | None = None
        self._errors = ErrorReporter(logger, "scoring with the training examples read so far: %s")
        try:
            self._reset_model(read_log.read_metadata())
        except StateError as error:
            if not self._load_without_log():
                self.close()
                raise
            self._errors.report(error)

    def _load_without_log(self) -> bool:
        """Load a model although `_read_log` cannot be opened, and return whether that succeeded."""
        if self.is_remote:
            cached = read_cached_metadata(self.directory)
            if not (cached and cached.url == str(self._read_log)):
                return False
            self._reset_model(cached.metadata)
            return True
        try:  # even to read, an ordinary connection must write its shared memory file
            with closing(TrainingLog(ReadOnlySQLite(Path(self._log_path)), features.FEATURE_VERSION)) as log:
                self._reset_model(log.read_metadata())
                self.synchronize(log)
        except StateError:
            return False
        return True

    @property
    def last_error(self) -> str:
        """Why the log is currently unreadable, or ""."""
        return self._errors.last_error

    def start(self) -> None:
        """Bring the model up to date, and start polling if the log is remote."""
        if not self.last_error:
            self.synchronize(self._read_log)
        if self.is_remote:
            self._poll_thread.start()

    def close(self) -> None:
        """Stop polling and close the connection."""
        self._stop_event.set()
        if self._poll_thread.is_alive():
            self._poll_thread.join()
        self._read_log.close()

    def refresh(self, force: bool = False) -> None:
        """Replay other processes' changes to a local log, unless that needs a long wait.

        With `force`, query the log even if it seems unchanged, and replay a backlog of any size.
        """
        if self.is_remote:
            return
        try:
            modified_at = os.stat(self._log_path).st_mtime_ns  # noqa: PTH116 (Path.stat is slower)
        except OSError:
            modified_at = 0
        # The clock covers a writer that died between committing and updating the modification time.
        poll_key = (modified_at, time.monotonic() // _POLL_INTERVAL_SECONDS)
        if (force or poll_key != self._last_poll_key) and self._poll_log(force):
            self._last_poll_key = poll_key

    def poll_remote_log(self) -> None:
        """Replay a remote log's changes now, without waiting for the polling thread."""
        if self.is_remote and not self.last_error:
            with self._replay_lock:
                self._poll_log(force=True)

    def synchronize(self, training_log: TrainingLog, max_backlog: float = math.inf) -> None:
        """Bring the model to the end of `training_log`, unless it is over `max_backlog` entries behind.

        Raise StateError if the log is unreadable or has another feature version.
        """
        with self._replay_lock:
            is_done = False
            while not is_done:  # an attempt fails if another process changes the log or snapshot during it
                metadata = training_log.read_metadata()
                if metadata.feature_version != features.FEATURE_VERSION:
                    raise StateError(
                        f"{training_log} is in use by a newer nbfilter",
                        hint="Upgrade or restart this process",
                    )
                is_done = self._update_model(training_log, metadata, max_backlog) or self._rebuild_model(
                    training_log, metadata, max_backlog
                )

    def _update_model(self, training_log: TrainingLog, metadata: LogMetadata, max_backlog: float) -> bool:
        """Update the current model in place, or defer that. Return False if it must be rebuilt instead."""
        if metadata.log_id != self.metadata.log_id:
            return False
        end = metadata.last_sequence_number
        if end == self.model.sequence_number and not self.model.is_partially_updated:
            return True
        self._load_newer_snapshot()
        if not self.model.sequence_number:
            return False  # an empty model lacks the stored fit
        backlog = end - (0 if self.model.is_partially_updated else self.model.sequence_number)
        self._has_large_backlog = backlog > self.max_inline_replay
        if backlog > max_backlog:
            return True
        return (
            backlog <= _MAX_IN_PLACE_REPLAY
            and _can_replay(self.model, metadata)
            and self._replay_log(self.model, training_log, metadata)
        )

    def _rebuild_model(self, training_log: TrainingLog, metadata: LogMetadata, max_backlog: float) -> bool:
        """Replace the model with one replayed from the snapshot or from scratch, or defer that.

        Return False to retry.
        """
        model = self._snapshots.load(metadata.log_id)
        if model.sequence_number > metadata.last_sequence_number:
            if model.sequence_number <= training_log.read_metadata().last_sequence_number:
                return False  # the snapshot was saved after `metadata` was read
            self._snapshots.discard()  # an older log was copied in, and will reuse these sequence numbers
        with ExitStack() as stack:
            is_long_replay = False
            if not (model.sequence_number and _can_replay(model, metadata)):
                self._has_large_backlog = metadata.last_sequence_number > self.max_inline_replay
                if metadata.last_sequence_number > max_backlog:
                    return True
                if is_long_replay := metadata.last_sequence_number > _MAX_IN_PLACE_REPLAY:
                    # After another host's refit, one local process replays and the others map its snapshot.
                    stack.enter_context(lock_directory(self.directory))
                    if self._snapshots.has_changed():
                        return False
                model = Model(fit=training_log.read_fit())
            if not self._replay_log(model, training_log, metadata):
                return False
            if is_long_replay or (self.is_remote and metadata.log_id != self.metadata.log_id):
                with suppress(StateError):
                    self._snapshots.save(model, metadata.log_id)
        self._reset_model(metadata, model)
        return True

    def _replay_log(self, model: Model, training_log: TrainingLog, metadata: LogMetadata) -> bool:
        """Apply the log entries in (model.sequence_number, metadata.last_sequence_number] to `model`.

        Return False if a compaction or a refit changed a required entry, or a feature checksum differs.
        """
        start, end = model.sequence_number, metadata.last_sequence_number
        deleted: Iterable[TrainingExample] = training_log.read_deleted(start, end)
        added: Iterable[TrainingExample] = training_log.read_added(start, end)

        if is_in_use := model is self.model:
            # Read everything first, so that a database failure cannot leave the model partially updated.
            deleted, added = list(deleted), list(added)
            if not training_log.is_range_intact(metadata, start or end):
                return False
        model.is_partially_updated = True
        try:
            for apply_example, examples in ((model.remove, deleted), (model.add, added)):
                for example in examples:
                    example_features = compute_example_features(example)
                    with self.lock:
                        apply_example(example, example_features)
        except FeatureMismatchError:
            self._snapshots.discard()
            return False
        model.sequence_number, model.is_partially_updated = end, False
        return is_in_use or training_log.is_range_intact(metadata, start or end)

    def _reset_model(self, metadata: LogMetadata, model: Model | None = None) -> None:
        """Switch to the log that `metadata` describes, with `model` or else with its snapshot."""
        self.metadata, self.secret = metadata, bytes.fromhex(metadata.secret)
        self.model = model or self._snapshots.load(metadata.log_id)
        self._last_poll_key = None
        if self.is_remote:
            write_cached_metadata(self.directory, str(self._read_log), metadata)

    def _load_newer_snapshot(self) -> None:
        """Switch to a newer snapshot, which avoids a replay and shares memory with other processes again."""
        if self._snapshots.has_changed():
            model = self._snapshots.load(self.metadata.log_id)
            if model.sequence_number >= max(self.model.sequence_number, 1):
                self.model = model

    def _run_poll_loop(self) -> None:
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            self._poll_log(force=True)

    def _poll_log(self, force: bool) -> bool:
        """Synchronize, logging any StateError. Return False if the model may still be behind."""
        if not self._replay_lock.acquire(
            timeout=0 if self._has_large_backlog else _REPLAY_LOCK_TIMEOUT_SECONDS
        ):
            return False  # another thread is in a long replay
        try:
            if force:
                self._load_newer_snapshot()
            self.synchronize(self._read_log, math.inf if force else self.max_inline_replay)
            if self.last_error:
                self._errors.clear()
                logger.info("%s can be read again", self._read_log)
            return not self._has_large_backlog
        except StateError as error:
            self._errors.report(error)
            return False
        finally:
            self._has_large_backlog = False
            self._replay_lock.release()


def _can_replay(model: Model, metadata: LogMetadata) -> bool:
    is_in_range = metadata.compacted_through <= model.sequence_number <= metadata.last_sequence_number
    return is_in_range and not model.is_partially_updated
