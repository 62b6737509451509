"""Time slices and retry backoff for the pending actions."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from nbfilter.errors import InputError, StateError
from nbfilter.feedback.interfaces import ActionQueue, MessageSource, QueueError, SourceError
from nbfilter.feedback.state import TrackedMessage
from nbfilter.util.error_reporting import ErrorReporter

log = logging.getLogger(__name__)

MIN_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 300
STATE_RETRY_SECONDS = 1.0


def iterate_with_deadline[T](
    items: Iterable[T], seconds: float, heartbeat: Callable[[], None]
) -> Iterator[T]:
    """Yield `items` until `seconds` have passed, but at least one, and call `heartbeat` after each."""
    deadline = time.monotonic() + seconds
    for item in items:
        yield item
        heartbeat()
        if time.monotonic() > deadline:
            return


def get_retry_delay(message: TrackedMessage, now: float) -> float:
    """Return the age of `message` at `now`, clamped to [MIN_RETRY_SECONDS, MAX_RETRY_SECONDS]."""
    return min(max(now - message.arrived_at, MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)


class TrainingDelay:
    """Suspends access to the training log for STATE_RETRY_SECONDS after it fails, and logs that once."""

    def __init__(self) -> None:
        self._retry_at = 0.0
        self._errors = ErrorReporter(log, "Training is delayed: %s")

    @property
    def is_active(self) -> bool:
        """Whether it is too early for another attempt."""
        return time.monotonic() < self._retry_at

    def report_failure(self, error: StateError) -> None:
        """Start the delay because of `error`, unless it is already active."""
        if not self.is_active:
            self._retry_at = time.monotonic() + STATE_RETRY_SECONDS
            self._errors.report(error)

    def report_success(self) -> None:
        """Record that the training log is available, so that its next failure is logged."""
        self._errors.clear()


@dataclass(frozen=True)
class RetryScheduler:
    """Postpones the action of a message that fails, so that it does not block the others."""

    queue: ActionQueue
    source: MessageSource
    clock: Callable[[], float]
    training_delay: TrainingDelay = field(default_factory=TrainingDelay)

    @contextmanager
    def retry_on_error(self, message: TrackedMessage) -> Iterator[None]:
        """Pass an exception in the block to `schedule_retry`."""
        try:
            yield
        except Exception as error:
            self.schedule_retry(message, error)

    def schedule_retry(self, message: TrackedMessage, error: Exception) -> None:
        """Reschedule the pending action of `message` after `error`.

        The delay is that of `get_retry_delay`. InputError is
        permanent, so it cancels the action instead. QueueError and SourceError are raised again.
        StateError is not specific to the message, so it starts `training_delay`, with a constant delay.
        """
        if isinstance(error, QueueError | SourceError):
            raise error
        now = self.clock()
        if isinstance(error, StateError):
            self.training_delay.report_failure(error)
            self.queue.save_message(replace(message, due_at=now + STATE_RETRY_SECONDS))
            return
        delay = get_retry_delay(message, now)
        action = None if isinstance(error, InputError) else message.pending_action
        self.queue.save_message(replace(message, pending_action=action, due_at=now + delay))
        if not isinstance(error, FileNotFoundError):  # it moved, and the front end will find it
            # The text of any other error may quote the message.
            reason = error if isinstance(error, OSError | InputError) else type(error).__name__
            location = self.source.format_location(message)
            log.warning("%s %r: %s", "Will retry" if action else "Skipping", location, reason)
