"""Limits the time and memory of a pure Python library by counting its work, which is deterministic."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from nbfilter.mail.attachments.content import LimitExceeded

BYTES_PER_STEP = 64


@contextmanager
def limit_work(max_steps: int, source_paths: tuple[str, ...]) -> Iterator[None]:
    """Raise LimitExceeded in the block after `max_steps` steps of this thread in code under `source_paths`.

    A step is a call, a return, or BYTES_PER_STEP of a returned string. Other code is not counted, because
    imports, logging and caches make its work vary between runs.
    """
    remaining_steps = max_steps

    def count_step(frame: FrameType, event: str, value: object) -> None:
        nonlocal remaining_steps
        if frame.f_code.co_filename.startswith(source_paths):
            remaining_steps -= 1
            if event == "return" and isinstance(value, (bytes, bytearray, str)):
                remaining_steps -= len(value) // BYTES_PER_STEP
            if remaining_steps < 0:
                raise LimitExceeded

    previous_profiler = sys.getprofile()
    sys.setprofile(count_step)
    try:
        yield
    finally:
        sys.setprofile(previous_profiler)
