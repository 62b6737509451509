"""Maildir++ quota accounting: each line of `maildirsize` after the first adds bytes and messages."""

import os
import stat

from nbfilter.maildir.directory import MaildirHandle, suppress_and_log_os_errors

QUOTA_FILENAME = "maildirsize"

_APPEND_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK


def record_quota_usage(handle: MaildirHandle, byte_count: int, message_count: int) -> None:
    """Add `byte_count` and `message_count` to the maildir's usage, if the mail server keeps a quota file.

    A failure is only logged, because the message is already stored.
    """
    with suppress_and_log_os_errors(handle.maildir):
        if not (byte_count or message_count) or not handle.stat(QUOTA_FILENAME):
            return
        descriptor = os.open(QUOTA_FILENAME, _APPEND_FLAGS, dir_fd=handle.root_descriptor)
        try:
            status = os.fstat(descriptor)
            # A hard link could be a file outside the maildir, and an empty file lacks the quota line.
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size:
                os.write(descriptor, b"%d %d\n" % (byte_count, message_count))
        finally:
            os.close(descriptor)
