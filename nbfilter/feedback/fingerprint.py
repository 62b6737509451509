"""Determines from a message's content which delivery it is, and when it was received."""

import re
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from hashlib import blake2b

from nbfilter.feedback.interfaces import StoredMessage
from nbfilter.feedback.state import MessageFingerprint, Observation
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.tagging import SignedVerdict

_MAX_HEADER_BYTES = 65_536
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_RECEIVED, _DATE, _MESSAGE_ID = (
    re.compile(rb"\n" + name + rb":(.*(?:\n[ \t].*)*)", re.IGNORECASE)
    for name in (b"received", b"date", b"message-id")
)


def observe_message(
    stored: StoredMessage, signed_verdict: SignedVerdict | None, is_synchronized: bool, new_mail_cutoff: float
) -> Observation:
    """Return the fingerprint and receipt time of `stored`. It is recent from `new_mail_cutoff` on."""
    header_end = _END_OF_HEADERS.search(stored.raw, 0, _MAX_HEADER_BYTES)
    headers = b"\n" + stored.raw[: header_end.start() if header_end else _MAX_HEADER_BYTES]
    trace = _find_header(_RECEIVED, headers)
    # The local server wrote the top Received. The sender controls Date, so it is only a fallback for
    # synchronized mail, whose `stored_at` is the time of the download.
    header_time = _parse_date(trace.rpartition(b";")[2])
    if header_time is None and is_synchronized:
        header_time = _parse_date(_find_header(_DATE, headers))
    received_at = stored.stored_at if header_time is None else min(header_time, stored.stored_at)
    content_hash = compute_content_hash(stored.raw)
    return Observation(
        fingerprint=MessageFingerprint(
            content_hash=content_hash,
            delivery_hash=blake2b(content_hash + trace, digest_size=16).digest(),
            nonce=signed_verdict.nonce if signed_verdict else None,
            message_id_hash=_hash_header(_find_header(_MESSAGE_ID, headers)),
            trace_hash=_hash_header(trace),
        ),
        storage_id=stored.storage_id,
        received_at=received_at,
        is_recent=received_at >= new_mail_cutoff,
        is_tagged_spam=get_tagged_verdict(stored, signed_verdict) == "spam",
        is_synchronized=is_synchronized,
    )


def get_tagged_verdict(stored: StoredMessage, signed_verdict: SignedVerdict | None) -> str | None:
    """Return nbfilter's earlier verdict on `stored`: the `signed_verdict` in it, or else its stored one."""
    return signed_verdict.verdict if signed_verdict else stored.verdict


def _find_header(pattern: re.Pattern[bytes], headers: bytes) -> bytes:
    match = pattern.search(headers)
    return b" ".join(match[1].split()) if match else b""


def _hash_header(value: bytes) -> bytes | None:
    """Hash `value` without its whitespace, since a client may refold the header."""
    return blake2b(value.replace(b" ", b""), digest_size=8).digest() if value else None


def _parse_date(text: bytes) -> float | None:
    with suppress(ValueError, OverflowError, IndexError):
        if date_fields := parsedate_tz(text.decode("latin-1")):
            return float(mktime_tz(date_fields))
    return None
