"""A backup is a training log in one SQLite file, with the live examples and the secret."""

import os
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

from nbfilter.classifier.features import FEATURE_VERSION
from nbfilter.errors import InputError
from nbfilter.storage.model_store import PRE_RESTORE_FILENAME, ModelStore
from nbfilter.storage.sqlite import SQLite, connect_read_only, has_wal_file
from nbfilter.storage.synchronizer import SNAPSHOT_FILENAME, TRAINING_LOG_FILENAME
from nbfilter.storage.training_log import TrainingLog
from nbfilter.training.trainer import Trainer
from nbfilter.util.filesystem import FileType, write_output_file

# `TrainingLog.copy_from` leaves sequence number 1 of a backup unused, and copies no deleted rows.
_IS_BACKUP_QUERY = (
    "SELECT head > 0 AND horizon = 0 AND NOT EXISTS (SELECT 1 FROM lessons WHERE position = 1) FROM ledger"
)


def _is_backup(path: Path) -> bool:
    # A log that was restored into an empty state has the rows of a backup, but also has these files.
    path = path.resolve()
    if has_wal_file(path) or (
        path.name == TRAINING_LOG_FILENAME and path.with_name(SNAPSHOT_FILENAME).exists()
    ):
        return False
    try:
        with closing(connect_read_only(path)) as connection:
            return connection.execute(_IS_BACKUP_QUERY).fetchall() == [(1,)]
    except sqlite3.Error:
        return False


_BACKUP_FILE_TYPE = FileType("an nbfilter backup", _is_backup)


def create_backup(store: ModelStore, path: Path) -> int:
    """Write a consistent copy of the examples to `path`, without blocking writers. Return their number."""
    if path.resolve() == (store.directory / TRAINING_LOG_FILENAME).resolve():
        raise InputError(f"{path} is the training log itself", hint="Name another file for the backup")
    with write_output_file(path, _BACKUP_FILE_TYPE, preserve_mode=False) as temporary_path:
        while (count := _write_copy(store, temporary_path)) is None:
            temporary_path.unlink()
        if os.geteuid() == 0 and path.parent == store.directory:
            os.chown(temporary_path, store.directory.stat().st_uid, -1)
    return count


def _write_copy(store: ModelStore, path: Path) -> int | None:
    with (
        store.lock_training_log() as source,
        closing(TrainingLog(SQLite(path), FEATURE_VERSION)) as backup_log,
        backup_log.open_transaction(),
    ):
        return backup_log.copy_from(source)


def _copy_database(source_path: Path, target_path: Path) -> bool:
    """Copy one consistent version of a database that may be in use. Return False if it is corrupt."""
    try:
        if not stat.S_ISREG(source_path.stat().st_mode):
            return False
        with (
            closing(connect_read_only(source_path)) as source,
            closing(sqlite3.connect(target_path)) as target,
        ):
            source.backup(target)
    except OSError as error:
        raise InputError(f"cannot read the backup {source_path}: {error.strerror}") from error
    except sqlite3.OperationalError as error:
        raise InputError(
            f"cannot copy the backup {source_path}: {error}",
            hint="Check its permissions and the free space in the state directory",
        ) from error
    except sqlite3.DatabaseError:
        return False
    return True


def restore_backup(store: ModelStore, path: Path) -> int:
    """Replace all examples with those of the backup at `path`, and return their number.

    Running daemons pick up the change. Raise InputError if `path` is not an intact backup.
    """
    with tempfile.TemporaryDirectory(prefix=".nbfilter-", dir=store.directory) as temporary_directory:
        # A copy, because opening migrates and refits an older backup.
        copy_path = Path(temporary_directory) / TRAINING_LOG_FILENAME
        if not (_copy_database(path, copy_path) and SQLite.check_integrity(copy_path, "ledger")):
            raise InputError(f"{path} is not an nbfilter backup, or is damaged. Nothing was changed")
        with closing(ModelStore(copy_path.parent)) as backup_store:
            if backup_store.metadata.feature_version > FEATURE_VERSION:
                raise InputError(f"{path} was written by a newer nbfilter", hint="Upgrade nbfilter")
            Trainer(backup_store).upgrade_features()
            if len(store.model.records):
                create_backup(store, store.directory / PRE_RESTORE_FILENAME)
            store.restore_from(backup_store.training_log)
    return store.model.example_count
