"""Delivery into maildirs, for a proxy without a next hop."""

import errno
import io
import re
from contextlib import suppress
from posixpath import join

from nbfilter.config import MaildirSettings
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver
from nbfilter.mail.tagging import TaggedMessage
from nbfilter.maildir.directory import Maildir, MaildirHandle, sync_and_close
from nbfilter.maildir.filenames import generate_unique_name
from nbfilter.maildir.folders import find_or_create_folder, should_file
from nbfilter.maildir.path_template import PathTemplate
from nbfilter.maildir.quota import record_quota_usage

_CHUNK_BYTES = 1 << 18


class MaildirDelivery:
    """The `LocalDelivery` for the maildirs of `settings`."""

    def __init__(self, settings: MaildirSettings) -> None:
        self._template = PathTemplate(settings.path) if settings.path else None
        self._settings = settings
        self._roles = FolderRoleResolver(settings)

    def get_user(self, address: str) -> str | None:
        """Return the normalized user of `address`, or None for a single maildir or an unknown recipient."""
        with suppress(OSError):
            if maildir := self._find_maildir(address):
                return maildir.user
        return None

    def has_mailbox(self, address: str) -> bool:
        """Return whether `address` has a maildir. On an I/O error, accept: mail is deferred, not bounced."""
        try:
            return self._find_maildir(address) is not None
        except OSError:
            return True

    def get_destination(self, address: str) -> str:
        """Return an identifier that is equal for recipients that share a maildir."""
        with suppress(OSError):
            if maildir := self._find_maildir(address):
                return str(maildir.path)
        return f"<{address}>"

    def deliver_message(self, address: str, sender: str, tagged: TaggedMessage) -> None:
        """Durably store `tagged` for `address`, with `sender` as Return-Path, or raise OSError."""
        maildir = self._find_maildir(address)
        if maildir is None or self._template is None:
            raise FileNotFoundError(errno.ENOENT, "the recipient has no maildir", address)
        if not maildir.subdirectories:
            maildir.base.mkdir(0o700, parents=True, exist_ok=True)
        return_path = re.sub(r"[\x00-\x1f]|^<|>$", "", sender).encode(errors="surrogateescape")
        content = _convert_to_lf(b"Return-Path: <%s>\n%s" % (return_path, tagged.header_block), tagged.body)
        with MaildirHandle(maildir) as handle:
            folder, result = self._find_or_create_inbox(handle), tagged.result
            if should_file(self._settings, result.verdict, result.category):
                folder = find_or_create_folder(
                    handle, self._roles, result.category, self._template.discover_maildirs()
                )
            name = generate_unique_name(content, self._roles.get_role(folder))
            temporary_path = join(folder, "tmp", name)
            try:
                sync_and_close(handle.create_file(temporary_path, content))
                handle.rename(temporary_path, join(folder, "new", name))
            except OSError:
                handle.remove(temporary_path)
                raise
            handle.sync_directory(join(folder, "new"))
            record_quota_usage(handle, len(content), 1)

    def _find_maildir(self, address: str) -> Maildir | None:
        if not self._template:
            return None
        delimiters, postmaster = self._settings.recipient_delimiter, self._settings.postmaster
        maildir = self._template.find_maildir(address, delimiters)
        if not maildir and postmaster and address.partition("@")[0].lower() == "postmaster":
            return self._template.find_maildir(postmaster, delimiters)
        return maildir

    def _find_or_create_inbox(self, handle: MaildirHandle) -> str:
        """Return the top directory, or the separate Inbox folder that sync tools use."""
        folders = [] if handle.stat("new") else handle.list_folders()
        inbox = next((folder for folder in folders if self._roles.get_role(folder) is FolderRole.INBOX), "")
        handle.create_folder(inbox)
        return inbox


def _convert_to_lf(head: bytes, body: memoryview) -> bytes:
    """Join `head` and `body` with LF line endings, in chunks, so that a large message is copied only once."""
    content = io.BytesIO()
    content.write(head.replace(b"\r\n", b"\n"))
    start = 0
    while start < len(body):
        end = start + _CHUNK_BYTES
        end += bytes(body[end - 1 : end + 1]) == b"\r\n"
        content.write(bytes(body[start:end]).replace(b"\r\n", b"\n"))
        start = end
    return content.getvalue()
