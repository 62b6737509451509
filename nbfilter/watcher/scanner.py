"""Schedules scans: of the files that events name, of new maildirs, and of everything periodically."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from posixpath import join, lexists

from nbfilter.config import MaildirSettings
from nbfilter.feedback.move_detection import REMOVED_RETENTION_SECONDS
from nbfilter.mail.folder_roles import FolderRoleResolver
from nbfilter.maildir import rewrite
from nbfilter.maildir.directory import Maildir, MaildirHandle, suppress_and_log_os_errors
from nbfilter.maildir.filenames import MESSAGE_DIRECTORIES
from nbfilter.maildir.path_template import PathTemplate
from nbfilter.watcher.index import MessageIndex
from nbfilter.watcher.inotify import InotifyEventSource
from nbfilter.watcher.reconciler import IndexReconciler

log = logging.getLogger(__name__)

_TIME_SLICE_SECONDS = 0.1


class MaildirScanner:
    """Keeps `index` up to date with the maildirs that match `path`. `maildirs` holds them by id."""

    def __init__(
        self,
        path: Path,
        settings: MaildirSettings,
        index: MessageIndex,
        roles: FolderRoleResolver,
        clock: Callable[[], float],
        heartbeat: Callable[[], None],
    ) -> None:
        self.maildirs: dict[int, Maildir] = {}
        self._template = PathTemplate(path)
        self._rescan_seconds = settings.rescan_seconds
        self._index = index
        self._clock = clock
        self._heartbeat = heartbeat
        self._reconciler = IndexReconciler(index, roles, heartbeat)
        self._events = InotifyEventSource(clock)
        self._pending_ids: dict[int, None] = {}  # an ordered set, used as a stack
        self._rescan_at = 0.0
        self._needs_discovery = True
        self._base_exists = True

    def close(self) -> None:
        """Stop reading events."""
        self._events.close()

    def wait_for_events(self, timeout_seconds: float) -> bool:
        """Return whether an event arrived within `timeout_seconds`."""
        return self._events.wait_for_events(timeout_seconds)

    @property
    def has_pending_scans(self) -> bool:
        """Whether `scan_pending` has maildirs left to scan."""
        return bool(self._pending_ids)

    def _request_full_rescan(self) -> None:
        """Make the periodic rescan due now, because events may have been lost."""
        self._rescan_at = 0.0

    def process_events(self) -> bool:
        """Reconcile the files that the queued events name, and return whether there were any."""
        if self._events.is_reader_dead:
            log.warning("The inotify reader thread terminated. Restarting it.")
            self._events.close()
            self._events = InotifyEventSource(self._clock)
            self._request_full_rescan()
        changes = self._events.take_changes()
        if changes.has_lost_events:
            self._request_full_rescan()
        for maildir_id in changes.changed_maildir_ids:
            # In a path without placeholders, a new directory may be an account or its Inbox.
            if maildir_id is None or self._template.is_single:
                self._needs_discovery = True
            if maildir_id is not None:
                self._prioritize_scan(maildir_id)
        for maildir_id, summaries in changes.file_events.items():
            if maildir := self.maildirs.get(maildir_id):
                self._heartbeat()
                with suppress_and_log_os_errors(maildir), MaildirHandle(maildir) as handle:
                    self._reconciler.apply_events(handle, maildir_id, summaries)
        return bool(changes.file_events)

    def scan_pending(self, is_history: bool = False) -> bool:
        """Scan maildirs for one time slice, and return whether any was pending. See `scan_maildir`."""
        if time.monotonic() >= self._rescan_at and not self._pending_ids:
            self._discover_maildirs()
            self._index.purge_removed(removed_before=self._clock() - REMOVED_RETENTION_SECONDS)
            self._index.record_activity(self._clock())
            self._pending_ids = dict.fromkeys(self.maildirs)
            self._rescan_at = time.monotonic() + self._rescan_seconds
        elif self._needs_discovery or (not self._base_exists and self._template.has_base_directory()):
            self._discover_maildirs()
        deadline = time.monotonic() + _TIME_SLICE_SECONDS
        if not self._pending_ids:
            return False
        while self._pending_ids and time.monotonic() < deadline:
            maildir_id, _ = self._pending_ids.popitem()
            if (maildir := self.maildirs.get(maildir_id)) and lexists(maildir.path):
                with suppress_and_log_os_errors(maildir), MaildirHandle(maildir) as handle:
                    self._scan_maildir(handle, maildir_id, is_history)
        return True

    def _prioritize_scan(self, maildir_id: int) -> None:
        self._pending_ids.pop(maildir_id, None)
        self._pending_ids[maildir_id] = None

    def _discover_maildirs(self) -> None:
        self._needs_discovery = False
        base_existed, self._base_exists = self._base_exists, self._template.has_base_directory()
        if base_existed and not self._base_exists:
            log.info("%s is missing or inaccessible. Waiting for it.", self._template.base)
        known_ids = self._index.get_maildir_ids()
        maildirs = {}
        for maildir in self._template.discover_maildirs(lambda path: self._events.add_watch(str(path))):
            self._heartbeat()
            maildir_id = known_ids.get(str(maildir.path)) or self._index.add_maildir(maildir.path)
            maildirs[maildir_id] = maildir
            # The search for accounts can replace watches of a single maildir, and a scan restores them.
            if maildir_id not in self.maildirs or self._template.is_single:
                self._prioritize_scan(maildir_id)
        for maildir_id in set(known_ids.values()) - maildirs.keys():
            self._reconciler.remove_maildir(maildir_id, self._clock())
        self.maildirs.clear()
        self.maildirs.update(maildirs)

    def _scan_maildir(self, handle: MaildirHandle, maildir_id: int, is_history: bool) -> None:
        """Watch each directory before listing it, so that no change is missed."""

        def watch_directory(directory: str) -> None:
            self._events.add_watch(join(handle.maildir.path, directory), maildir_id, directory)

        with suppress_and_log_os_errors(handle.maildir):
            rewrite.recover_rewrites(handle)
        folders = handle.list_folders(before_listing=watch_directory)
        for folder in folders:
            for directory in MESSAGE_DIRECTORIES:
                watch_directory(join(folder, directory))
        self._reconciler.scan_maildir(handle, maildir_id, folders, self._clock(), is_history)
