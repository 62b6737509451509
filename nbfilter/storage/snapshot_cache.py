"""Saves a model as a snapshot, and maps it back."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from nbfilter.classifier import features
from nbfilter.classifier.count_table import CountTable
from nbfilter.classifier.fit import Fit
from nbfilter.classifier.model import RECORD_DTYPE, Model
from nbfilter.classifier.statistics import TrainingStatistics
from nbfilter.errors import StateError
from nbfilter.storage.snapshot import DamagedSnapshotError, Snapshot, read_snapshot, write_snapshot

logger = logging.getLogger(__name__)


class SnapshotCache:
    """The snapshot file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded_file_id: tuple[int, int] | None = None
        self.sequence_number = 0  # of the snapshot last loaded or saved

    def _read_file_id(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def has_changed(self) -> bool:
        """Return whether the file was replaced or deleted since the last `load`."""
        return self._read_file_id() != self._loaded_file_id

    def load(self, log_id: str) -> Model:
        """Return the saved model, or an empty one if the file is absent, damaged or of other provenance."""
        self._loaded_file_id, self.sequence_number = self._read_file_id(), 0
        try:
            snapshot = read_snapshot(self._path)
        except DamagedSnapshotError as error:
            logger.warning("%s is damaged (%s); replaying the training log", self._path, error)
            return Model()
        if not snapshot or snapshot.metadata["made from"] != _format_provenance(log_id):
            return Model()
        records, *count_arrays = snapshot.arrays
        table = CountTable(*(array.view(np.int32) for array in count_arrays))
        self.sequence_number = snapshot.metadata["sequence_number"]
        return Model(
            self.sequence_number,
            table,
            records.view(RECORD_DTYPE),
            TrainingStatistics.from_json(snapshot.metadata["statistics"]),
            Fit.from_json(snapshot.metadata["fit"]),
        )

    def save(self, model: Model, log_id: str) -> None:
        """Replace the file with a snapshot of `model`. Raise StateError if that fails."""
        metadata = {
            "made from": _format_provenance(log_id),
            "sequence_number": model.sequence_number,
            "statistics": model.statistics.to_json(),
            "fit": model.fit.to_json(),
        }
        arrays = [model.records.view(np.uint8), model.table.global_counts.view(np.uint8)]
        if model.table.layer_counts.any():
            arrays.append(model.table.layer_counts.view(np.uint8))
        try:
            write_snapshot(self._path, Snapshot(metadata, arrays))
        except OSError as error:
            raise StateError(f"cannot write {self._path}: {error.strerror}") from error
        self.sequence_number = model.sequence_number

    def discard(self) -> None:
        """Delete the file, if possible."""
        with suppress(OSError):
            self._path.unlink()
        self.sequence_number = 0


def _format_provenance(log_id: str) -> str:
    """Return all that a snapshot depends on. Every release compares this first, under the key "made from"."""
    layout = f"records {RECORD_DTYPE.descr}, statistics {list(vars(TrainingStatistics()))}"
    return f"log {log_id}, features {features.FEATURE_VERSION}, {layout}"
