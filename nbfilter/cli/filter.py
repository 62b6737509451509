"""The `filter` command: tags standard input to standard output. On any failure, the caller must retry."""

import io
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from nbfilter.cli import print_error

# Lazy, so that an import error occurs inside `defer_on_failure`.
lazy from nbfilter.cli.options import add_state_options, add_user_option, open_filter


@cache
def _read_message() -> bytes:
    return sys.stdin.buffer.read()


def _write_output(*parts: bytes | memoryview) -> None:
    # Not through sys.stdout, whose last flush would fail only after the exit status is chosen.
    with io.BufferedWriter(io.FileIO(1, "w", closefd=False)) as output:
        output.writelines(parts)


def defer_on_failure(command: Callable[[], int]) -> int:
    """Return the exit status of `command`. If it raises, copy the input to the output and return EX_TEMPFAIL.

    This also covers a mistyped option and a broken installation, which would otherwise bounce mail.
    """
    try:
        return command()
    except SystemExit as exit_request:
        if not exit_request.code:
            return 0
    except Exception as error:
        print_error(error)
    if not sys.stdin.isatty():
        with suppress(OSError):
            _write_output(_read_message())  # For a caller that ignores the exit status.
    return os.EX_TEMPFAIL


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `filter` to `parser`."""
    add_user_option(parser)
    add_state_options(parser)


def run_command(options: Namespace) -> int:
    """Copy the message with its result headers to standard output. Return EX_TEMPFAIL if writing fails."""
    with open_filter(options) as mail_filter:
        tagged_message = mail_filter.classify_and_tag(_read_message(), options.user, via="pipe")
    try:
        _write_output(tagged_message.header_block, tagged_message.body)
    except OSError as error:
        print_error(f"cannot write the message: {error.strerror}")
        return os.EX_TEMPFAIL
    return 0
