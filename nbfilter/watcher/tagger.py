"""Tags new mail in the Inbox, and files it in Junk or in a category."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from posixpath import join

from nbfilter.classifier.analyzer import batch_messages
from nbfilter.config import MaildirSettings
from nbfilter.feedback.policy import handle_classified
from nbfilter.feedback.scheduling import RetryScheduler, iterate_with_deadline
from nbfilter.feedback.state import PendingAction, TrackedMessage
from nbfilter.filter import Filter
from nbfilter.mail.folder_roles import FolderRoleResolver
from nbfilter.mail.tagging import SignedVerdict, TaggedMessage
from nbfilter.maildir.directory import MaildirHandle, suppress_and_log_os_errors
from nbfilter.maildir.filenames import (
    format_file,
    generate_unique_name,
    has_size,
    parse_flags,
    parse_info_delimiter,
    parse_size,
    parse_unique_name,
)
from nbfilter.maildir.folders import find_or_create_folder, should_file
from nbfilter.maildir.keywords import translate_keywords
from nbfilter.maildir.quota import record_quota_usage
from nbfilter.maildir.rewrite import Rewrite, execute_rewrites, recover_rewrites
from nbfilter.util.iteration import process_isolating_errors
from nbfilter.watcher.index import MessageIndex, replace_file
from nbfilter.watcher.source import MaildirMessageSource

_BATCH_SIZE = 128
_BATCH_BYTES = 32 << 20
_TIME_SLICE_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class _LoadedMessage:
    message: TrackedMessage
    user: str | None
    raw: bytes
    status: os.stat_result
    signed_verdict: SignedVerdict | None


@dataclass(frozen=True, slots=True)
class _RewritePlan:
    before: TrackedMessage
    after: TrackedMessage
    rewrite: Rewrite


class MaildirTagger:
    """Executes the TAG and FILE actions in `index`."""

    def __init__(
        self,
        mail_filter: Filter,
        settings: MaildirSettings,
        roles: FolderRoleResolver,
        index: MessageIndex,
        source: MaildirMessageSource,
        clock: Callable[[], float],
        heartbeat: Callable[[], None],
    ) -> None:
        self._filter = mail_filter
        self._settings = settings
        self._roles = roles
        self._index = index
        self._source = source
        self._clock = clock
        self._heartbeat = heartbeat
        self._retries = RetryScheduler(index, source, clock)
        self._target_folders: dict[str | None, str] = {}  # of the current maildir, by category; None is Junk

    def tag_due_messages(self) -> bool:
        """Process one batch, and return whether any message was due."""
        actions, get_maildir_id = (PendingAction.FILE, PendingAction.TAG), attrgetter("account_id")
        due_messages = [*self._index.list_due(action, self._clock(), _BATCH_SIZE) for action in actions]
        groups = groupby(sorted(due_messages, key=get_maildir_id), get_maildir_id)
        for _, messages in iterate_with_deadline(groups, _TIME_SLICE_SECONDS, self._heartbeat):
            self._target_folders.clear()
            plans: list[_RewritePlan] = []
            for batch in batch_messages(self._load_messages(messages), lambda loaded: len(loaded.raw)):
                plans += process_isolating_errors(self._plan_batch, batch, self._handle_error)
                if sum(len(plan.rewrite.content or b"") for plan in plans) > _BATCH_BYTES:
                    break
            if plans:
                self._execute_plans(plans)
        return bool(due_messages)

    def _load_messages(self, messages: Iterable[TrackedMessage]) -> Iterator[_LoadedMessage]:
        for message in iterate_with_deadline(messages, _TIME_SLICE_SECONDS, self._heartbeat):
            with self._retries.retry_on_error(message):
                if self._settings.tag or self._settings.file or self._settings.file_categories:
                    (raw, status), user = self._source.read_file(message), self._source.get_user(message)
                    yield _LoadedMessage(message, user, raw, status, self._filter.read_signed_verdict(raw))
                else:
                    self._mark_classified(message)

    def _mark_classified(self, message: TrackedMessage) -> None:
        self._index.save_message(handle_classified(message, self._clock()))

    def _handle_error(self, loaded: _LoadedMessage, error: Exception) -> list[_RewritePlan]:
        self._retries.schedule_retry(loaded.message, error)
        return []

    def _plan_batch(self, batch: Sequence[_LoadedMessage]) -> list[_RewritePlan]:
        untagged = [loaded for loaded in batch if not loaded.signed_verdict]
        contents, users = [loaded.raw for loaded in untagged], [loaded.user for loaded in untagged]
        tagged_messages = iter(self._filter.classify_and_tag_many(contents, users, via="watcher"))
        plans = []
        for loaded in batch:
            with self._retries.retry_on_error(loaded.message):
                if plan := self._plan_rewrite(loaded, loaded.signed_verdict or next(tagged_messages)):
                    plans.append(plan)
                else:
                    self._mark_classified(loaded.message)
        return plans

    def _plan_rewrite(
        self, loaded: _LoadedMessage, result: TaggedMessage | SignedVerdict
    ) -> _RewritePlan | None:
        """Return the change to the file of `loaded`, or None if it needs none."""
        message = loaded.message
        handle, is_synchronized = (
            self._source.open_maildir(message.account_id),
            self._source.is_synchronized(message),
        )
        tagged, verdict, category = self._resolve_result(loaded, result)
        is_filed = should_file(self._settings, verdict, category)
        # A sync tool needs the name kept and Dovecot needs it changed, so mail under both is only filed.
        if not is_filed and (not tagged or (is_synchronized and _is_served_by_imap(handle, message))):
            return None
        content = bytes(tagged) if tagged else None
        folder, file, flags = message.folder, message.location, parse_flags(message.location)
        info_delimiter = parse_info_delimiter(file)
        if is_filed:
            folder = self._get_target_folder(handle, category)
            flags = translate_keywords(handle, flags, message.folder, folder, loaded.status.st_ctime)
            file = format_file(parse_unique_name(file), flags, info_delimiter)
            # A new name also drops a sync tool's UID, which would stop it from syncing the target folder.
            needs_new_name = bool(content or is_synchronized or category or handle.stat(join(folder, file)))
        else:
            needs_new_name = not is_synchronized
        role = self._roles.get_role(folder)
        if needs_new_name:
            file = format_file(generate_unique_name(content or loaded.raw, role), flags, info_delimiter)
        fingerprint = replace(message.fingerprint, nonce=tagged.nonce) if tagged else message.fingerprint
        return _RewritePlan(
            before=replace(message, pending_action=PendingAction.FILE) if is_filed else message,
            after=replace(replace_file(message, file), folder=folder, role=role, fingerprint=fingerprint),
            rewrite=Rewrite(
                join(message.folder, message.location), join(folder, file), content, loaded.status
            ),
        )

    def _resolve_result(
        self, loaded: _LoadedMessage, result: TaggedMessage | SignedVerdict
    ) -> tuple[TaggedMessage | None, str, str | None]:
        """Return the tagged message (None to keep the content), the verdict and the category."""
        if isinstance(result, TaggedMessage):
            return result if self._settings.tag else None, result.result.verdict, result.result.category
        if result.verdict == "spam":
            # The tag may predate a label or a sent message, or have been computed for the global user.
            current = self._filter.classify(loaded.raw, loaded.user)
            if current.verdict == "ham" and current.reason:
                return None, "ham", result.category
        return None, result.verdict, result.category

    def _get_target_folder(self, handle: MaildirHandle, category: str | None) -> str:
        if category not in self._target_folders:
            siblings = self._source.maildirs.values()
            self._target_folders[category] = find_or_create_folder(handle, self._roles, category, siblings)
        return self._target_folders[category]

    def _execute_plans(self, plans: list[_RewritePlan]) -> None:
        # FILE is committed first. Otherwise, after a crash, the move would be attributed to the user.
        for plan in plans:
            if plan.before.pending_action is PendingAction.FILE:
                self._index.save_message(plan.before)
        self._index.commit()
        rewrites = [plan.rewrite for plan in plans]
        handle = self._source.open_maildir(plans[0].before.account_id)
        try:
            errors = execute_rewrites(handle, rewrites)
        except OSError as error:
            errors = dict.fromkeys(rewrites, error)
        for plan in plans:
            if plan.rewrite in errors:
                self._retries.schedule_retry(plan.before, errors[plan.rewrite])
            else:
                status, (inode, mtime_ns) = handle.stat(plan.rewrite.target), plan.after.storage_id
                self._mark_classified(
                    replace(plan.after, storage_id=(status.st_ino if status else inode, mtime_ns))
                )
        self._index.commit()
        added_bytes = sum(_compute_size_change(rewrite) for rewrite in rewrites if rewrite not in errors)
        record_quota_usage(handle, added_bytes, 0)
        if errors:
            with suppress_and_log_os_errors(handle.maildir):
                recover_rewrites(handle)


def _compute_size_change(rewrite: Rewrite) -> int:
    """Return the change in quota usage. Mail servers count the size in the name, if there is one."""
    if rewrite.content is None:
        return 0
    return len(rewrite.content) - (parse_size(rewrite.source) or rewrite.status.st_size)


def _is_served_by_imap(handle: MaildirHandle, message: TrackedMessage) -> bool:
    has_uid_list = handle.stat(join(message.folder, "dovecot-uidlist")) is not None
    return has_uid_list or has_size(parse_unique_name(message.location))
