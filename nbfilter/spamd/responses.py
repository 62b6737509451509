"""Formats spamd replies exactly as spamc and Exim parse them."""

import os
import re

from nbfilter.classifier.explanation import Explanation
from nbfilter.mail.result import Result
from nbfilter.mail.tagging import REQUIRED_POINTS, TaggedMessage, compute_points, list_symbols
from nbfilter.spamd.request import Request
from nbfilter.util.formatting import escape_unprintable

type Reply = tuple[bytes | memoryview, ...]

PONG = b"SPAMD/1.5 0 PONG\r\n"
_BODY_START = re.compile(rb"\r\n\r\n|\n\n")
_MAX_FEATURES_PER_LABEL = 5


def format_failure(status: int, reason: str) -> bytes:
    """Return a status line with the exit code `status` and `reason`.

    No blank line follows: spamc ignores the status, and would treat a complete reply to TELL as success.
    """
    return f"SPAMD/1.0 {status} {reason}\r\n".encode()


def format_tempfail(reason: str) -> bytes:
    """Return an EX_TEMPFAIL status line with `reason`."""
    return format_failure(os.EX_TEMPFAIL, f"EX_TEMPFAIL: {reason}")


def format_success(*headers: str) -> bytes:
    """Return an EX_OK status line, `headers` and a blank line."""
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *headers, "", ""]).encode()


def format_verdict(request: Request, raw: bytes, message: TaggedMessage, report: bytes) -> Reply:
    """Return the reply buffers for `request` on the message `raw`. `report` is the body for REPORT."""
    result = message.result
    spam_header = f"Spam: {result.verdict == 'spam'} ; {compute_points(result):.1f} / {REQUIRED_POINTS}"
    is_legacy_client = request.version < (1, 3)  # Exim is one. It accepts only one header.
    body: Reply
    match request.command:
        case "CHECK":
            return (format_success(spam_header),)
        case "PROCESS":
            body = message.header_block, message.body
        case "HEADERS" if raw.find(b"\0", len(raw) - len(message.body)) >= 0:
            # spamc would blank the body from the first NUL on. After a failure, it changes nothing.
            return (format_tempfail("the body contains a NUL; use PROCESS"),)
        case "HEADERS":
            body = _get_tagged_headers(raw, message)
        case "SYMBOLS":
            body = (",".join(list_symbols(result)).encode() + (b"\r\n" if is_legacy_client else b""),)
        case _:
            body = (report,)
    length_header = f"Content-length: {sum(map(len, body))}"
    legacy_header = length_header if request.command in ("PROCESS", "HEADERS") else spam_header
    head = format_success(legacy_header) if is_legacy_client else format_success(length_header, spam_header)
    return head + body[0], *body[1:]


def _get_tagged_headers(raw: bytes, message: TaggedMessage) -> Reply:
    """Split where spamc does, even with mixed line ends, because it appends its copy of the body."""
    match = _BODY_START.search(raw)
    client_body_bytes = len(raw) - match.end() if match else 0
    return message.header_block, message.body[: len(message.body) - client_body_bytes]


def format_report(result: Result, explanation: Explanation | None) -> bytes:
    """Return the REPORT text. Exim may put it in a header, so its lines are short and none is blank."""
    lines = [
        f"nbfilter: {result.verdict}, score {result.score:.4f}"
        f" ({compute_points(result):.1f} points, {REQUIRED_POINTS} required)"
    ]
    lines += [f"Reason: {result.reason}"] if result.reason else []
    lines += [f"Rules: {', '.join(list_symbols(result)[1:])}"] if result.rules else []
    contributions = explanation.feature_contributions if explanation else []
    for label, sign, ordered in (("spam", 1, contributions), ("ham", -1, contributions[::-1])):
        if top_features := [
            feature for feature in ordered[:_MAX_FEATURES_PER_LABEL] if sign * round(feature.weight, 2) > 0
        ]:
            lines.append(f"Most like {label}:")
            lines += [f"{feature.weight:+7.2f}  {feature.kind:7} {feature.text}" for feature in top_features]
    return "".join(f"{escape_unprintable(line)[:200]}\n" for line in lines).encode()
