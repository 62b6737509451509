"""Waiting for a condition."""

import time
from collections.abc import Callable

from nbfilter.errors import NBFilterError


def wait_until[T](condition: Callable[[], T | None], description: str, timeout_seconds: float = 30) -> T:
    """Poll `condition` every 5 ms and return its first truthy result.

    Raise NBFilterError, naming `description`, after `timeout_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise NBFilterError(f"timed out waiting for {description} (timeout_seconds={timeout_seconds:g})")
        time.sleep(0.005)
    return result
