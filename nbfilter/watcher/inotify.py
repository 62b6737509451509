"""File system events. They only select the files to check; the directories are authoritative.

This uses watchdog's inotify reader without its Observer. An Observer either takes a thread for
each directory, or watches a whole tree (all of /home, and every tmp/), and it holds all events
back for half a second after a file leaves that tree.
"""

import errno
import logging
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from watchdog.observers.inotify_c import (
    CallbackId,
    InotifyConstants,
    InotifyEvent,
    InotifyFD,
    Mask,
    WatchCallback,
    WatchDescriptor,
)

from nbfilter.maildir.filenames import MESSAGE_DIRECTORIES, parse_unique_name
from nbfilter.watcher.reconciler import FileEventSummary, FileKey

log = logging.getLogger(__name__)

_ARRIVAL_MASK = InotifyConstants.IN_CREATE | InotifyConstants.IN_MOVED_TO
_REMOVAL_MASK = InotifyConstants.IN_DELETE | InotifyConstants.IN_MOVED_FROM | InotifyConstants.IN_MOVE_SELF
_WATCH_MASK = Mask(_ARRIVAL_MASK | _REMOVAL_MASK | InotifyConstants.IN_ONLYDIR)
_EVENT_BATCH_SIZE = 5000


@dataclass
class FileSystemChanges:
    """A batch of events: those for message files, and the maildirs whose directories changed."""

    file_events: dict[int, dict[FileKey, FileEventSummary]] = field(default_factory=dict)  # by maildir id
    changed_maildir_ids: set[int | None] = field(default_factory=set)  # None: the set of maildirs itself
    has_lost_events: bool = False


class InotifyEventSource(WatchCallback):
    """Queues inotify events from a reader thread, with their times from `clock`."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._queue: deque[tuple[InotifyEvent, float]] = deque()
        self._watches: dict[WatchDescriptor, tuple[int | None, str, str]] = {}
        self._has_events = threading.Event()
        self._has_warned = False
        self._reader: InotifyFD | None = None
        try:
            self._reader = InotifyFD()
            self._reader.start()
        except OSError as error:
            self._warn_once(error)

    @property
    def is_reader_dead(self) -> bool:
        """Whether the reader thread was started and has terminated."""
        return self._reader is not None and not self._reader.is_alive()

    def close(self) -> None:
        """Stop the reader thread."""
        if self._reader:
            self._reader.stop()
            self._reader.join()

    def add_watch(self, path: str, maildir_id: int | None = None, directory: str = "") -> None:
        """Watch `path`, which is `directory` in a maildir or, without `maildir_id`, a template level."""
        if self._reader is None:
            return
        try:
            # Watching again is how a replaced directory is picked up, but watchdog warns of it.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                descriptor = self._reader.add_callback(os.fsencode(path), _WATCH_MASK, self, CallbackId(0))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                self._warn_once(error)
        else:
            folder, _, basename = directory.rpartition("/")
            self._watches[descriptor] = (maildir_id, folder, basename)

    def wait_for_events(self, timeout_seconds: float) -> bool:
        """Return whether an event was queued within `timeout_seconds`."""
        return self._has_events.wait(timeout_seconds)

    def take_changes(self) -> FileSystemChanges:
        """Remove one batch of events from the queue, and return its summary."""
        changes = FileSystemChanges()
        for event, event_time in self._drain_queue():
            if event.is_queue_overflow:
                changes.has_lost_events = True
            elif watch := self._watches.get(event.wd):
                maildir_id, folder, directory = watch
                if not event.name:  # the watched directory itself was moved or deleted
                    changes.changed_maildir_ids |= {maildir_id} if directory else {maildir_id, None}
                    if event.is_ignored:
                        del self._watches[event.wd]
                elif event.is_directory:
                    changes.changed_maildir_ids.add(maildir_id)
                elif maildir_id is not None and directory in MESSAGE_DIRECTORIES:
                    file = f"{directory}/{os.fsdecode(event.name)}"
                    summary = changes.file_events.setdefault(maildir_id, {}).setdefault(
                        (folder, parse_unique_name(file)), FileEventSummary(event_time)
                    )
                    summary.files.append(file)
                    summary.has_appeared |= bool(event.mask & _ARRIVAL_MASK)
        return changes

    def on_event(self, event: InotifyEvent) -> None:
        """Queue `event`, if it is relevant. The reader thread calls this."""
        watch = self._watches.get(event.wd)
        # Server indexes and temporary copies change often, and are irrelevant.
        if event.name and not event.is_directory and watch and watch[2] not in MESSAGE_DIRECTORIES:
            return
        self._queue.append((event, self._clock()))
        if not self._has_events.is_set():
            self._has_events.set()

    def on_watch_deleted(self, wd: WatchDescriptor) -> None:
        """Queue the deletion of the watch `wd`."""
        self.on_event(InotifyEvent(wd, InotifyConstants.IN_IGNORED, 0, b""))

    def on_queue_overflow(self) -> None:
        """Do nothing: watchdog calls `on_events_lost` next."""
        return

    def on_events_lost(self) -> None:
        """Queue an overflow, which causes a full rescan."""
        self.on_event(InotifyEvent(WatchDescriptor(-1), InotifyConstants.IN_Q_OVERFLOW, 0, b""))

    def _drain_queue(self) -> Iterator[tuple[InotifyEvent, float]]:
        self._has_events.clear()
        for _ in range(min(len(self._queue), _EVENT_BATCH_SIZE)):
            yield self._queue.popleft()
        if self._queue:
            self._has_events.set()

    def _warn_once(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Cannot watch every folder (%s), so some changes wait for the periodic rescan. "
                "Raise fs.inotify.max_user_watches or max_user_instances.",
                error,
            )
