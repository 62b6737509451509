"""Parses a message into the bounded fields from which all features are computed.

The fields omit whatever differs between classification and later training, or reveals the label. The
training log stores them, so that a release with different features can retrain.
"""

import json
import zlib
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple, Self

from nbfilter.mail.body import MessageBody
from nbfilter.mail.header_parser import ParsedHeaders
from nbfilter.mail.links import extract_hosts, find_text_links
from nbfilter.text.normalization import normalize_text
from nbfilter.text.sampling import sample_text
from nbfilter.text.truncation import truncate_text

MAX_TEXT_LENGTH = 3000
MAX_HIDDEN_LENGTH = 300
MAX_LINKS = 40
MAX_ATTACHMENTS = 20


class _Fields(NamedTuple):
    subject: str = ""
    text: str = ""  # the visible text, or a sample if it exceeds MAX_TEXT_LENGTH
    hidden_text: str = ""
    sender: str = ""  # addresses, in lower case
    reply_to: str = ""
    headers: str = ""  # one per line, the most informative first
    route: str = ""  # the Received values that name a public IP address
    links: tuple[tuple[str, str], ...] = ()  # target host and displayed host
    attachments: tuple[tuple[str, str], ...] = ()  # file name and content type
    authentication: tuple[str, ...] = ()  # results from a trusted server, such as "dkim=pass example.org"
    parser_flags: tuple[str, ...] = ()
    signing_domains: tuple[str, ...] | None = None  # unverified DKIM d= values; None in older stored messages


# The stored JSON key of each field, in field order. Existing training logs depend on these keys.
_JSON_KEYS = {name: name for name in _Fields._fields} | {"hidden_text": "hidden", "parser_flags": "facts"}
_FIELD_NAMES = {key: name for name, key in _JSON_KEYS.items()}


class ParsedMessage(_Fields):
    """The immutable result of `parse_message`."""

    # If `text` is a sample, the first MAX_TEXT_LENGTH characters, for `body` rules. Not stored.
    text_prefix = ""

    @cached_property
    def normalized_text(self) -> str:
        """The subject and the visible text, after `normalize_text`."""
        return normalize_text(f"{self.subject} \n {self.text}")

    @cached_property
    def serialized(self) -> bytes:
        """The stored form: zlib-compressed JSON."""
        fields = dict(zip(_JSON_KEYS.values(), self, strict=True))
        return zlib.compress(json.dumps(fields, ensure_ascii=False).encode(), 1)

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        """Return the message whose `serialized` form is `data`."""
        fields = json.loads(zlib.decompress(data))
        message = cls(**{_FIELD_NAMES[key]: _convert_lists_to_tuples(value) for key, value in fields.items()})
        message.serialized = data
        return message


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def parse_message(raw: bytes, trusted_servers: Collection[str] = ()) -> ParsedMessage:
    """Parse `raw`, using only the Authentication-Results headers of `trusted_servers`.

    Malformed or oversized input is recorded in `parser_flags` instead of raising an error.
    """
    headers = ParsedHeaders(raw, trusted_servers)
    body = MessageBody(headers.mime_input, MAX_TEXT_LENGTH, MAX_HIDDEN_LENGTH)
    text = " ".join(body.texts)
    links = extract_hosts(body.links + find_text_links(text, body.links), MAX_LINKS)
    if len(links) == MAX_LINKS:
        body.parser_flags.append("many-links")
    attachments = [(filename[-100:], content_type[:100]) for filename, content_type in body.attachments]
    if len(attachments) > MAX_ATTACHMENTS:
        body.parser_flags.append("many-attachments")
    message = ParsedMessage(
        subject=truncate_text(headers.subject, 300),
        text=sample_text(text) if len(text) > MAX_TEXT_LENGTH else text,
        hidden_text=" ".join(body.hidden_texts)[:MAX_HIDDEN_LENGTH],
        sender=headers.sender,
        reply_to=headers.reply_to,
        headers=headers.headers,
        route=headers.route,
        links=links,
        attachments=tuple(attachments[:MAX_ATTACHMENTS]),
        authentication=headers.authentication,
        parser_flags=tuple(dict.fromkeys(body.parser_flags)),
        signing_domains=headers.signing_domains,
    )
    if len(text) > MAX_TEXT_LENGTH:
        message.text_prefix = text[:MAX_TEXT_LENGTH]
    return message
