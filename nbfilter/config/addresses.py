"""Socket and relay addresses, as written in options and settings."""

from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class SocketAddress:
    """A TCP host and port, or else the path of a Unix socket."""

    host: str = ""
    port: int = 0
    socket_path: str = ""

    @classmethod
    def parse(cls, text: str) -> SocketAddress:
        """Parse HOST:PORT, [IPV6]:PORT or an absolute path, or raise ValueError."""
        if text.startswith("/"):
            return cls(socket_path=text)
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port is not None and parts.netloc == text and "@" not in text:
                return cls(parts.hostname, parts.port)
        raise ValueError("write HOST:PORT, [IPV6]:PORT or /PATH/TO/SOCKET")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return self.socket_path or f"{host}:{self.port}"


@dataclass(frozen=True)
class RelayAddress:
    """The protocol and address of the next hop."""

    is_lmtp: bool
    address: SocketAddress

    @classmethod
    def parse(cls, text: str) -> RelayAddress:
        """Parse an smtp:// or lmtp:// URL, or raise ValueError."""
        scheme, _, address = text.partition("://")
        with suppress(ValueError):
            if scheme.lower() in ("smtp", "lmtp"):
                return cls(scheme.lower() == "lmtp", SocketAddress.parse(address.rstrip("/")))
        raise ValueError("write smtp://HOST:PORT, lmtp://HOST:PORT or lmtp:///PATH/TO/SOCKET")

    def __str__(self) -> str:
        return f"{'lmtp' if self.is_lmtp else 'smtp'}://{self.address}"
