"""Parses labeled texts from CSV and tab-separated lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile
from typing import NamedTuple

from nbfilter.errors import InputError

_MAX_LABEL_LENGTH = 100
_MAX_CELL_LENGTH = 1 << 30
_LABEL_NAME = re.compile(r"labels?|class|category|type|target|sentiment|标签|类别|分类", re.I)
_TEXT_NAME = re.compile(r"text|message|content|document|body|sms|review|sentence|文本|内容|正文", re.I)
_COLUMN_NAME = re.compile(r"[\w.-]{1,20}( [\w.-]{1,20})?")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_COLUMN_HINT = "Remove any title above the header, or choose columns with --label-column and --text-column"


@dataclass(frozen=True)
class TableOptions:
    """The label and text columns, by name or by number from 1, and whether the first row is a header.

    None means that the first row decides.
    """

    label_column: str | None = None
    text_column: str | None = None
    has_header: bool | None = None


class Row(NamedTuple):
    """The label and the text of the row that starts at `line_number`. The text may be empty."""

    line_number: int
    label: str
    text: str


class _Layout(NamedTuple):
    label_index: int
    text_index: int
    column_count: int
    header: list[str] | None


def parse_table(
    lines: Iterable[str], name: str, options: TableOptions, known_labels: Collection[str] = ()
) -> Iterator[Row]:
    """Yield the data rows of `lines`. Raise InputError, which quotes `name`, if they are malformed.

    A first row that may be a header is an error after the last row, unless its label is in `known_labels`.
    """
    first_row = None
    label_counts: Counter[str] = Counter()
    for row in _parse_rows(lines, name, options):
        first_row = first_row or row
        label_counts[row.label] += 1
        yield row
    if (
        first_row
        and first_row.line_number == 1
        and options.has_header is None
        and first_row.label not in known_labels
        and label_counts.pop(first_row.label) == 1
        and label_counts.total() >= 2 * len(label_counts) > 0
        and _COLUMN_NAME.fullmatch(first_row.text)
    ):
        raise InputError(
            f"{name!r}, line 1 looks like a header, since no other row has the label {first_row.label!r}",
            hint="Give --header to skip it, or --no-header to train on it",
        )


def _parse_rows(lines: Iterable[str], name: str, options: TableOptions) -> Iterator[Row]:
    numbered_lines = enumerate((line.lstrip("\ufeff") for line in lines), 1)
    if not (first := next(dropwhile(lambda item: not item[1].strip(" \t,;"), numbered_lines), None)):
        return
    first_number, first_line = first
    unquoted_line = _QUOTED.sub("", first_line)
    delimiter = (
        "\t" if "\t" in first_line and not _is_quoted_tab(first_line) else _find_delimiter(unquoted_line)
    )
    # Only a header and the number of columns are read here, so a quoted line break does no harm.
    csv.field_size_limit(_MAX_CELL_LENGTH)
    first_cells = next(csv.reader([first_line], delimiter=delimiter, skipinitialspace=True))
    layout = _resolve_layout([cell.strip() for cell in first_cells], delimiter, name, options)
    all_lines = chain([first], numbered_lines)
    if delimiter == "\t" and (layout.label_index, layout.text_index, layout.column_count) == (0, 1, 2):
        # Plain label<TAB>text files have no quoting rules: a text can hold tabs and unbalanced quotes.
        records = ((number, list(map(_unquote_cell, line.split("\t", 1)))) for number, line in all_lines)
        yield from _select_columns(records, layout, name)
    else:
        yield from _select_columns(_read_csv(all_lines, first_number, delimiter, name), layout, name)


def _is_quoted_tab(line: str) -> bool:
    """Return whether the first tab of `line` is inside a quoted CSV cell."""
    return bool(re.fullmatch(r'([^"]*[,;])? *"(?:[^"]|"")*+', line.partition("\t")[0]))


def _find_delimiter(unquoted_line: str) -> str:
    return match[0] if (match := re.search("[,;]", unquoted_line)) else ","


def _read_csv(
    numbered_lines: Iterable[tuple[int, str]], first_number: int, delimiter: str, name: str
) -> Iterator[tuple[int, list[str]]]:
    lines = (f"{line}\n" for _, line in numbered_lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = first_number
    try:
        for cells in reader:
            yield line_number, [cell.strip() for cell in cells]
            line_number = first_number + reader.line_num
    except csv.Error as error:
        hint = "Close each quoted cell, and double the quotes inside it"
        raise InputError(f"{name!r}, line {line_number}: {error}", hint=hint) from error


def _unquote_cell(text: str) -> str:
    """Return `text` without the padding and quotes that spreadsheets add."""
    text = text.strip()
    return quoted[1].replace('""', '"').strip() if (quoted := _QUOTED.fullmatch(text)) else text


def _resolve_layout(cells: list[str], delimiter: str, name: str, options: TableOptions) -> _Layout:
    """Return the layout of a table whose first row is `cells`."""
    columns = options.label_column, options.text_column
    matches = [
        [index for index, cell in enumerate(cells) if pattern.fullmatch(cell)]
        for pattern in (_LABEL_NAME, _TEXT_NAME)
    ]
    has_header = options.has_header
    if has_header is None:
        has_header = all(matches) or any(column and not column.isdecimal() for column in columns)
        is_partial_header = any(matches) and all(map(_COLUMN_NAME.fullmatch, filter(None, cells)))
        if is_partial_header and delimiter != "\t" and not has_header and not any(columns):
            raise _create_column_error(name, cells)
    indices = [
        _find_column(column, cells, name) if column else found[0] if has_header and len(found) == 1 else None
        for column, found in zip(columns, matches, strict=True)
    ]
    label_index, text_index = indices
    column_count = len(cells) if has_header or any(columns) else 2
    if label_index is None or text_index is None:
        is_plain_tsv = delimiter == "\t" and not has_header and not any(columns)
        if (any(cells[2:]) and not is_plain_tsv) or {label_index, text_index} - {None, 0, 1}:
            raise _create_column_error(name, cells)
        label_index, text_index = (1, 0) if label_index == 1 or text_index == 0 else (0, 1)
    if label_index == text_index:
        raise InputError(
            f"{name!r}: the label and the text are both column {label_index + 1}", hint=_COLUMN_HINT
        )
    return _Layout(label_index, text_index, column_count, cells if has_header else None)


def _create_column_error(name: str, cells: list[str]) -> InputError:
    return InputError(
        f"{name!r}: cannot tell the label and the text among the columns {_format_cells(cells)}",
        hint="Give --label-column and --text-column, as names or as numbers from 1",
    )


def _find_column(column: str, cells: list[str], name: str) -> int:
    if column.isdecimal() and 1 <= int(column) <= len(cells):
        return int(column) - 1
    indices = [index for index, cell in enumerate(cells) if cell.casefold() == column.casefold()]
    if len(indices) != 1:
        raise InputError(
            f"{name!r} has {len(indices) or 'no'} columns {column!r}: its first row is {_format_cells(cells)}"
        )
    return indices[0]


def _select_columns(records: Iterable[tuple[int, list[str]]], layout: _Layout, name: str) -> Iterator[Row]:
    is_header = layout.header is not None
    for line_number, cells in records:
        if is_header or not any(cells) or cells == layout.header:  # concatenated files repeat the header
            is_header = False
            continue
        location = f"{name!r}, line {line_number}"
        if any(cells[layout.column_count :]):
            raise InputError(
                f"{location}: expected {layout.column_count} columns, not {_format_cells(cells)}",
                hint="Quote any text that contains the delimiter, and remove any title above the header",
            )
        is_complete = len(cells) > max(layout.label_index, layout.text_index)
        label, text = (cells[layout.label_index], cells[layout.text_index]) if is_complete else ("", "")
        is_swapped = _TEXT_NAME.fullmatch(label) and _LABEL_NAME.fullmatch(text)
        if not is_complete or (text and not label) or len(label) > _MAX_LABEL_LENGTH or is_swapped:
            message = f"{location}: expected a label and a text, not {_format_cells(cells)}"
            raise InputError(message, hint=_COLUMN_HINT)
        if not (
            _LABEL_NAME.fullmatch(label) and _TEXT_NAME.fullmatch(text)
        ):  # the header of an appended file
            yield Row(line_number, label, text)


def _format_cells(cells: list[str]) -> str:
    return ", ".join(repr(cell[:40]) for cell in cells[:20])
