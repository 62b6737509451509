"""Limits the total size of the messages that one worker holds in memory."""

from typing import Self

MIN_BUDGET_BYTES = 128 * 1024 * 1024
# Exempt in each message, so that small mail passes while large mail is deferred.
# proxy.max_connections limits the sum.
EXEMPT_BYTES = 256 * 1024


class MemoryBudget:
    """Holds at least `max_message_bytes`, so that one of several competing messages always fits."""

    def __init__(self, max_message_bytes: int) -> None:
        self.available_bytes = max(MIN_BUDGET_BYTES, max_message_bytes)


class MemoryReservation:
    """One message's part of `budget`. It starts empty, and is released when the `with` block ends."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._reserved_bytes = 0

    def resize(self, message_bytes: int) -> bool:
        """Reserve `message_bytes` in total. If they do not fit, change nothing and return False."""
        additional_bytes = max(0, message_bytes - EXEMPT_BYTES) - self._reserved_bytes
        if additional_bytes > self._budget.available_bytes:
            return False
        self._budget.available_bytes -= additional_bytes
        self._reserved_bytes += additional_bytes
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.resize(0)
