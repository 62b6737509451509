"""The URL of an IMAP account."""

from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from nbfilter.config.addresses import SocketAddress

_DEFAULT_PORTS = frozendict(imap=143, imaps=993)


@dataclass(frozen=True)
class ImapUrl:
    """The server of an IMAP account, and the name to log in with."""

    scheme: str
    username: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> ImapUrl:
        """Parse an imaps:// or imap:// URL, or raise a ValueError that does not quote `text`."""
        syntax_error = ValueError("write imaps://USER@HOST or imap://USER@HOST, optionally with :PORT")
        try:
            parts = urlsplit(text)
            port, username = parts.port, unquote(parts.username or "")
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise syntax_error from None
        if parts.password is not None:
            raise ValueError("remove the password from the URL, and put it in a password file")
        has_suffix = parts.path.strip("/") or parts.query or parts.fragment
        is_username_valid = username and username.isprintable()
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or not is_username_valid or has_suffix:
            raise syntax_error
        return cls(parts.scheme, username, parts.hostname, port or _DEFAULT_PORTS[parts.scheme])

    @property
    def account_name(self) -> str:
        """The account's name as a user: `username` if that has a domain, else USERNAME@HOST."""
        return (self.username if "@" in self.username else f"{self.username}@{self.host}").lower()

    @property
    def account_key(self) -> str:
        """What identifies the mailbox. The port counts only on loopback, where it may be any tunnel."""
        return f"{self.username}@{self.host}:{self.port if self.is_loopback else ''}".lower()

    @property
    def is_loopback(self) -> bool:
        """Whether `host` is localhost or a loopback address."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        address = str(SocketAddress(self.host, self.port)).removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")
        return f"{self.scheme}://{quote(self.username, safe='@+')}@{address}"
