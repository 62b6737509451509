"""Reuses connections to the next hop across transactions and clients."""

import asyncio
from collections import deque

from nbfilter.config import ProxySettings
from nbfilter.config.addresses import RelayAddress
from nbfilter.smtp.client import RelayClient
from nbfilter.smtp.tls import create_relay_context

# Short, because each idle connection occupies a process of the next hop.
IDLE_TIMEOUT_SECONDS = 2.0


class ConnectionPool:
    """Connections to `relay` that greet it as `hostname`. An idle one closes after IDLE_TIMEOUT_SECONDS."""

    def __init__(self, relay: RelayAddress, settings: ProxySettings, hostname: str) -> None:
        self.relay = relay
        self._hostname = hostname
        self._tls_context = create_relay_context(settings)
        self._settings = settings
        self._idle_queue: deque[tuple[float, RelayClient]] = deque()  # Ordered by expiry time.
        self._expiry_timer: asyncio.TimerHandle | None = None

    async def connect(self) -> RelayClient:
        """Open a new connection. Raise RelayError on failure."""
        return await RelayClient.connect(self.relay, self._hostname, self._tls_context, self._settings)

    def acquire_idle_client(self) -> RelayClient | None:
        """Remove and return the most recently used open connection, or None if there is none."""
        while self._idle_queue:
            _, client = self._idle_queue.pop()
            if not client.error:
                return client
        return None

    def release_client(self, client: RelayClient) -> None:
        """Add `client`, which must have no open transaction, to the idle connections."""
        loop = asyncio.get_running_loop()
        client.mark_idle()
        self._idle_queue.append((loop.time() + IDLE_TIMEOUT_SECONDS, client))
        if self._expiry_timer is None:
            self._expiry_timer = loop.call_later(IDLE_TIMEOUT_SECONDS, self._close_expired)

    def close(self) -> None:
        """Close all idle connections."""
        if self._expiry_timer:
            self._expiry_timer.cancel()
            self._expiry_timer = None
        while client := self.acquire_idle_client():
            client.close()

    def _close_expired(self) -> None:
        loop = asyncio.get_running_loop()
        while self._idle_queue and self._idle_queue[0][0] <= loop.time():
            self._idle_queue.popleft()[1].close()
        self._expiry_timer = (
            loop.call_at(self._idle_queue[0][0], self._close_expired) if self._idle_queue else None
        )
