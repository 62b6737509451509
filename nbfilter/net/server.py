"""The lifecycle of every mail listener: start, admit clients, and stop gracefully."""

import asyncio
import logging
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Protocol

from nbfilter.config import ProxySettings
from nbfilter.net.admission import AdmissionPolicy, Rejection
from nbfilter.net.connection import Connection, ProtocolError, format_peer_host
from nbfilter.net.memory_budget import MemoryBudget

log = logging.getLogger(__name__)

STOP_TIMEOUT_SECONDS = 30.0


class WorkerLimits:
    """The limits in `settings`, and their usage. A worker passes one instance to all its servers."""

    def __init__(self, settings: ProxySettings) -> None:
        self.settings = settings
        self.max_message_bytes = settings.max_message_mb * 1024 * 1024
        self.admission_policy = AdmissionPolicy(settings)
        self.memory_budget = MemoryBudget(self.max_message_bytes)


class ClientConnection(Protocol):
    """What a `Server` requires of a connection. Once closed, it must reach `Server.remove_connection`."""

    peer_host: str | None  # None on a Unix socket.

    def close_if_idle(self) -> None:
        """Close the connection unless a message is in flight."""

    def force_close(self) -> None:
        """Close the connection and cancel its handler."""


class Server(ABC):
    """Serves one protocol in one worker, within `limits`."""

    listener_name: str  # The section of the configuration.
    idle_grace_seconds = 0.0  # How long `stop` waits before it closes idle connections.

    def __init__(self, limits: WorkerLimits) -> None:
        self.limits = limits
        self.is_stopping = False
        self.connections: set[ClientConnection] = set()
        self._acceptors: list[asyncio.Server] = []
        self._all_disconnected = asyncio.Event()

    @abstractmethod
    def _create_protocol(self) -> asyncio.Protocol:
        """Return the protocol object for a new client. It must call `admit_connection` before it serves."""

    async def start(self, sockets: list[socket.socket]) -> None:
        """Accept clients on the bound `sockets`. Other processes may share them; the caller closes them."""
        loop = asyncio.get_running_loop()
        for listener in sockets:
            # Not create_unix_server for a Unix socket: on closing, that may remove the shared path.
            self._acceptors.append(
                await loop.create_server(self._create_protocol, sock=listener.dup(), backlog=socket.SOMAXCONN)
            )

    async def stop(self, timeout_seconds: float = STOP_TIMEOUT_SECONDS) -> None:
        """Stop accepting, close idle connections, and give messages in flight `timeout_seconds` to finish."""
        self.is_stopping = True
        while self._acceptors:
            self._acceptors.pop().close()
        await self._wait_until_disconnected(self.idle_grace_seconds)
        for connection in list(self.connections):
            connection.close_if_idle()
        await self._wait_until_disconnected(timeout_seconds)
        if self.connections:
            log.warning("stopping with %d %s clients unfinished", len(self.connections), self.listener_name)
        for connection in list(self.connections):
            connection.force_close()
        await self._wait_until_disconnected(None)

    def admit_connection(self, connection: ClientConnection) -> Rejection | None:
        """Register `connection` and return None, or log and return the reason to reject it."""
        host, policy = connection.peer_host, self.limits.admission_policy
        if rejection := Rejection.SHUTTING_DOWN if self.is_stopping else policy.acquire_slot(host):
            log.warning("refused %s client %s: %s", self.listener_name, format_peer_host(host), rejection)
            return rejection
        self.connections.add(connection)
        return None

    def remove_connection(self, connection: ClientConnection) -> None:
        """Release the slot of `connection`. Do nothing if it was rejected or is already removed."""
        if connection in self.connections:
            self.connections.remove(connection)
            self.limits.admission_policy.release_slot()
            if self.is_stopping and not self.connections:
                self._all_disconnected.set()

    async def _wait_until_disconnected(self, timeout_seconds: float | None) -> None:
        if self.connections:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_disconnected.wait(), timeout_seconds)


class StreamServer(Server):
    """A `Server` that handles each client in one coroutine, through a `Connection`."""

    rejection_reply = b""  # Sent to a client that is not admitted.
    idle_grace_seconds = 0.25  # A client that has just connected may be about to send its request.

    @abstractmethod
    async def _handle_connection(self, connection: Connection) -> None:
        """Serve `connection`, which is closed when this returns or raises."""

    def _create_protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._accept_client)

    def _accept_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer, self.limits.settings.client_timeout_seconds)
        if self.admit_connection(connection):
            writer.write(self.rejection_reply)
            writer.close()
            return
        connection.handler_task = asyncio.create_task(self._run_handler(connection))
        connection.handler_task.add_done_callback(lambda _: self._close_connection(connection))

    def _close_connection(self, connection: Connection) -> None:
        self.remove_connection(connection)
        connection.force_close()

    async def _run_handler(self, connection: Connection) -> None:
        try:
            await self._handle_connection(connection)
        except ConnectionError, EOFError:
            pass  # The client still has the message.
        except TimeoutError:
            log.warning("%s client %s stalled; closing", self.listener_name, connection)
        except ProtocolError as error:
            log.warning("%s client %s violated the protocol: %s", self.listener_name, connection, error)
        except Exception as error:
            error_type = type(error).__name__  # The exception's text might quote mail.
            log.error("internal error with %s client %s: %s", self.listener_name, connection, error_type)
