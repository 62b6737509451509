"""A timeout that is cheap to restart."""

import asyncio
from collections.abc import Callable


class IdleTimer:
    """Calls `on_expiry` when `timeout_seconds` pass after `restart`, unless paused or restarted since.

    `restart` only updates the deadline. The event loop timer reschedules itself if it fires early.
    """

    def __init__(self, timeout_seconds: float, on_expiry: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout_seconds = timeout_seconds
        self._on_expiry = on_expiry
        self._deadline: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def restart(self) -> None:
        """Set the deadline to `timeout_seconds` from now."""
        self._deadline = self._loop.time() + self._timeout_seconds
        if self._timer is None:
            self._timer = self._loop.call_later(self._timeout_seconds, self._check_deadline)

    def pause(self) -> None:
        """Clear the deadline, but keep the event loop timer for reuse."""
        self._deadline = None

    def cancel(self) -> None:
        """Clear the deadline and cancel the event loop timer."""
        if self._timer is not None:
            self._timer.cancel()
        self._deadline = self._timer = None

    def _check_deadline(self) -> None:
        self._timer = None
        if self._deadline is None:
            return
        if (remaining_seconds := self._deadline - self._loop.time()) > 0:
            self._timer = self._loop.call_later(remaining_seconds, self._check_deadline)
        else:
            self._on_expiry()
