"""Decides when a snapshot is worth saving."""

import time

from nbfilter.storage.model_store import ModelStore

MAX_INLINE_REPLAY = 100  # log entries, or about 20 ms
_INTERVAL_SECONDS = 600
_LARGE_UNSAVED_COUNT = 200  # with this many entries, a snapshot is due after a tenth of the interval
_MIN_UNSAVED_COUNT_AT_CLOSE = 4  # from here on, a snapshot costs less than the next few replays


class SnapshotScheduler:
    """Saves snapshots of `store` when they are due. Every method may raise StateError."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._last_checkpoint_time = time.monotonic()

    def save_if_replay_is_long(self) -> None:
        """Save a snapshot if other processes would otherwise replay over MAX_INLINE_REPLAY entries."""
        if self._store.unsaved_count > MAX_INLINE_REPLAY:
            self._store.save_snapshot()

    def checkpoint_if_due(self) -> None:
        """Save a snapshot and compact the log, if there are unsaved entries and the interval has passed."""
        interval = _INTERVAL_SECONDS / (10 if self._store.unsaved_count >= _LARGE_UNSAVED_COUNT else 1)
        if self._store.unsaved_count and time.monotonic() - self._last_checkpoint_time > interval:
            self._last_checkpoint_time = time.monotonic()
            self._store.checkpoint()

    def save_before_close(self) -> None:
        """Save a snapshot if the next start needs it, and compact what this process has deleted."""
        self._store.poll_remote_log()  # a host that starts while a remote log is down has only its snapshot
        if self._store.deletion_count:
            self._store.checkpoint()
        elif self._store.unsaved_count >= (1 if self._store.is_remote else _MIN_UNSAVED_COUNT_AT_CLOSE):
            self._store.save_snapshot()
