"""Creates TLS contexts from the proxy settings."""

import ssl

from nbfilter.config import ProxySettings
from nbfilter.errors import ConfigError


def create_server_context(settings: ProxySettings) -> ssl.SSLContext | None:
    """Return the context for clients, or None without a certificate. Raise ConfigError on bad settings."""
    certificate, key = settings.tls_certificate, settings.tls_key
    if key and not certificate:
        raise ConfigError("proxy.tls_key is set without proxy.tls_certificate", hint="Set both or neither")
    if certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would prompt on the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise ConfigError(
            f"cannot load proxy.tls_certificate {certificate} with proxy.tls_key {key or certificate}: "
            f"{error}",
            hint="Specify a matching, readable PEM certificate and key, with no passphrase",
        ) from error
    return context


def create_relay_context(settings: ProxySettings) -> ssl.SSLContext | None:
    """Return the context for the next hop, or None without relay_tls. Raise ConfigError on bad settings."""
    if settings.relay_tls_ca and not settings.relay_tls:
        raise ConfigError("proxy.relay_tls_ca is unused", hint="Set proxy.relay_tls = true or remove it")
    if not settings.relay_tls:
        return None
    if settings.relay is None or settings.relay.address.socket_path:
        raise ConfigError(
            "proxy.relay_tls needs a proxy.relay with a host to verify",
            hint="Set proxy.relay to a TCP address, or set proxy.relay_tls = false",
        )
    try:
        return ssl.create_default_context(cafile=settings.relay_tls_ca)
    except OSError as error:
        raise ConfigError(
            f"cannot load proxy.relay_tls_ca {settings.relay_tls_ca}: {error}",
            hint="Specify a readable PEM file",
        ) from error
