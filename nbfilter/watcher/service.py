"""The watcher's main loop. Each iteration runs one bounded step of each kind, the most urgent first."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from nbfilter.config import MaildirSettings
from nbfilter.errors import ConfigError
from nbfilter.feedback.interfaces import QueueError
from nbfilter.feedback.processor import FeedbackProcessor, ProgressReporter
from nbfilter.feedback.sqlite_queue import delete_if_corrupt
from nbfilter.filter import Filter
from nbfilter.mail.folder_roles import FolderRoleResolver
from nbfilter.util.error_reporting import ErrorReporter
from nbfilter.watcher.index import INDEX_FILENAME, MessageIndex
from nbfilter.watcher.source import MaildirMessageSource
from nbfilter.watcher.tagger import MaildirTagger
lazy from nbfilter.watcher.scanner import MaildirScanner  # only the watcher's process needs watchdog

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
# Retries are due within seconds of the work that failed. After that, polling can be less frequent.
_IDLE_AFTER_SECONDS = 5.0
_IDLE_POLL_SECONDS = 1.0
_HEARTBEAT_SECONDS = 0.2
_DEBOUNCE_SECONDS = 0.01  # lets one iteration see both events of a move, or several deliveries
_HISTORY_BEFORE_READY_SECONDS = 1.0
_MIN_RETRY_SECONDS = 0.25
_MAX_RETRY_SECONDS = 8.0


class MaildirWatcher:
    """Tags new mail in the maildirs of `settings`, and trains `mail_filter` on the users' actions.

    `report_progress` wraps the iteration over existing mail. Raises ConfigError if `settings.path` is None.
    """

    def __init__(
        self,
        mail_filter: Filter,
        settings: MaildirSettings,
        state_directory: Path,
        report_progress: ProgressReporter | None = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if settings.path is None:
            raise ConfigError("There is no maildir to watch", hint="Pass --maildir, or set maildir.path")
        self._filter = mail_filter
        self._settings = settings
        self._path = settings.path.expanduser().absolute()
        self._state_directory = Path(state_directory)
        self._report_progress = report_progress
        self._clock = clock
        self._index_errors = ErrorReporter(log, "Tagging and training are delayed: %s")
        self._retry_seconds = _MIN_RETRY_SECONDS

    def run(self, stop: threading.Event, on_ready: Callable[[], None], heartbeat: Callable[[], None]) -> None:
        """Work until `stop` is set, calling `heartbeat` regularly. Mail arriving after `on_ready` is new."""
        heartbeat = _throttle_calls(heartbeat, _HEARTBEAT_SECONDS)
        on_ready = cache(on_ready)  # called at most once
        while not stop.is_set():
            try:
                self._watch_maildirs(stop, on_ready, heartbeat)
            except QueueError as error:  # restarting is safe for the same reasons that a crash is
                if delete_if_corrupt(self._state_directory / INDEX_FILENAME, error):
                    log.warning(
                        "Rebuilding the corrupt %s; no mail or training is lost: %s", INDEX_FILENAME, error
                    )
                else:
                    self._index_errors.report(error)
                    on_ready()  # the proxy must not wait for the index
                heartbeat()
                stop.wait(self._retry_seconds)
                self._retry_seconds = min(2 * self._retry_seconds, _MAX_RETRY_SECONDS)

    def _watch_maildirs(
        self, stop: threading.Event, on_ready: Callable[[], None], heartbeat: Callable[[], None]
    ) -> None:
        roles, clock = FolderRoleResolver(self._settings), self._clock
        with (
            closing(MessageIndex(self._state_directory, roles)) as index,
            closing(MaildirScanner(self._path, self._settings, index, roles, clock, heartbeat)) as scanner,
            closing(MaildirMessageSource(scanner.maildirs)) as source,
        ):
            processor = FeedbackProcessor(
                self._filter, index, source, bool(roles.categories), clock, heartbeat
            )
            tagger = MaildirTagger(self._filter, self._settings, roles, index, source, clock, heartbeat)
            if self._run_initial_scan(stop, scanner, processor, index):
                on_ready()
            steps = (
                scanner.process_events,
                processor.identify_arrivals,
                processor.train_corrections,
                processor.train_sent,
                tagger.tag_due_messages,
                scanner.scan_pending,
                processor.train_inferences,
                processor.train_history,
                processor.assess_folders,
            )
            last_work_time = time.monotonic()
            while not stop.is_set():
                heartbeat()
                if _run_steps(steps, index, source):
                    last_work_time = time.monotonic()
                    continue
                self._index_errors.clear()
                self._retry_seconds = _MIN_RETRY_SECONDS
                is_idle = time.monotonic() - last_work_time > _IDLE_AFTER_SECONDS
                if scanner.wait_for_events(_IDLE_POLL_SECONDS if is_idle else POLL_SECONDS):
                    stop.wait(_DEBOUNCE_SECONDS)

    def _run_initial_scan(
        self,
        stop: threading.Event,
        scanner: MaildirScanner,
        processor: FeedbackProcessor,
        index: MessageIndex,
    ) -> bool:
        """Index every maildir, and start training on the history. Return False if `stop` interrupted it."""
        if index.bind_to_training_log(self._filter.compute_secret_fingerprint()):
            log.warning("The training log was replaced, so the existing mail is trained on again")
        is_first_start = not index.is_scan_complete(bytes(self._path))
        while scanner.scan_pending(is_history=is_first_start) and scanner.has_pending_scans:
            if stop.is_set():
                return False
        index.mark_scan_complete(bytes(self._path))
        index.queue_category_history()
        index.queue_sent_history()
        index.commit()
        # A small maildir is trained on completely before the first message is classified.
        processor.plan_history(self._report_progress)
        deadline = time.monotonic() + _HISTORY_BEFORE_READY_SECONDS
        while time.monotonic() < deadline and (
            processor.train_history()
            or processor.train_sent()
            or processor.train_inferences()
            or processor.assess_folders()
        ):
            index.commit()
        return True


def _run_steps(
    steps: Sequence[Callable[[], bool]], index: MessageIndex, source: MaildirMessageSource
) -> bool:
    """Run and commit each of `steps`, and return whether any had work."""
    had_work = False
    for step in steps:
        with closing(source):
            had_work |= step()
        index.commit()
    return had_work


def _throttle_calls(function: Callable[[], None], interval_seconds: float) -> Callable[[], None]:
    next_call_time = 0.0

    def call_if_due() -> None:
        nonlocal next_call_time
        if (now := time.monotonic()) >= next_call_time:
            next_call_time = now + interval_seconds
            function()

    return call_if_due
