from ipaddress import ip_network
from pathlib import Path

import pytest

from nbfilter.config import ProxySettings
from nbfilter.config.addresses import RelayAddress, SocketAddress
from nbfilter.errors import ConfigError
from nbfilter.smtp import validate_proxy_settings

LAN = (ip_network("192.0.2.0/24"),)


def create_settings(listen="127.0.0.1:25", relay=None, **options):
    return ProxySettings(SocketAddress.parse(listen), relay and RelayAddress.parse(relay), **options)


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        (create_settings(relay="smtp://127.0.0.1:25"), "loop"),
        (create_settings(relay="lmtp://localhost:25"), "loop"),
        (create_settings("[::]:25", "smtp://127.0.0.2:25", allow=LAN), "loop"),
        (create_settings("/run/a", "lmtp:///run/../run/a"), "loop"),
        (create_settings("0.0.0.0:25"), "proxy.allow"),
        (create_settings("mail.example:25"), "proxy.allow"),
        (create_settings(tls_certificate=Path("missing.pem")), "missing.pem"),
        (create_settings(tls_key=Path("key.pem")), "tls_certificate"),
        (create_settings(relay="lmtp:///run/a", relay_tls=True), "relay_tls"),
        (create_settings(relay="smtp://b:26", relay_tls_ca=Path("ca.pem")), "relay_tls = true"),
        (
            create_settings(relay="smtp://b:26", relay_tls=True, relay_tls_ca=Path("missing.pem")),
            "missing.pem",
        ),
    ],
)
def test_unsafe_settings_are_rejected(settings, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        validate_proxy_settings(settings)


@pytest.mark.parametrize(
    "settings",
    [
        ProxySettings(),
        ProxySettings(listen=None),
        create_settings(relay="smtp://127.0.0.2:25"),
        create_settings("localhost:25", "smtp://localhost:26"),
        create_settings("0.0.0.0:25", "smtp://192.0.2.1:25", allow=LAN),
    ],
)
def test_valid_settings_are_accepted(settings):
    assert validate_proxy_settings(settings) is None
