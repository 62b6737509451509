"""The kinds of value that a setting can have: their TOML types, limits, parsers and error hints."""

from collections.abc import Callable, Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, NamedTuple

lazy import msgspec

from nbfilter.config.addresses import SocketAddress


class ValueSyntax(NamedTuple):
    """How a setting is written in TOML. It is the metadata of the setting's `Annotated` type."""

    toml_type: Any
    hint: str  # The error message for a value of the wrong type, or outside `limits`.
    parse: Callable[[Any], object] = lambda value: value  # For a list, it is applied to each item.
    limits: Mapping[str, Any] = frozendict()  # Arguments of msgspec.Meta.

    def convert_value(self, value: object) -> object:
        """Return the setting for the TOML `value`, or raise ValueError with the fix."""
        try:
            msgspec.convert(value, Annotated[self.toml_type, msgspec.Meta(**self.limits)])
        except msgspec.ValidationError:
            raise ValueError(self.hint) from None
        if not isinstance(value, list):
            return self.parse(_strip_text(value) if isinstance(value, str) else value)
        items = tuple(self.parse(_strip_text(item)) for item in value)
        if "" in items:
            raise ValueError("remove the blank item from the list")
        return items


def _strip_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("remove the NUL character")
    return text.strip()


def accept_number(number_type: type, minimum: float, maximum: float) -> ValueSyntax:
    """Return the syntax of an int or a float from `minimum` to `maximum`, inclusive."""
    noun = "whole number" if number_type is int else "number"
    hint = f"write a {noun} from {minimum:g} to {maximum:g}, without quotes"
    return ValueSyntax(number_type, hint, limits={"ge": minimum, "le": maximum})


def accept_text(parse: Callable[[str], object]) -> ValueSyntax:
    """Return the syntax of a string that `parse` converts."""
    return ValueSyntax(str, "write it as text in quotes", parse)


def accept_list(parse_item: Callable[[str], object]) -> ValueSyntax:
    """Return the syntax of a list of strings, each of which `parse_item` converts."""
    return ValueSyntax(list[str], 'write a list of strings in quotes, such as ["one", "two"]', parse_item)


def parse_network(text: str) -> IPv4Network | IPv6Network:
    """Parse an IP address or a network in CIDR notation, or raise ValueError."""
    try:
        return ip_network(text, strict=False)
    except ValueError:
        raise ValueError('write addresses or networks, such as "192.0.2.0/24"') from None


def parse_category(name: str) -> str:
    """Return `name`, or raise ValueError if it cannot be the folder of a category."""
    if not (0 < len(name) <= 60 and name.isprintable() and name.strip("./")) or name.upper() == "INBOX":
        raise ValueError('write the names of folders besides the Inbox, such as ["Bills", "Lists/Python"]')
    return name


def parse_listen_address(text: str) -> SocketAddress | None:
    """Parse a socket address, or "off" as None. Raise ValueError for anything else."""
    return None if text.lower() == "off" else SocketAddress.parse(text)


def parse_database_url(text: str) -> str:
    """Return `text` stripped. Raise ValueError unless it is blank or a PostgreSQL URL."""
    if (url := text.strip()) and not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("write postgresql://USER@HOST/DATABASE, or leave it empty for SQLite")
    return url
