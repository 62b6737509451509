"""Every setting, with its type, syntax and default. config.example.toml says what each one means."""

import os
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Annotated

from nbfilter.config import values
from nbfilter.config.addresses import RelayAddress, SocketAddress
from nbfilter.config.imap_url import ImapUrl
from nbfilter.config.values import ValueSyntax, accept_list, accept_number, accept_text

_PATH_SYNTAX = accept_text(lambda text: Path(text).expanduser())
_RELAY_SYNTAX = accept_text(lambda text: text and RelayAddress.parse(text))

# Not `type` statements, which would hide the metadata from the loader.
_Boolean = Annotated[bool, ValueSyntax(bool, "write true or false, without quotes")]
_Seconds = Annotated[float, accept_number(float, 0.05, 86_400)]
_OptionalPath = Annotated[Path | None, _PATH_SYNTAX]
_FolderNames = Annotated[tuple[str, ...], accept_list(str)]
_ListenAddress = Annotated[SocketAddress | None, accept_text(values.parse_listen_address)]


@dataclass(frozen=True)
class ProxySettings:
    """The [proxy] section: the SMTP and LMTP proxy, and the limits of all mail listeners."""

    listen: _ListenAddress = SocketAddress("127.0.0.1", 10025)  # noqa: RUF009 (frozen)
    relay: Annotated[RelayAddress | None, _RELAY_SYNTAX] = None
    allow: Annotated[tuple[IPv4Network | IPv6Network, ...], accept_list(values.parse_network)] = ()
    workers: Annotated[int, accept_number(int, 0, 256)] = 0  # 0: one for each core.
    max_message_mb: Annotated[int, accept_number(int, 1, 2048)] = 128
    max_recipients: Annotated[int, accept_number(int, 1, 100_000)] = 1000
    max_connections: Annotated[int, accept_number(int, 1, 100_000)] = 200
    client_timeout_seconds: _Seconds = 300
    relay_timeout_seconds: _Seconds = 90
    relay_delivery_timeout_seconds: _Seconds = 600
    tls_certificate: _OptionalPath = None
    tls_key: _OptionalPath = None
    relay_tls: _Boolean = False
    relay_tls_ca: _OptionalPath = None


@dataclass(frozen=True)
class MaildirSettings:
    """The [maildir] section: the maildirs to watch and deliver to, and the roles of their folders."""

    path: _OptionalPath = None
    tag: _Boolean = True
    file: _Boolean = True
    junk_folders: _FolderNames = ()
    trash_folders: _FolderNames = ()
    ham_folders: _FolderNames = ()
    categories: Annotated[tuple[str, ...], accept_list(values.parse_category)] = ()
    file_categories: _Boolean = False
    rescan_seconds: _Seconds = 300
    recipient_delimiter: Annotated[str, accept_text(str)] = "+"
    postmaster: Annotated[str, accept_text(str)] = ""


@dataclass(frozen=True)
class ImapAccount:
    """An [[imap]] section. Raises ValueError unless it has exactly one source of a password or token."""

    url: Annotated[ImapUrl, accept_text(ImapUrl.parse)]
    password_file: _OptionalPath = None
    password_command: Annotated[str, accept_text(str)] = field(default="", repr=False)
    oauth_token_command: Annotated[str, accept_text(str)] = field(default="", repr=False)

    def __post_init__(self) -> None:
        if sum(map(bool, (self.password_file, self.password_command, self.oauth_token_command))) != 1:
            raise ValueError("set exactly one of password_file, password_command and oauth_token_command")


@dataclass(frozen=True)
class FilterSettings:
    """The [filter] section: score thresholds, rules, and the maximum number of training examples."""

    spam_above: Annotated[float, accept_number(float, 0.5, 1)] = 0.96
    ham_below: Annotated[float, accept_number(float, 0, 0.5)] = 0.05
    trusted_servers: Annotated[tuple[str, ...], accept_list(str.lower)] = ()
    rules: _OptionalPath = None
    max_lessons: Annotated[int, accept_number(int, 100, 10_000_000)] = 200_000


@dataclass(frozen=True)
class ListenerSettings:
    """The section of a listener that is off by default, such as [milter] or [metrics]."""

    listen: _ListenAddress = None


@dataclass(frozen=True)
class SpamdSettings(ListenerSettings):
    """The [spamd] section: the server for SpamAssassin's protocol."""

    learn: _Boolean = False


@dataclass(frozen=True)
class WebSettings(ListenerSettings):
    """The [web] section: the review page, and the retention of its excerpts."""

    keep_days: Annotated[float, accept_number(float, 0.01, 365)] = 14
    keep_messages: Annotated[int, accept_number(int, 10, 1_000_000)] = 5000


def _get_default_state_directory() -> Path:
    if systemd_directories := os.environ.get("STATE_DIRECTORY"):
        return Path(systemd_directories.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "nbfilter"


@dataclass(frozen=True)
class Config:
    """The whole configuration. Field names are the keys of the configuration file."""

    state: Annotated[Path, _PATH_SYNTAX] = field(default_factory=_get_default_state_directory)
    # The URL of the training log. It may contain a password.
    ledger: Annotated[str, accept_text(values.parse_database_url)] = field(default="", repr=False)
    proxy: ProxySettings = field(default_factory=ProxySettings)
    maildir: MaildirSettings = field(default_factory=MaildirSettings)
    filter: FilterSettings = field(default_factory=FilterSettings)
    spamd: SpamdSettings = field(default_factory=SpamdSettings)
    milter: ListenerSettings = field(default_factory=ListenerSettings)
    web: WebSettings = field(default_factory=WebSettings)
    metrics: ListenerSettings = field(default_factory=ListenerSettings)
    imap: tuple[ImapAccount, ...] = ()
    # Not a setting: where the configuration file is, or would be.
    config_directory: Path | None = field(default=None, compare=False)
