"""The write side of the state: transactions that change the training log and the model together."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nbfilter.classifier import features
from nbfilter.classifier.count_table import Features
from nbfilter.classifier.example import Increments, TrainingExample
from nbfilter.classifier.model import FeatureMismatchError, Model, compute_example_features
from nbfilter.errors import StateError, require_extra
from nbfilter.storage.database import Database
from nbfilter.storage.metadata_cache import read_cached_metadata
from nbfilter.storage.sqlite import SQLite, create_database_if_missing
from nbfilter.storage.synchronizer import TRAINING_LOG_FILENAME as TRAINING_LOG_FILENAME
from nbfilter.storage.synchronizer import ModelSynchronizer
from nbfilter.storage.training_log import TrainingLog
from nbfilter.util.filesystem import create_private_directory

logger = logging.getLogger(__name__)

PRE_RESTORE_FILENAME = "before-restore.sqlite"


def is_state_missing(directory: Path) -> bool:
    """Return whether `directory` has neither a training log nor a remote log's URL. False if unreadable."""
    try:
        (directory / TRAINING_LOG_FILENAME).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError) and read_cached_metadata(directory) is None
    return False


def _open_databases(path: Path, url: str) -> tuple[Database, Database]:
    """Return a connection for writing and one for reading: to `url`, or to the file `path` without one."""
    if not url:
        create_database_if_missing(path)
        return SQLite(path, retries_open=True), SQLite(path, timeout_seconds=0, retries_open=True)
    with require_extra("postgres"):
        from nbfilter.storage.postgres import PostgreSQL
    return PostgreSQL(url), PostgreSQL(url)


