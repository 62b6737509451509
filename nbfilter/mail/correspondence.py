"""Reads the addresses and Message-IDs that relate incoming mail to the mail that a user sent."""

import re
from itertools import islice
from typing import NamedTuple

from nbfilter.mail.authentication import is_inbound
from nbfilter.mail.headers import find_header_span
from nbfilter.mail.sender import parse_addresses, parse_sender

MAX_RECIPIENTS = 100
MAX_REFERENCES = 50  # of each of In-Reply-To, References and a bounce's body

_MAX_HEADER_BYTES = 1 << 17
_MAX_BOUNCE_BYTES = 1 << 18
_MESSAGE_ID = re.compile(rb"<([^<>\s]{3,998})>")
_QUOTED_MESSAGE_ID = re.compile(rb"\n[> \t]{0,8}+(?i:(?:original-)?message-id):\s{0,80}+<([^<>\s]{3,998})>")
_DELIVERY_REPORT = re.compile(rb"(?i:\s*multipart/report.*report-type *= *\"?(?:global-)?delivery-status)")
_BOUNCE_LOCAL_PARTS = ("", "mailer-daemon", "postmaster")


class SentMessage(NamedTuple):
    """The identifiers of a message that a user wrote. Addresses are in lower case."""

    sender: str
    primary_recipients: list[str]  # of To
    recipients: list[str]  # of To, Cc and Bcc
    message_ids: list[bytes]  # its own, if it has one


class CorrespondenceHeaders:
    """Lazy access to a bounded prefix of the headers of the message `raw`."""

    def __init__(self, raw: bytes) -> None:
        start, self._body_start = find_header_span(raw)
        self._raw = raw
        block = raw[start : min(self._body_start, start + _MAX_HEADER_BYTES)]
        self._block = b"\n" + block.replace(b"\r", b"").replace(b"\t", b" ").replace(b"\n ", b" ")

    def get_values(self, name_pattern: bytes) -> list[bytes]:
        """Return the unfolded values of the headers whose names match `name_pattern`, in message order."""
        return re.findall(rb"\n(?i:%s) *+:(.*)" % name_pattern, self._block)

    def list_addresses(self, name_pattern: bytes) -> list[str]:
        """Return up to MAX_RECIPIENTS distinct addresses of the headers that match `name_pattern`."""
        return list(dict.fromkeys(parse_addresses(self.get_values(name_pattern))))[:MAX_RECIPIENTS]

    def list_references(self) -> list[bytes]:
        """Return the last Message-IDs of In-Reply-To and of References, which are the nearest ancestors."""
        values = self.get_values(b"in-reply-to|references")[:2]
        return [*_MESSAGE_ID.findall(value)[-MAX_REFERENCES:] for value in values]

    def is_bounce(self, sender: str) -> bool:
        """Return whether the message, whose From address is `sender`, is a delivery status notification."""
        return sender.partition("@")[0] in _BOUNCE_LOCAL_PARTS or any(
            _DELIVERY_REPORT.match(value) for value in self.get_values(b"content-type")[:1]
        )

    def list_quoted_message_ids(self) -> list[bytes]:
        """Return the values of the Message-ID headers that the start of the body quotes."""
        start = self._body_start
        matches = _QUOTED_MESSAGE_ID.finditer(self._raw, start, start + _MAX_BOUNCE_BYTES)
        return [match[1] for match in islice(matches, MAX_REFERENCES)]


def parse_sent_message(raw: bytes) -> SentMessage | None:
    """Return the identifiers of `raw`, or None if it was received, is automatic or has no sender.

    Received mail can reach Sent by a user's move or a server's rule. An automatic reply may answer spam.
    """
    headers = CorrespondenceHeaders(raw)
    sender, _ = parse_sender(headers.get_values(b"from"))
    is_automatic = any(
        not value.strip().lower().startswith(b"no") for value in headers.get_values(b"auto-submitted")
    )
    is_tagged = bool(headers.get_values(b"x-nbfilter-verdict"))
    if not sender or is_automatic or is_inbound(headers.get_values(b"received"), default=is_tagged):
        return None
    return SentMessage(
        sender,
        headers.list_addresses(b"to"),
        headers.list_addresses(b"to|cc|bcc"),
        _MESSAGE_ID.findall(b"".join(headers.get_values(b"message-id")))[:1],
    )
