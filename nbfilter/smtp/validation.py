"""Rejects settings that would make the proxy a mail loop or an open relay."""

import os

from nbfilter.config import ProxySettings
from nbfilter.config.addresses import SocketAddress
from nbfilter.errors import ConfigError
from nbfilter.net.admission import is_loopback, parse_ip_address
from nbfilter.smtp.tls import create_relay_context, create_server_context


def validate_proxy_settings(settings: ProxySettings) -> None:
    """Raise ConfigError if `settings` are unsafe or their TLS files are unusable. Makes no DNS query."""
    listen, relay = settings.listen, settings.relay
    if listen and relay and _is_same_endpoint(relay.address, listen):
        raise ConfigError(
            f"proxy.relay {relay} is the proxy's own address {listen}, so mail would loop",
            hint="Set proxy.relay to the server that receives the tagged mail",
        )
    if listen and not listen.socket_path and not is_loopback(listen.host) and not settings.allow:
        raise ConfigError(
            f"proxy.listen {listen} can be reached from other hosts",
            hint="List the networks that may send in proxy.allow, or listen on 127.0.0.1",
        )
    create_server_context(settings)
    create_relay_context(settings)


def _is_same_endpoint(target: SocketAddress, listen: SocketAddress) -> bool:
    if target.socket_path and listen.socket_path:
        return os.path.realpath(target.socket_path) == os.path.realpath(listen.socket_path)
    if target.socket_path or listen.socket_path or target.port != listen.port:
        return False
    listen_ip = parse_ip_address(listen.host)
    if listen_ip and listen_ip.is_unspecified and is_loopback(target.host):
        return True
    return bool(_get_host_aliases(target.host) & _get_host_aliases(listen.host))


def _get_host_aliases(host: str) -> set[str]:
    name = str(parse_ip_address(host) or host)
    return {"127.0.0.1", "::1"} if name in ("localhost", "0.0.0.0", "::") else {name}
