"""Updates the index to match the files in the folders, without reading any message."""

import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from posixpath import join

from nbfilter.feedback.policy import get_initial_action, handle_flag_change
from nbfilter.feedback.state import PendingAction
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver
from nbfilter.maildir.directory import MaildirHandle, suppress_and_log_os_errors
from nbfilter.maildir.filenames import is_message, parse_unique_name
from nbfilter.watcher.index import MessageIndex, replace_file

type FileKey = tuple[str, str]  # folder and unique name


@dataclass
class FileEventSummary:
    """The file system events for one unique name in one folder."""

    first_event_at: float
    files: list[str] = field(default_factory=list)
    has_appeared: bool = False


@dataclass(frozen=True)
class IndexReconciler:
    """Records arrivals, renames and removals of files in `index`."""

    index: MessageIndex
    roles: FolderRoleResolver
    heartbeat: Callable[[], None]

    def apply_events(
        self, handle: MaildirHandle, maildir_id: int, summaries: Mapping[FileKey, FileEventSummary]
    ) -> None:
        """Reconcile only the files that `summaries` name."""
        for (folder, unique_name), summary in summaries.items():
            same_name_messages = self.index.find_by_name(maildir_id, unique_name)
            message = next(
                (
                    other
                    for other in same_name_messages
                    if other.folder == folder and other.removed_at is None
                ),
                None,
            )
            file, inode = "", 0
            with suppress_and_log_os_errors(handle.maildir):
                indexed_files = [message.location] if message else []
                file, inode = _find_existing_file(handle, folder, [*reversed(summary.files), *indexed_files])
            role, event_time = self.roles.get_role(folder), summary.first_event_at
            action = PendingAction.IDENTIFY_MOVE if same_name_messages else get_initial_action(role)
            if message and not file:
                self.index.mark_removed(message.id, event_time)
            elif message and file != message.location:
                self.index.save_message(handle_flag_change(replace_file(message, file), event_time))
            elif file and not message:
                self.index.add_file(maildir_id, folder, file, inode, action, event_time)
            elif not message and summary.has_appeared and is_message(summary.files[0]):
                # It has been moved again, but this folder determines the meaning of its next arrival.
                # Late events for a file that nbfilter filed must not be recorded as an arrival in the Inbox.
                if same_name_messages and role is FolderRole.INBOX:
                    continue
                self.index.add_file(maildir_id, folder, summary.files[0], None, action, event_time)

    def scan_maildir(
        self, handle: MaildirHandle, maildir_id: int, folders: list[str], now: float, is_history: bool
    ) -> None:
        """Reconcile a whole maildir. With `is_history`, unknown files are not treated as new mail."""
        if self._is_unchanged(handle, maildir_id, folders):
            return
        indexed = {
            (folder, parse_unique_name(file)): (message_id, file)
            for message_id, folder, file in self.index.list_files(maildir_id)
        }
        listing = self._list_messages(handle, folders)
        if missing_keys := indexed.keys() - listing.keys():
            # A directory listing can miss a file that is being renamed.
            listing |= self._list_messages(
                handle, sorted({folder for folder, _ in missing_keys} & set(folders))
            )
        for key in indexed.keys() - listing.keys():
            self.index.mark_removed(indexed[key][0], now)
        for key, (file, inode) in listing.items():
            self.heartbeat()
            if key not in indexed:
                role = self.roles.get_role(key[0])
                action = PendingAction.IDENTIFY_HISTORY if is_history else get_initial_action(role)
                self.index.add_file(maildir_id, key[0], file, inode, action, now)
            elif file != indexed[key][1] and (message := self.index.get_message(indexed[key][0])):
                self.index.save_message(handle_flag_change(replace_file(message, file), now))

    def remove_maildir(self, maildir_id: int, now: float) -> None:
        """Mark every message of a maildir that no longer exists as removed."""
        for message_id, _, _ in self.index.list_files(maildir_id):
            self.index.mark_removed(message_id, now)
        self.index.delete_maildir_if_empty(maildir_id)

    def _is_unchanged(self, handle: MaildirHandle, maildir_id: int, folders: list[str]) -> bool:
        """The fast path of the periodic rescan, which is most of an idle daemon's work."""
        files_by_folder = self.index.get_files_by_folder(maildir_id)
        try:
            for folder in folders:
                self.heartbeat()
                indexed, listed = (
                    files_by_folder.pop(folder, set()),
                    {file for file, _ in handle.list_files(folder)},
                )
                if indexed - listed or any(map(is_message, listed - indexed)):
                    return False
        except OSError:
            return False
        return not files_by_folder

    def _list_messages(self, handle: MaildirHandle, folders: list[str]) -> dict[FileKey, tuple[str, int]]:
        listing = {}
        for folder in folders:
            self.heartbeat()
            with suppress_and_log_os_errors(handle.maildir):
                for file, inode in handle.list_files(folder):
                    if is_message(file):
                        listing[folder, parse_unique_name(file)] = file, inode
        return listing


def _find_existing_file(handle: MaildirHandle, folder: str, files: list[str]) -> tuple[str, int]:
    """Return the first of `files` that is an existing message, and its inode, or else ("", 0)."""
    for file in filter(is_message, dict.fromkeys(files)):
        if (status := handle.stat(join(folder, file))) and stat.S_ISREG(status.st_mode):
            return file, status.st_ino
    return "", 0
