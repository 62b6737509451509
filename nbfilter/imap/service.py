"""The main loop of each account, which runs on its own thread with one connection."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from threading import Event, Thread

from nbfilter.config import Config, ImapAccount, MaildirSettings
from nbfilter.errors import NBFilterError
from nbfilter.feedback.interfaces import QueueError
from nbfilter.feedback.processor import FeedbackProcessor, ProgressReporter
from nbfilter.feedback.sqlite_queue import delete_if_corrupt
from nbfilter.filter import Filter
from nbfilter.imap.connection import INBOX, AuthenticationError, CommandError, ImapConnection
from nbfilter.imap.credentials import read_secret
from nbfilter.imap.filer import AccountFiler
from nbfilter.imap.index import AccountIndex
from nbfilter.imap.scanner import AccountScanner
from nbfilter.imap.source import ImapMessageSource
from nbfilter.imap.state_files import AccountStatus, get_index_path, write_account_status
from nbfilter.mail.folder_roles import FolderRoleResolver
from nbfilter.util.error_reporting import ErrorReporter

log = logging.getLogger(__name__)

MIN_RETRY_SECONDS = 1.0
_MAX_RETRY_SECONDS = 300.0
_MIN_WAIT_SECONDS = 0.5
_BUSY_INBOX_CHECK_SECONDS = 0.5
_HEARTBEAT_SECONDS = 1.0
_READY_TIMEOUT_SECONDS = 30.0
_STOP_TIMEOUT_SECONDS = 5.0


class AccountWatcher:
    """Files new mail in `account`, and trains `mail_filter` for `user` on the moves there.

    `settings` are the folder roles and the switches that the maildir watcher also uses.
    """

    def __init__(
        self,
        mail_filter: Filter,
        account: ImapAccount,
        user: str | None,
        settings: MaildirSettings,
        state_directory: Path,
        report_progress: ProgressReporter | None = None,
    ) -> None:
        self.has_started = Event()  # the first scan has completed or failed
        self.status = AccountStatus(
            str(account.url), user, "", password_file=str(account.password_file or "") or None
        )
        self._filter = mail_filter
        self._account = account
        self._settings = settings
        self._index_path = get_index_path(state_directory, account.url)
        self._report_progress = report_progress
        self._errors = ErrorReporter(log, "%s")
        self._retry_seconds = MIN_RETRY_SECONDS

    def run(self, stop: Event) -> None:
        """Work until `stop` is set or the index is erased. Reconnect after any failure, with backoff."""
        self._set_status("connecting")
        log.info("%s %s", "watching" if self._settings.file else "starting a dry run of", self._account.url)
        rejected_secret = secret = None
        while not stop.is_set():
            try:
                if (secret := read_secret(self._account)) != rejected_secret:
                    with closing(ImapConnection(self._account, secret)) as connection:
                        self._watch_account(connection, stop)
                    return
            except Exception as error:  # restarting is safe for the same reasons that a crash is
                if isinstance(error, AuthenticationError):
                    rejected_secret = secret
                elif isinstance(error, QueueError):
                    delete_if_corrupt(self._index_path, error)
                # The text of any other error may quote mail.
                reason = (
                    str(error) if isinstance(error, NBFilterError | CommandError) else type(error).__name__
                )
                self._errors.report(f"{self._account.url}: {reason}")
                self._set_status("failed", reason)
                self.has_started.set()
            stop.wait(self._retry_seconds)
            self._retry_seconds = min(2 * self._retry_seconds, _MAX_RETRY_SECONDS)

    def _watch_account(self, connection: ImapConnection, stop: Event) -> None:
        name, roles = self._account.url.account_name, FolderRoleResolver(self._settings)
        with closing(AccountIndex(self._index_path, roles)) as index:
            if index.bind_to_training_log(self._filter.compute_secret_fingerprint()):
                log.warning("%s: the training log was replaced, so its mail is trained on again", name)
            scanner = AccountScanner(name, connection, index, roles, time.time)
            source = ImapMessageSource(name, self.status.user, connection, index)
            filer = AccountFiler(
                self._filter, self._settings, roles, connection, index, source, scanner, time.time
            )
            processor = FeedbackProcessor(
                self._filter, index, source, bool(roles.categories), time.time, lambda: None
            )
            scanner.scan_folders()
            index.queue_category_history()
            index.commit()
            processor.plan_history(self._report_progress)
            self._set_status("training")
            self.has_started.set()
            steps = (
                scanner.scan_folders,
                processor.identify_arrivals,
                processor.train_corrections,
                processor.train_sent,
                filer.file_due_messages,
                processor.train_inferences,
                processor.train_history,
                processor.assess_folders,
            )
            inbox_check_at = 0.0
            while not stop.is_set():
                if not self._index_path.exists():
                    log.warning(
                        "%s: its index was erased, so it is ignored until a restart", self._account.url
                    )
                    return
                had_work = False
                for step in steps:
                    had_work |= step()
                    index.commit()
                if not had_work:
                    source.clear_cache()
                    self._wait_for_work(connection, index, scanner, stop)
                elif time.monotonic() >= inbox_check_at:  # a backlog must not delay new mail
                    inbox_check_at = time.monotonic() + _BUSY_INBOX_CHECK_SECONDS
                    if scanner.check_inbox():
                        scanner.request_scan(INBOX)

    def _wait_for_work(
        self, connection: ImapConnection, index: AccountIndex, scanner: AccountScanner, stop: Event
    ) -> None:
        if self._errors.last_error:
            log.info("%s: connected again", self._account.url)
            self._errors.clear()
        self._set_status("watching", held=index.count_held_messages())
        timeout_seconds = scanner.seconds_until_poll
        # An action that is long overdue cannot be executed now, and is tried again at the next poll.
        if (due_at := index.get_next_due_time(since=time.time() - _MIN_WAIT_SECONDS)) is not None:
            timeout_seconds = min(timeout_seconds, max(due_at - time.time(), _MIN_WAIT_SECONDS))
        if scanner.check_inbox() or connection.wait_for_change(timeout_seconds, stop):
            scanner.request_scan(INBOX)
        self._retry_seconds = MIN_RETRY_SECONDS

    def _set_status(self, state: str, error: str = "", held: int = 0) -> None:
        status = self.status._replace(state=state, error=error, held=held)
        if status != self.status:
            write_account_status(self._index_path, status)
            self.status = status


def watch_accounts(
    mail_filter: Filter,
    config: Config,
    stop: Event,
    on_ready: Callable[[], None],
    heartbeat: Callable[[], None],
    report_progress: ProgressReporter | None = None,
) -> None:
    """Watch the accounts of `config` until `stop` is set. A single account trains the global user."""
    watchers = [
        AccountWatcher(
            mail_filter,
            account,
            account.url.account_name if len(config.imap) > 1 else None,
            config.maildir,
            config.state,
            report_progress,
        )
        for account in config.imap
    ]
    # A thread that is blocked on the network at exit is abandoned, which is as safe as a crash.
    threads = [Thread(target=watcher.run, args=[stop], daemon=True) for watcher in watchers]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _READY_TIMEOUT_SECONDS
    for watcher in watchers:
        while not (
            stop.is_set() or time.monotonic() > deadline or watcher.has_started.wait(_HEARTBEAT_SECONDS)
        ):
            heartbeat()
    on_ready()
    while not stop.wait(_HEARTBEAT_SECONDS):
        heartbeat()
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
