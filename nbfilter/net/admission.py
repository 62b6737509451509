"""Decides which clients a worker serves: the allow list and the connection limit."""

from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, ip_address

from nbfilter.config import ProxySettings


class Rejection(StrEnum):
    """The reason that a client is not served. The value is the text for the log."""

    NOT_ALLOWED = "not in proxy.allow"
    CONNECTION_LIMIT = "proxy.max_connections is reached"
    SHUTTING_DOWN = "the worker is shutting down"


class AdmissionPolicy:
    """Applies `settings.allow` and `settings.max_connections` to all listeners of one worker."""

    def __init__(self, settings: ProxySettings) -> None:
        self._settings = settings
        self._connection_count = 0

    def acquire_slot(self, host: str | None) -> Rejection | None:
        """Count a connection from `host` (None on a Unix socket), or return the reason to reject it."""
        if host is not None and not is_allowed(host, self._settings):
            return Rejection.NOT_ALLOWED
        if self._connection_count >= self._settings.max_connections:
            return Rejection.CONNECTION_LIMIT
        self._connection_count += 1
        return None

    def release_slot(self) -> None:
        """Stop counting a connection. Call this once for each `acquire_slot` that returned None."""
        self._connection_count -= 1


def is_allowed(host: str, settings: ProxySettings) -> bool:
    """Return whether `host` is an IP address on loopback or in a network of `settings.allow`."""
    address = parse_ip_address(host)
    return address is not None and (
        address.is_loopback or any(address in network for network in settings.allow)
    )


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost", without a DNS lookup."""
    address = parse_ip_address(host)
    return address.is_loopback if address else host == "localhost"


def parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    """Return `host` as an IP address, or None if it is not one."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    # A dual-stack socket reports its IPv4 clients as ::ffff:a.b.c.d.
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
