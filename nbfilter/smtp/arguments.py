"""Parses the arguments of MAIL, RCPT and XFORWARD, preserving their text so that they relay unchanged."""

import re
from contextlib import suppress
from typing import NamedTuple

from nbfilter.smtp.replies import BAD_SYNTAX, SmtpError

_PATH = r' *(<(?:[^">]++|"(?:[^"\\]|\\.)*+")*+>|[^ <][^ ]*+)(.*)'
_SENDER = re.compile("FROM:" + _PATH, re.IGNORECASE | re.ASCII)
_RECIPIENT = re.compile("TO:" + _PATH, re.IGNORECASE | re.ASCII)
_RCPT_THEN_DATA = re.compile(rb"RCPT (TO:[ -~]{1,1000})\r\nDATA\r\n", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_SOURCE_ROUTE = re.compile(r"\A@[^:]*:")
_REDUNDANT_QUOTES = re.compile(r'\A"([\w+=-]+(?:\.[\w+=-]+)*)"')


class EnvelopeAddress(NamedTuple):
    """A sender or a recipient, with its path and parameters exactly as the client wrote them."""

    path: str
    parameters: list[str]

    @property
    def address(self) -> str:
        """The mailbox that the path names; empty for the null sender."""
        address = self.path[1:-1] if self.path.startswith("<") else self.path
        if address.startswith(("@", '"')):
            return _REDUNDANT_QUOTES.sub(r"\1", _SOURCE_ROUTE.sub("", address))
        return address

    @property
    def declared_size(self) -> int:
        """The value of the SIZE parameter in bytes, or 0 if it is missing or not a number."""
        for parameter in self.parameters:
            if get_parameter_name(parameter) == "SIZE" and parameter[5:].isdecimal():
                return int(parameter[5:])
        return 0


def get_parameter_name(parameter: str) -> str:
    """Return the upper-case NAME of a `parameter` of the form NAME or NAME=value."""
    return parameter.partition("=")[0].upper()


def parse_sender(argument: str | None) -> EnvelopeAddress:
    """Parse the `argument` of MAIL. Raise SmtpError if it is malformed."""
    return _parse_envelope_address(_SENDER, argument)


def parse_recipient(argument: str | None) -> EnvelopeAddress:
    """Parse the `argument` of RCPT. Raise SmtpError if it is malformed."""
    return _parse_envelope_address(_RECIPIENT, argument)


def parse_pipelined_recipient(unread_input: bytearray) -> EnvelopeAddress | None:
    """Return the recipient if `unread_input` starts with one valid ASCII RCPT and DATA, or else None."""
    if match := _RCPT_THEN_DATA.match(unread_input):
        with suppress(SmtpError):
            return parse_recipient(match[1].decode().strip())
    return None


def parse_attributes(argument: str | None) -> list[str]:
    """Return the NAME=value items in the `argument` of XFORWARD. Raise SmtpError if it is malformed."""
    attributes = _split_words(_validate_argument(argument))
    if not all("=" in attribute for attribute in attributes):
        raise SmtpError(BAD_SYNTAX)
    return attributes


def _parse_envelope_address(pattern: re.Pattern[str], argument: str | None) -> EnvelopeAddress:
    if not (match := pattern.fullmatch(_validate_argument(argument))):
        raise SmtpError(BAD_SYNTAX)
    return EnvelopeAddress(match[1], _split_words(match[2]))


def _validate_argument(argument: str | None) -> str:
    # A lenient next hop would interpret a bare CR as the start of another command.
    if not argument or _CONTROL_CHARACTER.search(argument):
        raise SmtpError(BAD_SYNTAX)
    return argument


def _split_words(text: str) -> list[str]:
    return [word for word in text.split(" ") if word]
