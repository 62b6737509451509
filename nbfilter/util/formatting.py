"""Formatting of terminal output: escaped text, counts and tables."""

from collections.abc import Sequence

lazy import wcwidth

_MAX_COLUMN_WIDTH = 40  # a longer cell overflows instead of widening every row


def escape_unprintable(text: str) -> str:
    """Return `text` with unprintable characters escaped, so that it cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized with "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_table(*rows: Sequence[str], text_column_count: int = 1) -> str:
    """Return `rows` as lines of escaped cells, aligned by their width in a terminal.

    The first `text_column_count` columns are left-aligned, and the others right-aligned.
    """
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = [escape_unprintable(cell) for cell in column]
        width = min(_MAX_COLUMN_WIDTH, max(map(wcwidth.width, cells)))
        justify = wcwidth.ljust if index < text_column_count else wcwidth.rjust
        columns.append([justify(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
