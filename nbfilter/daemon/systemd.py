"""The systemd protocols: readiness notification, the watchdog and socket activation."""

import os
import socket
from contextlib import suppress

_FIRST_DESCRIPTOR = 3


def send_notification(message: str) -> None:
    """Send `message`, as sd_notify does, if systemd listens. Never block, and ignore errors."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client_socket, suppress(OSError):
            address = "\0" + address[1:] if address[0] == "@" else address  # @: the abstract namespace.
            client_socket.sendto(message.encode(), socket.MSG_DONTWAIT, address)


def get_watchdog_seconds() -> float | None:
    """Return the unit's watchdog timeout, or None if it has none."""
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 1e6 if microseconds else None


def get_inherited_sockets() -> list[socket.socket]:
    """Return the listening sockets that systemd passed to this process."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    socket_count = int(os.environ.get("LISTEN_FDS", "0"))
    return [socket.socket(fileno=_FIRST_DESCRIPTOR + index) for index in range(socket_count)]
