"""The registry of the daemon's listeners, the validation of their addresses, and their sockets."""

import socket
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from nbfilter.config import Config
from nbfilter.config.addresses import SocketAddress
from nbfilter.errors import ConfigError, require_extra
from nbfilter.filter import Filter
from nbfilter.maildir.delivery import MaildirDelivery
from nbfilter.milter import MilterServer
from nbfilter.net.admission import is_loopback
from nbfilter.net.server import Server, WorkerLimits
from nbfilter.smtp import ProxyServer  # Not lazy: its loop detection name must be created before the fork.
from nbfilter.spamd import SpamdServer

_BACKLOG = 512


class Listener(NamedTuple):
    """A service that the daemon can provide on a socket."""

    name: str  # Its section of the configuration.
    help_text: str
    # Only for a listener that receives mail. Each mail worker calls it once.
    create_server: Callable[[Config, Filter, MaildirDelivery, WorkerLimits], Server] | None = None

    @property
    def option_name(self) -> str:
        """The command-line option that sets its address, without the dashes."""
        return "listen" if self is PROXY else self.name


PROXY = Listener(ProxyServer.listener_name, "or /SOCKET, or off (default: 127.0.0.1:10025)", ProxyServer)
WEB = Listener("web", "also serve the review page")
METRICS = Listener("metrics", "also serve Prometheus metrics and a health check")
LISTENERS = (
    PROXY,
    Listener(SpamdServer.listener_name, "also serve SpamAssassin's protocol", SpamdServer),
    Listener(MilterServer.listener_name, "also serve the milter protocol", MilterServer),
    WEB,
    METRICS,
)
MAIL_LISTENERS = tuple(listener for listener in LISTENERS if listener.create_server)


def get_listen_addresses(config: Config) -> dict[Listener, SocketAddress]:
    """Return the address of each listener that `config` enables."""
    return {listener: address for listener in LISTENERS if (address := getattr(config, listener.name).listen)}


def validate_listeners(config: Config) -> None:
    """Raise ConfigError if a listener in `config` is unsafe or unusable. The proxy has its own validation."""
    for listener, address in get_listen_addresses(config).items():
        setting = f"{listener.name}.listen {address}"
        if listener is WEB:
            with require_extra("web"):
                import_module("nbfilter.web.server")
            if not is_loopback(address.host):
                hint = "Listen on 127.0.0.1, and reach it through an SSH tunnel"
                raise ConfigError(f"{setting} is not on loopback, and the page shows private mail", hint=hint)
        elif listener is METRICS:
            if address.socket_path:
                raise ConfigError(
                    f"{setting} is a socket, which Prometheus cannot reach", hint="Write HOST:PORT"
                )
        elif not (
            listener is PROXY or address.socket_path or is_loopback(address.host) or config.proxy.allow
        ):
            hint = "List the networks that may connect in proxy.allow, or listen on 127.0.0.1"
            raise ConfigError(f"{setting} can be reached from other hosts", hint=hint)


def bind_socket(address: SocketAddress) -> socket.socket:
    """Return a socket that listens on `address`, or raise ConfigError."""
    try:
        if address.socket_path:
            return _bind_unix_socket(Path(address.socket_path))
        entries = socket.getaddrinfo(
            address.host, address.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        # A name such as localhost may also have an IPv6 address that this machine cannot bind.
        family, *_, resolved_address = min(entries, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(resolved_address, family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ConfigError(
            f"cannot listen on {address}: {cause}", hint="Free it, or choose another address"
        ) from error


def _bind_unix_socket(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)):
                path.unlink()  # Stale: no process listens on it.
    server_socket = socket.create_server(str(path), family=socket.AF_UNIX, backlog=_BACKLOG)
    # As open as a loopback port. The directory's permissions decide who can connect.
    path.chmod(0o666)
    return server_socket


def get_bound_address(server_socket: socket.socket) -> SocketAddress:
    """Return the local address of `server_socket`."""
    name = server_socket.getsockname()
    return SocketAddress(*name[:2]) if isinstance(name, tuple) else SocketAddress(socket_path=str(name))
