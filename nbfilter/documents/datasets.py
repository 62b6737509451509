"""Streaming readers of documents in directories, CSV and TSV files and standard input."""

import codecs
import io
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import webencodings

from nbfilter.documents.tables import TableOptions, parse_table
from nbfilter.errors import InputError
from nbfilter.text.charsets import decode_text
from nbfilter.util.filesystem import report_read_errors
from nbfilter.util.iteration import batch_by_size

_BLOCK_BYTES = 1 << 20
_DOCUMENT_OVERHEAD = 200  # bytes of memory that a document takes besides its text
_MAX_NUL_RUNS_PER_CHARACTER = 0.02  # real text has a few; UTF-16 without a BOM has far more
_PADDING = bytes(4)  # a file padded with NULs would be taken for UTF-16
_NULS = re.compile("\0+")
_IGNORED_FILENAMES = ("__MACOSX", "Thumbs.db", "desktop.ini")
_LINE_END = re.compile(r"\r\n?|\n")


class Document(NamedTuple):
    """A text with its source and, if known, its class label."""

    path: str  # with a line number, where a file holds many
    text: str
    label: str = ""


def read_line_blocks(stream: BinaryIO, name: str, encoding: str = "") -> Iterator[list[str]]:
    """Yield the complete lines available on `stream`, up to about 1 MB at a time.

    An empty `encoding` is detected. Raise InputError, which quotes `name`, if the data is not text.
    """
    for block in _decode_blocks(cast(io.BufferedIOBase, stream), encoding):
        if "\0" in block and len(_NULS.findall(block)) > _MAX_NUL_RUNS_PER_CHARACTER * len(block):
            raise InputError(f"{name!r} is not plain text: save it as UTF-8, or name its --encoding")
        lines = _LINE_END.split(block)
        yield lines if lines[-1] else lines[:-1]


def _decode_blocks(stream: io.BufferedIOBase, encoding: str) -> Iterator[str]:
    blocks = iter(lambda: stream.read1(_BLOCK_BYTES), b"")
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or encoding.startswith("utf-16"):
        # UTF-16 cannot be split at a line feed byte. A BOM overrides the byte order given here.
        texts, _ = webencodings.iter_decode(blocks, encoding or "utf-16")
        remainder = ""
        for text in texts:
            lines, end, remainder = (remainder + text).rpartition("\n")
            yield lines + end
        yield remainder
        return
    for block in filter(None, blocks):
        whole_lines = block if block.endswith(b"\n") else block + stream.readline()
        yield decode_text(whole_lines.replace(_PADDING, b" "), encoding)


def read_lines(path: Path, encoding: str = "") -> Iterator[str]:
    """Yield the decoded lines of `path`. Raise InputError if it is unreadable or not text."""
    with report_read_errors(path), path.open("rb") as stream:
        yield from chain.from_iterable(read_line_blocks(stream, str(path), encoding))


def read_document(path: Path, encoding: str = "", label: str = "") -> Document:
    """Return the file `path` as one document. Raise InputError if it is unreadable or not text."""
    return Document(str(path), "\n".join(read_lines(path, encoding)), label)


def _list_directory(directory: Path) -> list[Path]:
    with report_read_errors(directory):
        names = sorted(entry.name for entry in os.scandir(directory))
    return [directory / name for name in names if not name.startswith(".") and name not in _IGNORED_FILENAMES]


def walk_files(path: Path) -> Iterator[Path]:
    """Yield `path` if it is not a directory, or else the files below it, except hidden and metadata files."""
    if not path.is_dir():
        yield path
        return
    for entry in _list_directory(path):
        if entry.is_file() or (entry.is_dir() and not entry.is_symlink()):
            yield from walk_files(entry)


def read_labeled_documents(
    dataset_path: Path,
    encoding: str = "",
    table_options: TableOptions = TableOptions(),  # noqa: B008 (frozen)
    known_labels: Collection[str] = (),
    on_empty_row: Callable[[int], None] = lambda _: None,
) -> Iterator[Document]:
    """Yield the documents of a directory with one subdirectory per class, or of a CSV or TSV file.

    Call `on_empty_row` with the line number of each row that is skipped because it has no text. Raise
    InputError for unreadable or malformed data, and for a label that is another spelling of an earlier one
    or of one of `known_labels`.
    """
    spellings = {_fold_label(label): label for label in known_labels}

    def normalize_label(label: str, location: str) -> str:
        label = unicodedata.normalize("NFKC", label)
        if label not in known_labels and label != (
            spelling := spellings.setdefault(_fold_label(label), label)
        ):
            raise InputError(f"{location}: {label!r} looks like {spelling!r}: use one spelling")
        return label

    name = str(dataset_path)
    if dataset_path.is_dir():
        for directory in filter(Path.is_dir, _list_directory(dataset_path)):
            for path in walk_files(directory):
                yield read_document(path, encoding, normalize_label(directory.name, repr(name)))
        return
    for line_number, label, text in parse_table(
        read_lines(dataset_path, encoding), name, table_options, known_labels
    ):
        if text:
            yield Document(
                f"{name}:{line_number}", text, normalize_label(label, f"{name!r}, line {line_number}")
            )
        else:
            on_empty_row(line_number)


def _fold_label(label: str) -> str:
    return label.casefold().rstrip(".。")


def batch_documents(documents: Iterable[Document]) -> Iterator[list[Document]]:
    """Yield `documents` in batches of about 1 MB."""
    return batch_by_size(documents, lambda document: len(document.text) + _DOCUMENT_OVERHEAD, _BLOCK_BYTES)
