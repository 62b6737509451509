"""Progress bars."""

import sys
from collections.abc import Iterable, Iterator

lazy from tqdm import tqdm
lazy from tqdm.contrib.logging import logging_redirect_tqdm


def show_progress[T](items: Iterable[T], total: int, description: str = "Training") -> Iterator[T]:
    """Yield `items`, which are `total` messages, and draw a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    with logging_redirect_tqdm():
        yield from tqdm(items, description, total, unit=" messages")
