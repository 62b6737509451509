"""Classifies new mail in the Inbox, stores the verdict as a keyword, and files it in Junk or a category.

The FILE action, with its target, is on disk before the server is asked to move a message, and stays on the
removed record. The move is therefore recognized as nbfilter's own even if the reply is lost.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from nbfilter.config import MaildirSettings
from nbfilter.feedback.policy import handle_classified
from nbfilter.feedback.scheduling import RetryScheduler, iterate_with_deadline
from nbfilter.feedback.state import PendingAction, TrackedMessage
from nbfilter.filter import Filter
from nbfilter.imap.connection import CommandError, ImapConnection
from nbfilter.imap.folders import create_target_folder, find_target_folder
from nbfilter.imap.index import AccountIndex, Location, update_location
from nbfilter.imap.scanner import AccountScanner
from nbfilter.imap.source import VERDICT_KEYWORDS, ImapMessageSource
from nbfilter.mail.folder_roles import FolderRoleResolver
from nbfilter.maildir.folders import should_file

log = logging.getLogger(__name__)

_BATCH_SIZE = 64
_TIME_SLICE_SECONDS = 0.5
# The server may still be executing the command of a dropped connection, so its result is checked later.
RECOVERY_DELAY_SECONDS = 10.0


@dataclass(frozen=True)
class AccountFiler:
    """Executes the TAG and FILE actions in `index`. Without `settings.file`, it changes nothing."""

    mail_filter: Filter
    settings: MaildirSettings
    roles: FolderRoleResolver
    connection: ImapConnection
    index: AccountIndex
    source: ImapMessageSource
    scanner: AccountScanner
    clock: Callable[[], float]

    def file_due_messages(self) -> bool:
        """Process one batch, and return whether any message was due."""
        actions = (PendingAction.FILE, PendingAction.TAG) if self.settings.file else (PendingAction.TAG,)
        messages = [*self.index.list_due(action, self.clock(), _BATCH_SIZE) for action in actions]
        for message in iterate_with_deadline(messages, _TIME_SLICE_SECONDS, lambda: None):
            try:
                if message.pending_action is PendingAction.TAG:
                    self._classify_message(message)
                else:
                    self._resume_filing(message)
            except Exception as error:
                current = self.index.get_message(message.id) or message  # it may have become FILE
                RetryScheduler(self.index, self.source, self.clock).schedule_retry(current, error)
            self.index.commit()
        return bool(messages)

    def _classify_message(self, message: TrackedMessage) -> None:
        raw, user = self.source.read_message(message).raw, self.source.get_user(message)
        result = self.mail_filter.classify_and_tag(raw, user, via="imap").result
        message = update_location(message, verdict=result.verdict)
        category = None if result.verdict == "spam" else result.category
        is_filed = should_file(replace(self.settings, file=True), result.verdict, category)
        if not self.settings.file:
            if is_filed:
                log.info(
                    "Dry run: would move %r to %s", self.source.format_location(message), category or "Junk"
                )
        elif self.settings.tag:
            with suppress(CommandError):  # the keyword is optional
                uid = self.source.select_folder(message, is_writable=True)
                if self.connection.allows_keywords:
                    self.connection.add_keyword(uid, VERDICT_KEYWORDS[result.verdict])
        if is_filed and self.settings.file:
            target = self._find_or_create_target(category)
            min_target_uid = self.connection.get_status(target).uid_next
            self._move_if_unread(update_location(message, target=target, min_target_uid=min_target_uid))
        else:
            self._mark_classified(message)

    def _resume_filing(self, message: TrackedMessage) -> None:
        """Complete a filing that failed or was interrupted, without making a second copy."""
        location = Location.parse(message.location)
        if location.target is None:  # the user moved it back before it was seen in the target
            action = PendingAction.TRAIN_HAM if location.verdict == "spam" else None
            self.index.save_message(replace(message, pending_action=action))
        elif location.target not in (folder.name for folder in self.scanner.folders):
            self.index.save_message(replace(message, pending_action=PendingAction.TAG))
        elif self._has_copy(message, location.target, location.min_target_uid):
            self._save_intent(message, location.target)
            self.connection.remove_original(self.source.select_folder(message, is_writable=True))
        else:
            self._move_if_unread(message)

    def _has_copy(self, message: TrackedMessage, target: str, min_uid: int) -> bool:
        """Return whether `target` has the exact content of `message` at `min_uid` or later."""
        raw = self.source.read_message(message).raw
        self.connection.examine_folder(target)
        uids = {uid for uid in self.connection.search_uids("UNDELETED") if uid >= min_uid}
        sizes = self.connection.fetch_items(uids, ["RFC822.SIZE"])
        uids = {uid for uid, items in sizes if items.get(b"RFC822.SIZE") == message.storage_id[0]}
        return any(
            items.get(b"BODY[]") == raw for _, items in self.connection.fetch_items(uids, ["BODY.PEEK[]"])
        )

    def _move_if_unread(self, message: TrackedMessage) -> None:
        target = Location.parse(message.location).target or ""
        uid = self.source.select_folder(message, is_writable=True)
        if uid in self.connection.search_uids("UID", str(uid), "UNSEEN", "UNDELETED"):
            self._save_intent(message, target)
            self.connection.move_message(uid, target)
        else:
            self._mark_classified(update_location(message, target=None))

    def _save_intent(self, message: TrackedMessage, target: str) -> None:
        due_at = self.clock() + RECOVERY_DELAY_SECONDS
        self.index.save_message(replace(message, pending_action=PendingAction.FILE, due_at=due_at))
        self.index.commit_durably()
        self.scanner.request_scan(message.folder, target)

    def _mark_classified(self, message: TrackedMessage) -> None:
        self.index.save_message(handle_classified(message, self.clock()))

    def _find_or_create_target(self, category: str | None) -> str:
        target = find_target_folder(self.scanner.folders, self.roles, category)
        if target is None:
            self.scanner.refresh_folders()
            if not find_target_folder(self.scanner.folders, self.roles, category):
                create_target_folder(self.connection, self.roles, category)
                self.scanner.refresh_folders()
            target = find_target_folder(self.scanner.folders, self.roles, category)
        if target is None:
            raise CommandError(f"the server does not list the new folder {category or 'Junk'!r}")
        return target
