"""Inserts result headers into a message, and verifies their signature."""

import hmac
import os
import re
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple
lazy from email.charset import BASE64, Charset

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.headers import (
    BYTE_ORDER_MARK,
    CR_BEFORE_RESULT_HEADER,
    HEADER_VALUE,
    RESULT_HEADERS,
    find_header_span,
    get_header_block,
    remove_matches,
)
from nbfilter.mail.result import Result
from nbfilter.text.charsets import decode_encoded_words

REQUIRED_POINTS = 5.0  # SpamAssassin's spam threshold

_RESULT_HEADER = re.compile(rb"\n(?i:%s)%s" % (RESULT_HEADERS, HEADER_VALUE))
_SEAL_HEADER = re.compile(
    rb"^X-NBFilter-Seal: (spam|ham|unsure) ([0-9a-f]{16}) ([0-9a-f]{32})\r?$", re.MULTILINE
)
_MAX_UNFOLDED_LENGTH = 400
# RFC 2047 allows 75 characters in an encoded word, and 76 in a line that contains one.
_MAX_ENCODED_WORD_LENGTH = 76 - len("X-NBFilter-Category: ")
_CATEGORY = re.compile(
    rb"^X-NBFilter-Category: ([ -~]{1,%d}(?:\r?\n[ \t][ -~]{1,75}){0,100})" % _MAX_UNFOLDED_LENGTH,
    re.MULTILINE,
)
_RESULT_HEADER_NAME = re.compile(rb"^(?i:%s)(?=[ \t]*:)" % RESULT_HEADERS, re.MULTILINE)
_LEADING_CONTINUATIONS = re.compile(rb"(?>(?:[ \t].*\n){1,1000})*")  # in batches, like HEADER_VALUE


@dataclass(slots=True, eq=False, repr=False)
class TaggedMessage:
    """A message with result headers. `body` is a separate view, so that a large body is not copied."""

    header_block: bytes
    body: memoryview
    result: Result
    nonce: str = ""

    def __bytes__(self) -> bytes:
        return self.header_block + self.body


class SignedVerdict(NamedTuple):
    """The values that the X-NBFilter-Seal header authenticates."""

    verdict: str
    nonce: str  # differs for each delivery of the same content
    category: str | None = None


def _compute_signature(secret: bytes, content_hash: bytes, signed_verdict: SignedVerdict) -> str:
    payload = f"{signed_verdict.verdict} {signed_verdict.nonce} {signed_verdict.category or ''}"
    return hmac.digest(secret, content_hash + payload.encode(), "sha256")[:16].hex()


def _format_result_headers(result: Result, nonce: str, content_hash: bytes, secret: bytes) -> list[str]:
    is_spam = result.verdict == "spam"
    signed = SignedVerdict(result.verdict, nonce, result.category)
    lines = [
        f"X-NBFilter-Verdict: {result.verdict}",
        f"X-NBFilter-Score: {result.score:.4f}",
        f"X-NBFilter-Seal: {result.verdict} {nonce} {_compute_signature(secret, content_hash, signed)}",
        f"X-Spam-Status: {'Yes' if is_spam else 'No'}, score={compute_points(result):.1f}"
        f" required={REQUIRED_POINTS}"
        f" tests={','.join(list_symbols(result))}",
    ]
    if is_spam:
        lines.append("X-Spam-Flag: YES")
    if result.category:
        lines += f"X-NBFilter-Category: {_encode_header_value(result.category)}".split("\n")
    return lines


def _encode_header_value(text: str) -> str:
    """Return `text` unchanged if possible, or else as RFC 2047 encoded words folded with LF."""
    if text.isascii() and text.isprintable() and "=?" not in text and len(text) <= _MAX_UNFOLDED_LENGTH:
        return text
    charset = Charset("utf-8")
    charset.header_encoding = BASE64
    encoded_words = charset.header_encode_lines(text, repeat(_MAX_ENCODED_WORD_LENGTH))
    # Delivery recipes may match the undecoded value case-sensitively.
    return "\n ".join(filter(None, encoded_words)).replace("?b?", "?B?")


def list_symbols(result: Result) -> list[str]:
    """Return the SpamAssassin test names for `result`, few enough to fit on one header line."""
    return [f"NBFILTER_{result.verdict.upper()}", *result.rules[:20]]


def compute_points(result: Result) -> float:
    """Return the log odds of `result`, clamped so that only spam reaches REQUIRED_POINTS."""
    if result.verdict == "spam":
        return max(REQUIRED_POINTS, result.log_odds)
    return min(REQUIRED_POINTS - 0.1, result.log_odds)


def insert_result_headers(raw: bytes, result: Result, content_hash: bytes, secret: bytes) -> TaggedMessage:
    """Return `raw` with the headers for `result` on top, and without any earlier result headers.

    `secret` signs the verdict, the category and `content_hash`. The other headers and the body are kept.
    """
    start, end = find_header_span(raw)
    first_line_end = raw.find(b"\n", start)
    newline = "\r\n" if raw.endswith(b"\r", 0, max(first_line_end, 0)) else "\n"
    headers = remove_matches(_RESULT_HEADER, get_header_block(raw, start, end))[1:]
    nonce = os.urandom(8).hex()
    lines = _format_result_headers(result, nonce, content_hash, secret)
    result_headers = (newline.join(lines) + newline).encode()
    # Lines that start with white space would continue the last result header, so they stay above it.
    continuations = _LEADING_CONTINUATIONS.match(headers)
    insert_offset = continuations.end() if continuations else 0
    if headers.startswith((b" ", b"\t"), insert_offset):
        result_headers += newline.encode()
    head = raw[:start].removeprefix(BYTE_ORDER_MARK) + headers[:insert_offset] + result_headers
    return TaggedMessage(head + headers[insert_offset:], memoryview(raw)[end:], result, nonce)


def read_signed_verdict(raw: bytes, secret: bytes) -> SignedVerdict | None:
    """Return the verdict in `raw` if `secret` signed it for this content, or else None.

    A duplicated or contradictory result header invalidates it.
    """
    start, end = find_header_span(raw)
    if not (match := _SEAL_HEADER.search(raw, start, end)):
        return None
    verdict, nonce, signature = (group.decode() for group in match.groups())
    names = [name.lower() for name in _RESULT_HEADER_NAME.findall(raw, start, end)]
    is_unmodified = (
        len(names) == len(set(names))
        and not CR_BEFORE_RESULT_HEADER.search(raw, start, end)
        and (b"x-spam-flag" in names) == (verdict == "spam")
        and raw.find(f"X-NBFilter-Verdict: {verdict}".encode(), start, end) >= 0
    )
    category_match = _CATEGORY.search(raw, start, end)
    category = category_match and decode_encoded_words(category_match[1].decode("ascii"))
    signed_verdict = SignedVerdict(verdict, nonce, category)
    expected_signature = _compute_signature(secret, compute_content_hash(raw), signed_verdict)
    return signed_verdict if is_unmodified and hmac.compare_digest(signature, expected_signature) else None
