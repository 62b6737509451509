"""Converts the files that mail programs write to plain messages, and rejects files that are not mail."""

import re
from collections.abc import Iterator
from itertools import pairwise

from nbfilter.errors import InputError
from nbfilter.mail.headers import BYTE_ORDER_MARK
from nbfilter.mail.message_file import is_compressed

PREFIX_BYTES = 1 << 12  # enough to identify a format
MBOX_START = re.compile(rb"(?:%s)?\s*(From )" % BYTE_ORDER_MARK)

_MAX_SEPARATOR_BYTES = 1024
# Unquoted "From " lines occur in bodies. A separator has a date, or else a blank line before it and at most
# an address; and a header follows.
_MBOX_SEPARATOR = re.compile(
    rb"\nFrom (?:.{0,300}\d:\d\d.{0,40}|(?:(?<=\n\nFrom )|(?<=\n\r\nFrom ))\S{0,300} ?\r?)\n"
    rb"(?=>From |[!-9;-~]{1,100}:)"
)
_QUOTED_FROM = re.compile(rb"\n>(>*From )")
_MMDF_DELIMITER = re.compile(rb"^\x01\x01\x01\x01\r?$\n?", re.MULTILINE)
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\r?\n")
_HEADER_START = re.compile(rb"(?:%s)?\s*+(From |[A-Za-z][\w.-]{0,100}:)" % BYTE_ORDER_MARK)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08]")
_EXTRACT_ADVICE = "extract it with {}, and give the directory"
# The signature of each format, its name, and how to convert it.
_UNSUPPORTED_FORMATS = (
    (rb"PK(?:\x03\x04|\x05\x06)", "a zip archive", _EXTRACT_ADVICE.format("unzip")),
    (rb"(?s:.{257})ustar(?:\x00|  \x00)", "a tar archive", _EXTRACT_ADVICE.format("tar -xf")),
    (rb"\xd0\xcf\x11\xe0", "an Outlook .msg or Office file", "convert a .msg file with msgconvert"),
    (rb"!BDN", "an Outlook .pst or .ost file", "convert it to mbox files with readpst"),
    (
        rb"[12] (?:[AMC][0-9a-f]+ ?){2,3}\n",
        "Dovecot's mdbox or sdbox storage",
        "convert it with doveadm backup -u USER maildir:DIRECTORY",
    ),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text", "convert it with iconv -f UTF-16 -t UTF-8"),
    (rb"%PDF-", "a PDF document", "save the message as an .eml file"),
)


def check_format(prefix: bytes, name: str) -> None:
    """Raise InputError, with `name` and the conversion, if the file that starts with `prefix` is not mail."""
    if (_HEADER_START.match(prefix) and b"\0" not in prefix[:257]) or is_compressed(prefix):
        return
    for signature, description, advice in _UNSUPPORTED_FORMATS:
        if re.match(signature, prefix):
            raise InputError(f"{name!r} is {description}, which cannot be read: {advice}")
    if _CONTROL_BYTE.search(prefix) and not _HEADER_START.match(prefix):
        raise InputError(f"{name!r} is a binary file, not mail: export the mail as .eml or mbox files")


def normalize_message(data: bytes, name: str) -> bytes:
    """Return the message in `data`, without .emlx or MMDF framing, leading blank lines and mbox quoting.

    Raise InputError, with `name`, if `data` is not mail.
    """
    data = _convert_cr_line_ends(_remove_emlx_framing(data, name))
    if _MMDF_DELIMITER.match(data):
        data = _MMDF_DELIMITER.sub(b"", data)
    check_format(data[:PREFIX_BYTES], name)
    if header := _HEADER_START.match(data):
        data = data[header.start(1) :]
    return _QUOTED_FROM.sub(rb"\n\1", data) if data.startswith(b"From ") and b">From " in data else data


def _remove_emlx_framing(data: bytes, name: str) -> bytes:
    """Return the message between the line with its length and Apple Mail's property list, or else `data`."""
    if length := _EMLX_LENGTH.match(data):
        end = length.end() + int(length[1])
        if end == len(data) or data[end:].lstrip().startswith(b"<?xml"):
            return data[length.end() : end]
    if name.endswith(".emlx"):
        raise InputError(f"{name!r} is a corrupt .emlx file: its first line is not the length of its message")
    return data


def _has_cr_line_ends(data: bytes) -> bool:
    prefix = data[:PREFIX_BYTES].strip()
    return b"\n" not in prefix and b"\r" in prefix


def _convert_cr_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if _has_cr_line_ends(data) else data


def requires_conversion(prefix: bytes) -> bool:
    """Return whether the file that starts with `prefix` needs `split_messages`, not `find_mbox_spans`."""
    return is_compressed(prefix) or _has_cr_line_ends(prefix) or bool(_MMDF_DELIMITER.match(prefix))


def split_messages(data: bytes) -> list[bytes]:
    """Return the messages of `data` if it is an mbox or an MMDF file, and otherwise `data` as one message."""
    data = _convert_cr_line_ends(data)
    if _MMDF_DELIMITER.match(data):  # mailbox.MMDF drops a message's first line, even if it is a header
        return [message for message in _MMDF_DELIMITER.split(data) if message.strip()]
    return [data[start:end] for start, end in find_mbox_spans(data, iter(()))] or [data]


def find_mbox_spans(window: bytes, blocks: Iterator[bytes]) -> list[tuple[int, int]]:
    """Return the start and end offset of each message in `window` plus `blocks`, or [] if it is no mbox."""
    if not (mbox := MBOX_START.match(window)):
        return []
    starts, size = [mbox.start(1)], len(window)
    while True:
        for separator in _MBOX_SEPARATOR.finditer(window) if b"\nFrom " in window else ():
            if (start := size - len(window) + separator.start() + 1) > starts[-1]:
                starts.append(start)
        if not (block := next(blocks, b"")):
            return list(pairwise([*starts, size]))
        window, size = window[-_MAX_SEPARATOR_BYTES:] + block, size + len(block)
