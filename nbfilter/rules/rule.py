"""Defines a rule, and the text that each type of condition is matched against."""

import re
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from nbfilter.mail.domains import LABEL_CHARACTERS, decode_host, encode_host
from nbfilter.mail.headers import MAX_HEADER_BYTES, find_header_span
from nbfilter.mail.parser import ParsedMessage
from nbfilter.mail.result import Label
from nbfilter.text.charsets import decode_encoded_words, decode_text

_LABEL = f"[{LABEL_CHARACTERS}]+"


class Rule(NamedTuple):
    """A named set of `conditions`, all of which must match, with at most one action.

    If `requires_authentication` is true, the sender must also be authenticated.
    """

    name: str
    conditions: dict[str, str]  # an RE2 pattern for each condition type
    verdict: Label | None = None
    shift: float = 0.0
    requires_authentication: bool = False
    enabled: bool = True

    @property
    def is_feature(self) -> bool:
        """Whether a match only adds a feature, whose weight is trained."""
        return not (self.verdict or self.shift)

    @property
    def action(self) -> str:
        """The effect of a match, for display."""
        if self.verdict:
            return f"verdict {self.verdict}"
        return f"shift {self.shift:+g}" if self.shift else "feature"


def _escape_literal(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def _translate_wildcard(text: str) -> str:
    return f"^{'.*'.join(map(_escape_literal, text.split('*')))}$"


def _translate_address(text: str) -> str:
    if not re.fullmatch(r"[^\s<>@]+@[^\s<>@]+", text):
        raise ValueError('write a bare address, such as "ann@example.org" or "*@example.org"')
    local_part, _, host = text.partition("@")
    # A wildcard inside a Unicode label has no punycode form.
    return _translate_wildcard(f"{local_part}@{decode_host(host) if '*' in host else encode_host(host)}")


def _translate_domain(text: str) -> str:
    if not (name := re.fullmatch(rf"(?:\*?[@.])?({_LABEL}(?:\.{_LABEL})*)\.?", text)):
        raise ValueError('write a bare domain, such as "example.org"')
    return rf"(?:^|[@.]){_escape_literal(encode_host(name[1]))}$"


def _translate_attachment(text: str) -> str:
    is_extension = not ("*" in text or "/" in text or "." in text[1:])
    return _translate_wildcard(f"*.{text.removeprefix('.')}" if is_extension else text)


def _get_sender_spellings(raw: bytes, parsed_message: ParsedMessage) -> str:
    sender = parsed_message.sender
    if "xn--" not in sender:
        return sender
    local_part, _, host = sender.rpartition("@")
    return f"{sender}\n{local_part}@{decode_host(host)}"


def _get_header_text(raw: bytes, parsed_message: ParsedMessage) -> str:
    start, end = find_header_span(raw)
    block = re.sub(rb"\r?\n[ \t]+", b" ", raw[start : min(end, start + MAX_HEADER_BYTES)]).replace(b"\r", b"")
    # Names stay encoded, or one could pass for a header that a trusted filter removes from incoming mail.
    fields = (line.partition(":") for line in decode_text(block).split("\n"))
    # Encoded words take more than linear time to decode.
    lines = (name + colon + decode_encoded_words(text[:2000]) + text[2000:] for name, colon, text in fields)
    return "\n".join(line.replace("\n", " ") for line in lines)


def _get_body_text(raw: bytes, parsed_message: ParsedMessage) -> str:
    text = f"{parsed_message.subject}\n{parsed_message.text}"
    if not text.isascii() or "*" in text:
        text += f"\n{parsed_message.normalized_text}"
    if prefix := parsed_message.text_prefix:  # the text is a sample
        text += f"\n{_get_body_text(raw, ParsedMessage(parsed_message.subject, prefix))}"
    return text


class ConditionType(NamedTuple):
    """How a condition becomes a pattern, and which text of a message the pattern is matched against."""

    translate_value: Callable[[str], str]  # a value in a rule file to an RE2 pattern
    get_text: Callable[[bytes, ParsedMessage], str]


CONDITION_TYPES = {
    "sender": ConditionType(_translate_address, _get_sender_spellings),
    "domain": ConditionType(_translate_domain, lambda _, parsed: parsed.sender),
    "link": ConditionType(_translate_domain, lambda _, parsed: "\n".join([host for host, _ in parsed.links])),
    "attachment": ConditionType(
        _translate_attachment, lambda _, parsed: "\n".join(chain(*parsed.attachments))
    ),
    "header": ConditionType(str, _get_header_text),
    "body": ConditionType(str, _get_body_text),
}
