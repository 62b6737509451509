"""Updates the index to match the folders on the server, without downloading any message."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from nbfilter.feedback.move_detection import REMOVED_RETENTION_SECONDS
from nbfilter.feedback.policy import get_initial_action, handle_flag_change
from nbfilter.feedback.state import MessageFlags, PendingAction
from nbfilter.imap import history
from nbfilter.imap.connection import INBOX, CommandError, FolderStatus, ImapConnection
from nbfilter.imap.folders import Folder, resolve_folders
from nbfilter.imap.history import ListedMessage
from nbfilter.imap.index import AccountIndex, Location, update_location
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver, decode_utf7
from nbfilter.util.error_reporting import ErrorReporter

log = logging.getLogger(__name__)

POLL_SECONDS = 10.0
_FULL_SCAN_SECONDS = 300.0
_FIRST_SCAN_KEY = b"account"


@dataclass
class _FolderCache:
    """The indexed messages of a folder by UID, and the result of its previous scan."""

    message_ids: dict[int, int] = field(default_factory=dict)
    unseen_uids: set[int] = field(default_factory=set)
    flagged_uids: set[int] = field(default_factory=set)
    all_uids: set[int] = field(default_factory=set)  # including those that are marked as deleted

    def get_flags(self, uid: int) -> MessageFlags:
        flags = MessageFlags.NONE if uid in self.unseen_uids else MessageFlags.SEEN
        return flags | MessageFlags.FLAGGED if uid in self.flagged_uids else flags


@dataclass
class _ScanResult:
    now: float
    arrivals: list[ListedMessage] = field(default_factory=list)
    history: list[ListedMessage] = field(default_factory=list)
    has_removals: bool = False  # other than by nbfilter's own moves


class AccountScanner:
    """Records arrivals, flag changes and removals in `index`. A message marked as deleted counts as removed.

    After an exception, discard the scanner and the uncommitted changes of the index.
    """

    def __init__(
        self,
        account_name: str,
        connection: ImapConnection,
        index: AccountIndex,
        roles: FolderRoleResolver,
        clock: Callable[[], float],
    ) -> None:
        self.folders: list[Folder] = []
        self._account_name = account_name
        self._connection = connection
        self._index = index
        self._roles = roles
        self._clock = clock
        self._caches: dict[str, _FolderCache] = {}
        self._changed_names: set[str] = set()
        self._folder_errors: dict[str, ErrorReporter] = defaultdict(
            lambda: ErrorReporter(log, "A folder is skipped: %s")
        )
        self._poll_at = self._full_scan_at = 0.0

    @property
    def seconds_until_poll(self) -> float:
        """The time until `scan_folders` polls the folders again."""
        return self._poll_at - time.monotonic()

    def request_scan(self, *names: str) -> None:
        """Make the next `scan_folders` scan the folders with `names`."""
        self._changed_names.update(names)

    def check_inbox(self) -> bool:
        """Select the Inbox, and return whether it has changed since its last scan."""
        return self._connection.examine_folder(INBOX) != self._index.folder_statuses.get(INBOX)

    def refresh_folders(self) -> None:
        """List the folders again, and remove the messages of those that no longer exist."""
        self.folders = resolve_folders(self._connection.list_folders(), self._roles)
        for folder in self.folders:
            self._index.save_folder(folder)
        for name in self._index.folder_statuses.keys() - {folder.name for folder in self.folders}:
            if self._index.folder_statuses[name] != FolderStatus():
                self._clear_folder(name, self._clock())

    def scan_folders(self) -> bool:
        """Scan the folders that have changed or are due, and return whether any message arrived."""
        is_poll, is_full = self.seconds_until_poll <= 0, time.monotonic() >= self._full_scan_at
        if not (is_poll or self._changed_names):
            return False
        result = _ScanResult(self._clock())
        forced_names, self._changed_names = self._changed_names, set()
        if is_full:
            self.refresh_folders()
            self._index.purge_removed(removed_before=result.now - REMOVED_RETENTION_SECONDS)
            self._index.record_activity(result.now)
        if not self._connection.has_capability("CONDSTORE"):  # the status does not reflect every flag
            forced_names |= {
                folder.name
                for folder in self.folders
                if is_full or (is_poll and folder.role is FolderRole.JUNK)
            }
        due_folders = [
            folder
            for folder in self.folders
            if is_full or folder.name in forced_names or (is_poll and folder.role is not FolderRole.OTHER)
        ]
        self._scan_changed(due_folders, forced_names, result)
        if result.has_removals and not is_full:  # the messages may have been moved to any folder
            self.refresh_folders()
            self._scan_changed(
                [folder for folder in self.folders if folder not in due_folders], set(), result
            )
        self._add_messages(result)
        if is_full:
            self._index.mark_scan_complete(_FIRST_SCAN_KEY)
            self._full_scan_at = time.monotonic() + _FULL_SCAN_SECONDS
        if is_poll:
            self._poll_at = time.monotonic() + POLL_SECONDS
        return bool(result.arrivals or result.history)

    def _scan_changed(self, folders: Iterable[Folder], forced_names: set[str], result: _ScanResult) -> None:
        is_first_scan = not self._index.is_scan_complete(_FIRST_SCAN_KEY)
        for folder in folders:
            if is_first_scan:  # no UIDVALIDITY matches, so the contents are history whenever they are read
                self._index.save_folder_status(folder.name, FolderStatus())
            try:
                status = self._connection.get_status(folder.name)
                if folder.name in forced_names or status != self._index.folder_statuses.get(folder.name):
                    self._scan_folder(folder, status, result)
                self._folder_errors[folder.name].clear()
            except CommandError as error:
                if folder.name == INBOX:
                    raise
                description = f"{decode_utf7(folder.name)!r} of {self._account_name}: {error}"
                self._folder_errors[folder.name].report(description.partition(" (0.")[0])  # Dovecot's timing

    def _scan_folder(self, folder: Folder, earlier_status: FolderStatus, result: _ScanResult) -> None:
        """Scan `folder`. `earlier_status` is stored, so a change during the scan causes another one."""
        status = self._connection.examine_folder(folder.name)
        indexed_status = self._index.folder_statuses.get(folder.name)
        is_history = indexed_status is not None and indexed_status.uid_validity != status.uid_validity
        if is_history:
            self._clear_folder(folder.name, result.now)
        previous = self._load_cache(folder.name)
        current = _FolderCache(previous.message_ids, all_uids=self._list_uids(previous.all_uids, status))
        current.unseen_uids = self._connection.search_uids("UNSEEN")
        current.flagged_uids = self._connection.search_uids("FLAGGED")
        uids = current.all_uids - self._connection.search_uids("DELETED")
        new_messages = [
            ListedMessage(
                folder, uid, current.get_flags(uid), items[b"RFC822.SIZE"], int(stored_at.timestamp())
            )
            for uid, items in self._connection.fetch_items(
                uids - current.message_ids.keys(), ["RFC822.SIZE", "INTERNALDATE"]
            )
            if (stored_at := items.get(b"INTERNALDATE")) and b"RFC822.SIZE" in items
        ]
        (result.history if is_history else result.arrivals).extend(new_messages)
        for uid in current.message_ids.keys() - uids:
            message = self._index.get_message(message_id := current.message_ids.pop(uid))
            result.has_removals |= message is not None and message.pending_action is not PendingAction.FILE
            self._index.mark_removed(message_id, result.now)
        changed_uids = (
            previous.unseen_uids ^ current.unseen_uids | previous.flagged_uids ^ current.flagged_uids
        )
        for uid in changed_uids & current.message_ids.keys():
            self._update_flags(current.message_ids[uid], current.get_flags(uid), result.now)
        self._caches[folder.name] = current
        self._index.save_folder_status(folder.name, earlier_status._replace(uid_validity=status.uid_validity))

    def _list_uids(self, previous_uids: set[int], status: FolderStatus) -> set[int]:
        """Return all UIDs. If the message count shows that none was expunged, request only the new ones."""
        if previous_uids and status.uid_next:
            new_uids = self._connection.search_uids("UID", f"{max(previous_uids) + 1}:*")
            uids = previous_uids | {uid for uid in new_uids if uid < status.uid_next}
            if len(uids) == status.message_count:
                return uids
        return self._connection.search_uids("ALL")

    def _load_cache(self, name: str) -> _FolderCache:
        if name not in self._caches:
            cache = self._caches[name] = _FolderCache()
            for message_id, location in self._index.list_locations(name):
                cache.message_ids[location.uid] = message_id
                if MessageFlags.SEEN not in location.flags:
                    cache.unseen_uids.add(location.uid)
                if MessageFlags.FLAGGED in location.flags:
                    cache.flagged_uids.add(location.uid)
        return self._caches[name]

    def _clear_folder(self, name: str, now: float) -> None:
        for message_id in self._load_cache(name).message_ids.values():
            self._index.mark_removed(message_id, now)
        self._caches[name] = _FolderCache()
        self._index.save_folder_status(name, FolderStatus())

    def _update_flags(self, message_id: int, flags: MessageFlags, now: float) -> None:
        if message := self._index.get_message(message_id):
            message = update_location(message, flags=flags)
            # A filing that has started may have made a copy, so only the filer can cancel it.
            is_filing = message.pending_action is PendingAction.FILE
            self._index.save_message(message if is_filing else handle_flag_change(message, now))

    def _add_messages(self, result: _ScanResult) -> None:
        selected = history.select_recent(filter(history.can_train, result.history))
        if selected:
            log.info(
                "%s: downloading %d of %d existing messages for training (%.1f MB; the limit is %d MB)",
                *(self._account_name, len(selected), len(result.history)),
                *(sum(message.size for message in selected) / 2**20, history.MAX_HISTORY_BYTES >> 20),
            )
        for message in result.history:
            self._add_message(
                message, PendingAction.IDENTIFY_HISTORY if message in selected else None, result
            )
        selected = history.select_recent(result.arrivals)  # a renamed folder is not downloaded whole
        for message in result.arrivals:
            is_read = message in selected or message.folder.role in (FolderRole.INBOX, FolderRole.JUNK)
            self._add_message(message, get_initial_action(message.folder.role) if is_read else None, result)

    def _add_message(self, message: ListedMessage, action: PendingAction | None, result: _ScanResult) -> None:
        folder, storage_id = message.folder, (message.size, message.stored_at)
        copies = self._index.find_locations(storage_id)
        location = Location(
            message.uid,
            message.flags,
            verdict=next((copy.verdict for copy in copies if copy.verdict), None),
            is_filed_in_category=bool(folder.category) and any(copy.target == folder.name for copy in copies),
        )
        message_id = self._index.add_message(folder.name, location, storage_id, action, result.now)
        self._caches[folder.name].message_ids[message.uid] = message_id
