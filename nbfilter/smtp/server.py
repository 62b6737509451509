"""The SMTP and LMTP server of one worker."""

import socket

from nbfilter.config import Config
from nbfilter.net.interfaces import LocalDelivery, MessageTagger
from nbfilter.net.server import STOP_TIMEOUT_SECONDS, Server, WorkerLimits
from nbfilter.smtp.aiosmtpd_adapter import disable_aiosmtpd_logging
from nbfilter.smtp.connection_pool import ConnectionPool
from nbfilter.smtp.local_delivery import LocalRoute
from nbfilter.smtp.loop_detection import HELO_NAME
from nbfilter.smtp.relay import RelayRoute
from nbfilter.smtp.session import SmtpSession
from nbfilter.smtp.tls import create_server_context
from nbfilter.smtp.transaction import Route


class ProxyServer(Server):
    """Tags each message, then relays it to `config.proxy.relay` or, without one, delivers to `mailboxes`."""

    listener_name = "proxy"

    def __init__(
        self, config: Config, tagger: MessageTagger, mailboxes: LocalDelivery, limits: WorkerLimits
    ) -> None:
        super().__init__(limits)
        disable_aiosmtpd_logging()
        settings = config.proxy
        self._hostname = socket.gethostname()  # Not getfqdn, which blocks on DNS.
        self._tls_context = create_server_context(settings)
        self._route: Route
        if settings.relay:
            self._route = RelayRoute(ConnectionPool(settings.relay, settings, HELO_NAME), tagger, mailboxes)
        else:
            self._route = LocalRoute(tagger, mailboxes)

    def _create_protocol(self) -> SmtpSession:
        return SmtpSession(self, self._route, self._hostname, self._tls_context)

    async def stop(self, timeout_seconds: float = STOP_TIMEOUT_SECONDS) -> None:
        """Stop as `Server.stop` does, then close the connections to the next hop."""
        await super().stop(timeout_seconds)
        self._route.close()
