"""Reads the headers in which an mbox stores a message's deletion flag and its Gmail labels."""

import csv
import re
from typing import NamedTuple

from nbfilter.mail.headers import HEADER_VALUE, find_header_span
from nbfilter.text.charsets import decode_encoded_words

_METADATA_HEADER = re.compile(
    rb"\n[Xx]-(?i:(mozilla-status2?|status|gmail-labels))(%s)" % HEADER_VALUE,
)
# Thunderbird's Expunged and IMAPDeleted flags.
_DELETION_MASKS = {b"mozilla-status": 0x0008, b"mozilla-status2": 0x0020_0000}


class MboxMetadata(NamedTuple):
    """What a mail program recorded about one message of an mbox."""

    is_deleted: bool = False
    gmail_labels: tuple[str, ...] = ()


def parse_mbox_metadata(prefix: bytes) -> MboxMetadata:
    """Return the metadata of the message that starts with `prefix`. The first header of each name counts."""
    headers = _METADATA_HEADER.findall(prefix, 0, find_header_span(prefix)[1])
    values = {name.lower(): b" ".join(value.partition(b":")[2].split()) for name, value in reversed(headers)}
    is_deleted = bool(re.fullmatch(rb"[AFT]*D[AFT]*", values.get(b"status", b""))) or any(
        re.fullmatch(rb"[0-9A-Fa-f]{4,8}", values.get(name, b"")) and int(values[name], 16) & mask
        for name, mask in _DELETION_MASKS.items()
    )
    labels = decode_encoded_words(values.get(b"gmail-labels", b"").decode(errors="replace"))
    rows = csv.reader(labels.splitlines(), skipinitialspace=True)
    return MboxMetadata(is_deleted, tuple(label for row in rows for label in row if label))