class ModelStore(ModelSynchronizer):
    """A synchronized model that can also be changed. `log_url` selects PostgreSQL instead of a local file."""

    def __init__(self, directory: Path, log_url: str = "") -> None:
        create_private_directory(directory)
        log_path, cached = directory / TRAINING_LOG_FILENAME, read_cached_metadata(directory)
        if cached and not log_url and not log_path.exists():
            log_url = cached.url  # otherwise a command without --ledger would write a log that nothing reads
        self.training_log, read_log = (
            TrainingLog(database, features.FEATURE_VERSION) for database in _open_databases(log_path, log_url)
        )
        self._write_lock = threading.RLock()  # to use `training_log`; taken before the synchronizer's locks
        self.deletion_count = 0  # examples that this process has removed since its last checkpoint
        super().__init__(directory, read_log, is_remote=bool(log_url))

    def close(self) -> None:
        """Stop polling and close both connections."""
        super().close()
        self.training_log.close()

    @contextmanager
    def lock_training_log(self) -> Iterator[TrainingLog]:
        """Yield the training log for exclusive use by this thread."""
        with self._write_lock:
            yield self.training_log

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Run the block as the log's only writer. If it fails, the model's changes are rolled back too."""
        with self._write_lock:
            is_locked = False
            try:
                with self.training_log.open_transaction():
                    is_locked = self._replay_lock.acquire()  # not earlier: replays continue while we wait
                    metadata, model, sequence_number = self.metadata, self.model, self.model.sequence_number
                    yield
            except BaseException:
                if is_locked and (self.metadata, self.model.sequence_number) != (metadata, sequence_number):
                    # A failed refit or restore has replaced the snapshot, but has not changed `model`.
                    self._reset_model(metadata, model if model.sequence_number == sequence_number else None)
                raise
            finally:
                if is_locked:
                    self._replay_lock.release()

    @contextmanager
    def open_synchronized_transaction(self) -> Iterator[None]:
        """Open a transaction with a synchronized model, for `add_example` and `remove_example`."""
        with self._write_lock:
            self.synchronize(self.training_log)  # a long replay must not hold the lock of all writers
            with self.open_transaction():
                self.synchronize(self.training_log)
                yield

    def install_refit(self, model: Model, increments: Mapping[int, Increments]) -> bool:
        """Store the refitted `model` and its `increments`, and switch to it, unless a later refit exists.

        Examples that were added during the refit keep their increments. Return False, changing nothing, if
        an example that was deleted during the refit has already been compacted.
        """
        with self.open_transaction():
            metadata, end = self.training_log.read_metadata(), model.sequence_number
            is_outdated = metadata.feature_version < features.FEATURE_VERSION
            if metadata.feature_version > features.FEATURE_VERSION or (
                not is_outdated and self.training_log.read_fit().sequence_number > end
            ):
                return True
            if metadata.compacted_through > end:
                return False
            self.training_log.store_refit(model.fit, increments)
            self._publish_model(model)
        return True

    def restore_from(self, source: TrainingLog) -> None:
        """Replace all examples, the fit and the secret with those of `source`, which nothing else uses."""
        with self.open_transaction():
            self.training_log.copy_from(source)
            self._publish_model(Model(fit=self.training_log.read_fit()))

    def _publish_model(self, model: Model) -> None:
        """Replay the log into `model` and switch to it, inside the transaction that changed the log ID."""
        metadata = self.training_log.read_metadata()
        self._replay_log(model, self.training_log, metadata)
        try:
            self._snapshots.save(model, metadata.log_id)  # before the commit, so no other process replays
        except StateError as error:
            logger.warning("%s; other processes will replay the training log", error)
        self._reset_model(metadata, model)

    def add_example(self, example: TrainingExample, example_features: Features | None = None) -> None:
        """Append `example` to the log and apply it to the model, inside a transaction."""
        example = self.training_log.append(example)
        example_features = example_features or compute_example_features(example)
        with self.lock:
            self.model.sequence_number = example.sequence_number
            self.model.add(example, example_features)

    def remove_example(self, example: TrainingExample) -> None:
        """Mark `example` deleted and untrain it, inside a transaction."""
        self.model.sequence_number = self.training_log.mark_deleted(example)
        self.deletion_count += 1
        example_features = compute_example_features(example)
        try:
            with self.lock:
                self.model.remove(example, example_features)
        except FeatureMismatchError:
            self._snapshots.discard()
            metadata = self.training_log.read_metadata()._replace(
                last_sequence_number=self.model.sequence_number
            )
            self._replay_log(rebuilt_model := Model(fit=self.model.fit), self.training_log, metadata)
            self.model = rebuilt_model

    @property
    def unsaved_count(self) -> int:
        """The number of log entries that a process starting now would have to replay."""
        return self.model.sequence_number - self._snapshots.sequence_number

    def save_snapshot(self) -> None:
        """Write the model to the snapshot file. Raise StateError if that fails."""
        with self._replay_lock:
            if not self.model.is_partially_updated:
                self._snapshots.save(self.model, self.metadata.log_id)

    def checkpoint(self, compact_all: bool = False) -> None:
        """Save a snapshot, and compact the deleted examples that no local process needs any longer.

        Without `compact_all`, a remote log is compacted only through the previous snapshot, because a host
        that lags slightly would otherwise need a full replay.
        """
        with self._write_lock:
            with self._replay_lock:
                previous_end = self._snapshots.sequence_number
                if not self.last_error or self.model.is_partially_updated:
                    self.synchronize(self.training_log)
                self.save_snapshot()
                end = previous_end if self.is_remote and not compact_all else self.model.sequence_number
            if not self.last_error and self.training_log.has_deleted_entries():
                with self.training_log.open_transaction():
                    if compact_all or not self.training_log.has_refit_lease():  # a refit would start over
                        self.training_log.compact(end)
            self.deletion_count = 0

    def purge_deleted_examples(self) -> None:
        """Erase all deleted examples from the log's storage, and delete the pre-restore backup."""
        with self._write_lock:
            self.checkpoint(compact_all=True)
            (self.directory / PRE_RESTORE_FILENAME).unlink(missing_ok=True)
            self.training_log.database.purge_deleted_data()
