"""Settings: their schema and defaults, and the configuration file."""

from nbfilter.config.schema import (
    Config,
    FilterSettings,
    ImapAccount,
    ListenerSettings,
    MaildirSettings,
    ProxySettings,
    SpamdSettings,
    WebSettings,
)

__all__ = [
    "Config",
    "FilterSettings",
    "ImapAccount",
    "ListenerSettings",
    "MaildirSettings",
    "ProxySettings",
    "SpamdSettings",
    "WebSettings",
]
