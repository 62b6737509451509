"""A read-only summary of an account, for `doctor`."""

from contextlib import closing
from typing import NamedTuple

from nbfilter.config import ImapAccount, MaildirSettings
from nbfilter.feedback.interfaces import SourceError
from nbfilter.imap.connection import INBOX, CommandError, ImapConnection
from nbfilter.imap.credentials import read_secret
from nbfilter.imap.folders import find_target_folder, resolve_folders
from nbfilter.mail.folder_roles import FolderRoleResolver, decode_utf7


class AccountSummary(NamedTuple):
    """What determines how an account is filtered."""

    junk_folder: str | None
    has_idle: bool
    can_remove_original: bool  # after filing: the server has MOVE or UIDPLUS


def summarize_account(account: ImapAccount, settings: MaildirSettings) -> AccountSummary:
    """Log in to `account`, and return its summary. Raise NBFilterError on failure."""
    roles = FolderRoleResolver(settings)
    with closing(ImapConnection(account, read_secret(account))) as connection:
        try:
            connection.examine_folder(INBOX)
            junk_folder = find_target_folder(resolve_folders(connection.list_folders(), roles), roles, None)
        except CommandError as error:
            raise SourceError(str(error)) from None
        return AccountSummary(
            junk_folder and decode_utf7(junk_folder),
            connection.has_capability("IDLE"),
            connection.has_capability("MOVE") or connection.has_capability("UIDPLUS"),
        )
