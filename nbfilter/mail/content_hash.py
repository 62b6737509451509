"""Computes the content hash, which is equal for all copies of a message, however they were delivered."""

import hashlib
import re

from nbfilter.mail.headers import (
    DELIVERY_HEADERS,
    FILTER_HEADERS,
    HEADER_VALUE,
    find_header_span,
    get_header_block,
    remove_matches,
)

HASH_BYTES = 16
_CHUNK_BYTES = 1 << 18
_TAIL_BYTES = 4096
_EXCLUDED_HEADERS = re.compile(rb"\n(?:%s|%s)%s" % (DELIVERY_HEADERS, FILTER_HEADERS, HEADER_VALUE))


def compute_content_hash(raw: bytes) -> bytes:
    """Return the 16-byte content hash of the message `raw`.

    It ignores CRs, trailing line ends, delivery headers, spam filter headers and the case of headers.
    """
    start, end = find_header_span(raw)
    headers = remove_matches(_EXCLUDED_HEADERS, get_header_block(raw, start, end).lower())
    digest = hashlib.sha256(headers.translate(None, b"\r\n") + b"\n")
    # Mailboxes and SMTP add line ends after the last line.
    body_end = len(raw)
    while body_end > end and raw[body_end - 1] in b"\r\n":
        tail = raw[max(end, body_end - _TAIL_BYTES) : body_end]
        body_end -= len(tail) - len(tail.rstrip(b"\r\n"))
    for offset in range(end, body_end, _CHUNK_BYTES):
        digest.update(raw[offset : min(offset + _CHUNK_BYTES, body_end)].replace(b"\r", b""))
    return digest.digest()[:HASH_BYTES]
