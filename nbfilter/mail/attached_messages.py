"""Extracts attached messages byte for byte, so that each keeps its content hash.

The MIME parsers re-serialize or rewrite an embedded message, so only part headers are parsed with one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
lazy from email.message import Message
lazy from email.parser import BytesHeaderParser
lazy from email.utils import parseaddr

from nbfilter.mail.headers import find_header_span
from nbfilter.text.charsets import decode_encoded_words

_MAX_DEPTH = 4
_MAX_PARTS = 1000  # of one multipart
_MAX_FIELD_BYTES = 2000
# The email package raises these for an invalid RFC 2231 charset and for deeply nested comments.
_HEADER_ERRORS = (ValueError, RecursionError)
_PARSED_FIELD = re.compile(
    rb"^(from|content-(?:type|disposition|transfer-encoding)):.*(?:\n[ \t].*){0,20}",
    re.IGNORECASE | re.MULTILINE,
)


def extract_attached_messages(raw: bytes, depth: int = 0) -> Iterator[bytes]:
    """Yield the message/rfc822 parts and the .eml attachments of `raw`, but none that those contain."""
    with suppress(*_HEADER_ERRORS):
        headers, body = _parse_part(raw)
        filename = decode_encoded_words(headers.get_filename("")).lower()
        if headers.get_content_type() in ("message/rfc822", "message/global") or filename.endswith(".eml"):
            yield _decode_body(headers, body)
        elif depth < _MAX_DEPTH:
            is_digest = headers.get_content_type() == "multipart/digest"
            for part in _split_multipart(headers, body):
                part_headers, part_body = _parse_part(part)
                if is_digest and "content-type" not in part_headers:
                    yield part_body
                else:
                    yield from extract_attached_messages(part, depth + 1)


def unwrap_spam_report(raw: bytes) -> bytes:
    """Return the original message if `raw` is a SpamAssassin report (`report_safe` 1 or 2), or else `raw`.

    A report has two parts and the original's From address. The address is checked so that a forged report
    cannot have another sender trained as a spammer.
    """
    if b"x-spam-type=original" not in raw:
        return raw
    with suppress(*_HEADER_ERRORS):
        headers, body = _parse_part(raw)
        if len(parts := _split_multipart(headers, body)) == 2:
            part_headers, part_body = _parse_part(parts[1])
            if part_headers.get_param("x-spam-type") == "original":
                original = _decode_body(part_headers, part_body)
                if _parse_sender(_parse_part(original)[0]) == _parse_sender(headers):
                    return original
    return raw


def _parse_part(raw: bytes) -> tuple[Message, bytes]:
    """Return the From and Content-* headers of the message or MIME part `raw`, and its body."""
    start, end = find_header_span(raw)
    fields: dict[bytes, bytes] = {}
    for field in _PARSED_FIELD.finditer(raw[start:end]):
        fields.setdefault(field[1].lower(), field[0][:_MAX_FIELD_BYTES])
    return BytesHeaderParser().parsebytes(b"\n".join(fields.values())), raw[end:].partition(b"\n")[2]


def _split_multipart(headers: Message, body: bytes) -> list[bytes]:
    if headers.get_content_maintype() != "multipart" or not (boundary := headers.get_boundary()):
        return []
    pattern = rb"\n--%s(--)?[ \t\r]*(?=\n|\Z)" % re.escape(boundary.encode(errors="replace"))
    body = b"\n" + body
    parts: list[bytes] = []
    start = None
    for delimiter in islice(re.finditer(pattern, body), _MAX_PARTS + 1):
        if start is not None:
            parts.append(body[start : delimiter.start()].removesuffix(b"\r"))
        if delimiter[1]:
            return parts
        start = delimiter.end() + 1
    return parts if start is None else [*parts, body[start:]]


def _decode_body(headers: Message, body: bytes) -> bytes:
    headers.set_payload(body.decode("ascii", "surrogateescape"))
    decoded = headers.get_payload(decode=True)
    return decoded if isinstance(decoded, bytes) else body


def _parse_sender(headers: Message) -> str:
    return parseaddr(str(headers.get("from", "")), strict=False)[1].lower()
