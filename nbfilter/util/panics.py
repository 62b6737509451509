"""Converts a panic in a Rust extension into an ordinary exception."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def convert_panics(error_type: type[Exception]) -> Iterator[None]:
    """Raise `error_type` for a panic inside the block.

    PyO3's PanicException derives from BaseException, so `except Exception` misses it, and it cannot be
    imported. Its text may quote the input, so the new exception names only its type.
    """
    try:
        yield
    except Exception, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as panic:
        raise error_type(f"a Rust extension raised {type(panic).__name__}") from panic
