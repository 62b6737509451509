"""Parses the address in From and Reply-To headers, and address lists (RFC 5322)."""

import re
from collections.abc import Sequence
lazy from email.utils import getaddresses

from nbfilter.mail.domains import encode_host
from nbfilter.text.charsets import decode_encoded_words, decode_text

MAX_ADDRESS_LENGTH = 320
MAX_PARSED_BYTES = 1 << 14
_MAX_RECOVERED_LENGTH = 2000

# `Name <a@b>`, `"Name" <a@b>` or `a@b`: nearly all mail, and much faster than getaddresses.
_PLAIN_MAILBOX = re.compile(
    rb' *+(?:(?:"[^"\\]*+" *+|[^"\\()<>,;:@]*+)<([\w.+=-]++@[\w.-]++)>|([\w.+=-]++@[\w.-]++)) *+'
)
_ATOM = r'[^\0\s<>"(),;:@]'
_ADDR_SPEC = re.compile(rf'(?:{_ATOM}|(?<![^.])"(?:[^"\\]|\\.)*+"(?=[.@]))++@(?:{_ATOM}++|\[[\w:.]++\])')
_REDUNDANT_QUOTES = re.compile(r'^"([\w.+=-]+)"(?=@)')
_EMBEDDED_ADDRESS = re.compile(rf"{_ATOM}{{1,64}}@{_ATOM}+")


def parse_sender(values: Sequence[bytes]) -> tuple[str, bool]:
    """Return the first address in lower case, or "", and whether that result is unambiguous.

    A Unicode domain is returned in punycode.
    `values` holds the unfolded value of each header of one name, before RFC 2047 decoding. Several
    headers, several addresses and a malformed value are ambiguous.
    """
    if not values:
        return "", True
    if match := _PLAIN_MAILBOX.fullmatch(values[0]):
        address, is_unique = (match[1] or match[2]).decode(), True
    else:
        address, is_unique = _parse_address_list(values[0])
    if not address.isascii():
        local_part, _, host = address.rpartition("@")
        address = f"{local_part}@{encode_host(host[-MAX_ADDRESS_LENGTH:])}"
    # An overlong address keeps its end, so that truncation cannot turn its domain into another.
    return address.lower()[-MAX_ADDRESS_LENGTH:], is_unique and len(values) == 1


def parse_addresses(values: Sequence[bytes]) -> list[str]:
    """Return the addresses, in lower case, in the first MAX_PARSED_BYTES of the unfolded header `values`."""
    text = decode_text(b",".join(values)[:MAX_PARSED_BYTES])
    return [address.lower() for address in _find_addresses(text, strict=False)]


def _parse_address_list(value: bytes) -> tuple[str, bool]:
    text = decode_text(value[-MAX_PARSED_BYTES:])
    addresses = _find_addresses(text, strict=False) if len(value) <= MAX_PARSED_BYTES else []
    if not addresses:
        return _recover_address(text), False
    if len({address.lower() for address in addresses}) == 1:
        return addresses[0], True
    # Strict parsing rejects `a@b <c@d>`, where the first address is only a display name.
    return addresses[0 if _find_addresses(text, strict=True) else -1], False


def _find_addresses(text: str, *, strict: bool) -> list[str]:
    try:
        mailboxes = getaddresses([text], strict=strict)
    except RecursionError:  # deeply nested comments or groups
        return []
    return [
        _REDUNDANT_QUOTES.sub(r"\1", address) for _, address in mailboxes if _ADDR_SPEC.fullmatch(address)
    ]


def _recover_address(text: str) -> str:
    """Find an address in a malformed value, so that block rules and features still have a sender."""
    text = decode_encoded_words(text[-_MAX_RECOVERED_LENGTH:])
    match = _EMBEDDED_ADDRESS.search(text, max(text.rfind("<"), 0))
    return match[0] if match else ""
