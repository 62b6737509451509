"""Reads tracked messages from their maildirs."""

import os
from collections.abc import Mapping
from posixpath import join

from nbfilter.errors import InputError
from nbfilter.feedback.interfaces import StoredMessage
from nbfilter.feedback.state import TrackedMessage
from nbfilter.mail.placeholders import is_placeholder
from nbfilter.maildir.directory import Maildir, MaildirHandle
from nbfilter.maildir.filenames import has_sync_uid, parse_flags, parse_unique_name
from nbfilter.maildir.keywords import read_keywords


class MaildirMessageSource:
    """The `MessageSource` for `maildirs`, by id. A location is a file; a storage id is (inode, mtime_ns)."""

    def __init__(self, maildirs: Mapping[int, Maildir]) -> None:
        self.maildirs = maildirs
        self._handle: MaildirHandle | None = None
        self._has_sync_state: dict[str, bool] = {}  # by folder of `_handle`

    def open_maildir(self, maildir_id: int) -> MaildirHandle:
        """Return a handle that is valid until another maildir is opened. Raise OSError on failure."""
        if maildir_id not in self.maildirs:
            raise FileNotFoundError("the maildir no longer exists")
        if self._handle is None or self._handle.maildir is not self.maildirs[maildir_id]:
            self.close()
            self._handle = MaildirHandle(self.maildirs[maildir_id])
        return self._handle

    def close(self) -> None:
        """Close the cached handle. Call it after each step, since folders can be renamed at any time."""
        if self._handle:
            self._handle.close()
        self._handle = None
        self._has_sync_state.clear()

    def read_file(self, message: TrackedMessage) -> tuple[bytes, os.stat_result]:
        """Return the content and the file status of `message`. Raise InputError for a placeholder.

        Every step reads through this method, so none can tag, move or train on a placeholder.
        """
        raw, status = self.open_maildir(message.account_id).read_file(join(message.folder, message.location))
        if is_placeholder(raw):
            raise InputError("the file is an mbsync placeholder for a message larger than MaxSize")
        return raw, status

    def read_message(self, message: TrackedMessage) -> StoredMessage:
        """Return the result of `read_file` in the form that the feedback processor uses."""
        raw, status = self.read_file(message)
        return StoredMessage(raw, (status.st_ino, status.st_mtime_ns), status.st_mtime)

    def read_keywords(self, message: TrackedMessage) -> set[str]:
        """Return the Dovecot keywords that the file name of `message` encodes."""
        return read_keywords(
            self.open_maildir(message.account_id), parse_flags(message.location), message.folder
        )

    def get_user(self, message: TrackedMessage) -> str | None:
        """Return the user of the maildir that holds `message`."""
        return self.open_maildir(message.account_id).maildir.user

    def is_synchronized(self, message: TrackedMessage) -> bool:
        """Return whether mbsync or offlineimap manages the file of `message`."""
        handle = self.open_maildir(message.account_id)
        if message.folder not in self._has_sync_state:
            self._has_sync_state[message.folder] = handle.has_sync_state(message.folder)
        return self._has_sync_state[message.folder] or has_sync_uid(message.location)

    @staticmethod
    def is_same_copy(earlier: TrackedMessage, arrival: TrackedMessage) -> bool:
        """Return whether both are the same file. Names change and inodes are reused, so neither suffices."""
        has_same_name = parse_unique_name(earlier.location) == parse_unique_name(arrival.location)
        if earlier.fingerprint.content_hash is None:  # never read; its inode is 0 if it was never listed
            return has_same_name and earlier.storage_id[0] in (0, arrival.storage_id[0])
        has_same_content = earlier.fingerprint.content_hash == arrival.fingerprint.content_hash
        return has_same_content and (has_same_name or earlier.storage_id == arrival.storage_id)

    def format_location(self, message: TrackedMessage) -> str:
        """Return the absolute path of `message`."""
        return str(self.maildirs[message.account_id].path / message.folder / message.location)
