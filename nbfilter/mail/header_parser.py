"""Parses the header block into the bounded text fields of a parsed message."""

import re
from collections.abc import Collection

from nbfilter.mail.authentication import parse_authentication_results
from nbfilter.mail.headers import DELIVERY_HEADERS, FILTER_HEADERS, MAX_HEADER_BYTES, find_header_span
from nbfilter.mail.mime import keep_content_headers
from nbfilter.mail.sender import parse_sender
from nbfilter.mail.subject import remove_spam_marks
from nbfilter.text.bidi import apply_overrides
from nbfilter.text.bounded_cache import BoundedCache
from nbfilter.text.charsets import decode_encoded_words, decode_text

MAX_HEADERS_LENGTH = 1500
MAX_ROUTE_LENGTH = 1000
MAX_LINE_LENGTH = 200

_MAX_SIGNATURES = 4
_MAX_COPIED_BYTES = 1 << 16
_WHITESPACE_TO_SPACE = bytes.maketrans(b"\t\v\f", b"   ")
# Dates would separate a month of Junk from years of Inbox. Signatures are noise.
_IGNORED_HEADERS = re.compile(
    rb"%s|%s|[!-~]*(?:date|time|timestamp|signature)|arc-[a-z-]+|x-gm-[a-z-]+|x-google-smtp-source"
    rb"|x-received|x-ms-exchange-[a-z-]+|x-ymail-osg|autocrypt|x-face|face|.*[^!-~].*|"
    % (DELIVERY_HEADERS, FILTER_HEADERS),
    re.DOTALL,
)
_SUBJECT, _TRACE, _SIGNATURE, _PRIORITY, _OTHER, _IGNORED, _MALFORMED = range(7)
_KINDS_BY_NAME = {
    b"subject": _SUBJECT,
    b"received": _TRACE,
    b"authentication-results": _TRACE,
    b"dkim-signature": _SIGNATURE,
    **dict.fromkeys((b"from", b"reply-to", b"to", b"cc", b"sender", b"message-id"), _PRIORITY),
    **dict.fromkeys((b"content-type", b"x-mailer", b"user-agent", b"list-id"), _PRIORITY),
}
_FROM, _REPLY_TO = (re.compile(rb"\n(?i:%s) *:(.*)" % name) for name in (b"from", b"reply-to"))
_PUBLIC_ADDRESS = re.compile(
    rb"[\[(](?:(?!(?:127|10|0|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01]))\.)\d+\.\d+\.\d+\.\d+[\])]"
    rb"|(?:IPv6:)?[23][0-9a-f]{3}:[0-9a-f:]+[\])])"
)
_SIGNING_DOMAIN = re.compile(rb"[:;] *+d *+= *+([\w.-]{1,253})")
_LOCAL_HOP = re.compile(rb"with (?:LMTP|IMAP|POP3)")


def _classify_header(name: bytes) -> int:
    name = name.rstrip().lower()
    return _KINDS_BY_NAME.get(name, _IGNORED if _IGNORED_HEADERS.fullmatch(name) else _OTHER)


_HEADER_KINDS = BoundedCache(_classify_header, max_size=10_000)


class ParsedHeaders:
    """The header fields of ParsedMessage for the message `raw`.

    Only `trusted_servers` contribute to `authentication`. `mime_input` is the input for MessageBody.
    """

    def __init__(self, raw: bytes, trusted_servers: Collection[str]) -> None:
        start, end = find_header_span(raw)
        block = raw[start : min(end, start + MAX_HEADER_BYTES)].translate(_WHITESPACE_TO_SPACE, b"\r\0")
        block = block.replace(b"\n ", b" ").removesuffix(b"\n")
        by_kind: tuple[list[bytes], ...] = ([], [], [], [], [], [], [])
        for header in block.split(b"\n"):
            name, colon, _ = header.partition(b":")
            by_kind[_HEADER_KINDS[name] if colon and 0 < len(name) < 80 else _MALFORMED].append(header)

        subject = by_kind[_SUBJECT][0][:2000].partition(b":")[2] if by_kind[_SUBJECT] else b""
        selected = [header[: 3 * MAX_LINE_LENGTH] for header in (by_kind[_PRIORITY] + by_kind[_OTHER])[:60]]
        runs = b"\n".join([subject, *selected]).split(b"  ")
        # Decoded together, so that the charset detector sees all the 8-bit bytes.
        text = decode_text(b" ".join(filter(None, runs)).replace(b"  ", b" "))
        lines = text.split("\n")
        if "=?" in text:
            lines = [decode_encoded_words(line).replace("\n", " ") for line in lines]
        if "\nThread-Topic:" in text:  # Outlook's copy of the subject
            lines = [_remove_topic_marks(line) for line in lines]
        self.subject = remove_spam_marks(apply_overrides(lines[0]))
        address_headers = b"\n".join([b"", *by_kind[_PRIORITY]])
        self.sender, has_unique_sender = parse_sender(_FROM.findall(address_headers))
        self.reply_to, _ = parse_sender(_REPLY_TO.findall(address_headers))
        self.headers = "\n".join([line[:MAX_LINE_LENGTH] for line in lines[1:]])[:MAX_HEADERS_LENGTH]
        self.route = _format_route(by_kind[_TRACE])
        tags = filter(None, map(_SIGNING_DOMAIN.search, by_kind[_SIGNATURE][:_MAX_SIGNATURES]))
        self.signing_domains = tuple(tag[1].decode().lower() for tag in tags)
        self.authentication: tuple[str, ...] = ()
        if trusted_servers:
            has_unique_sender &= end - start <= MAX_HEADER_BYTES  # the unread part may hold another From
            self.authentication = parse_authentication_results(
                by_kind[_TRACE], by_kind[_SIGNATURE], trusted_servers, has_unique_sender
            )
        can_copy = not by_kind[_MALFORMED] and not block.startswith(b" ") and len(raw) < _MAX_COPIED_BYTES
        self.mime_input = keep_content_headers(block, raw[end:]) if can_copy else raw


def _remove_topic_marks(header: str) -> str:
    name, _, value = header.partition(":")
    return f"{name}:{remove_spam_marks(value)}" if name == "Thread-Topic" else header


def _format_route(trace_headers: list[bytes]) -> str:
    """Join the Received values that name a public IP address, without their dates and queue IDs."""
    received = [header for header in trace_headers if header.startswith((b"R", b"r"))]
    hops = [header[9:600].partition(b";")[0].partition(b" id ")[0] for header in received[:40]]
    public_hops = [hop for hop in hops if _PUBLIC_ADDRESS.search(hop) and not _LOCAL_HOP.search(hop)]
    return b" ".join(b" ".join(public_hops).split())[:MAX_ROUTE_LENGTH].decode("ascii", "ignore")
