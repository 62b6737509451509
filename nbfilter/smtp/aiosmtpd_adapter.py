"""The only module that uses private attributes of aiosmtpd and of asyncio.StreamReader.

aiosmtpd is pinned for that reason, and tests/smtp/test_aiosmtpd_adapter.py checks each attribute.
aiosmtpd reads and dispatches commands and performs STARTTLS. This module replaces its 500 reply to an
exception (which bounces mail), its line-by-line DATA reader, and its overhead per connection and command.
"""

import asyncio
import logging
import ssl
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, cast

from aiosmtpd.smtp import SMTP, TLSSetupException

from nbfilter.net.connection import format_peer_host, get_peer_host
from nbfilter.net.memory_budget import MemoryReservation
from nbfilter.smtp.data import CHUNK_BYTES, DataReader
from nbfilter.smtp.idle_timer import IdleTimer
from nbfilter.smtp.replies import CLIENT_TIMED_OUT, CONNECTION_FAILED, Reply, replace_control_bytes

log = logging.getLogger(__name__)

MAX_COMMAND_BYTES = 4096
MAX_BUFFERED_BYTES = 16 * 1024
_COMMANDS = "HELO EHLO LHLO STARTTLS XFORWARD MAIL RCPT DATA RSET VRFY NOOP QUIT"
_COMMAND_METHOD_NAMES = sorted(f"smtp_{command}" for command in _COMMANDS.split())


def disable_aiosmtpd_logging() -> None:
    """Disable aiosmtpd's logger in this process, because it records addresses and raw client input."""
    logging.getLogger("mail.log").setLevel(logging.CRITICAL)


class AiosmtpdAdapter(SMTP, ABC):
    """One client connection: reply buffering, message input and the `timeout_seconds` idle timeout."""

    transport: asyncio.Transport | None
    line_length_limit = CHUNK_BYTES  # Sizes the read buffer. The lines of a message have no limit.
    command_size_limit = MAX_COMMAND_BYTES
    command_size_limits = defaultdict(lambda: MAX_COMMAND_BYTES)  # noqa: RUF012 (as in aiosmtpd)

    def __init__(self, hostname: str, tls_context: ssl.SSLContext | None, timeout_seconds: float) -> None:
        super().__init__(
            self,
            hostname=hostname,
            ident="ESMTP nbfilter",
            enable_SMTPUTF8=True,
            tls_context=tls_context,
            timeout=timeout_seconds,
            loop=asyncio.get_running_loop(),
        )
        self.peer_host: str | None = None  # None on a Unix socket.
        self._buffered_replies = b""
        self._idle_timer = IdleTimer(timeout_seconds, self._handle_timeout)
        self._timeout_handle = cast(asyncio.TimerHandle, self._idle_timer)  # aiosmtpd only calls cancel().

    def __dir__(self) -> list[str]:
        # aiosmtpd finds commands by inspecting every attribute, for each connection.
        # A short list makes that fast, and omits AUTH.
        return _COMMAND_METHOD_NAMES

    @property
    def peer_label(self) -> str:
        """The client's host, formatted for the log."""
        return format_peer_host(self.peer_host)

    @property
    def is_encrypted(self) -> bool:
        """Whether STARTTLS has completed."""
        return self._tls_protocol is not None

    @property
    def unread_input(self) -> bytearray:
        """The input that is received but not yet parsed. This is the stream's own buffer, not a copy."""
        return cast(bytearray, cast(Any, self._reader)._buffer)

    @abstractmethod
    def admit_client(self) -> Reply | None:
        """Return the rejection reply for a new client, or None to serve it."""

    @abstractmethod
    def reset_transaction(self) -> None:
        """Abort the open transaction, if there is one."""

    async def send(self, data: bytes, may_buffer: bool = False) -> None:
        """Write `data`. With `may_buffer`, delay it if a pipelined command is waiting (RFC 2920, 3.2)."""
        self._buffered_replies += data
        if may_buffer and b"\n" in self.unread_input and len(self._buffered_replies) < MAX_BUFFERED_BYTES:
            return
        data, self._buffered_replies = self._buffered_replies, b""
        if (transport := self.transport) is None or transport.is_closing():
            raise asyncio.CancelledError  # aiosmtpd is about to cancel this task for the lost connection.
        self._idle_timer.restart()
        transport.write(data)
        if transport.get_write_buffer_size():
            await self._writer.drain()

    async def read_message(self, reader: DataReader, reservation: MemoryReservation) -> bytes | None:
        """Read DATA into `reader`. Return None if it exceeds the size limit or `reservation` cannot grow."""
        remainder = None
        while remainder is None:
            if not (chunk := await self._reader.read(CHUNK_BYTES * 4)):
                raise asyncio.CancelledError
            remainder = reader.feed(chunk)
            if not reservation.resize(reader.stored_bytes):
                reader.discard()
                reservation.resize(0)
            self._idle_timer.restart()
        self.unread_input[:0] = remainder
        self._idle_timer.pause()
        return reader.take_message()

    def close_with_reply(self, reply: Reply) -> None:
        """Send `reply`, close the connection and cancel its handler."""
        if (transport := self.transport) is None or transport.is_closing():
            return
        transport.write(self._buffered_replies + reply.wire_bytes)
        # close() waits for the write buffer to drain, which never happens with a stalled client.
        if transport.get_write_buffer_size():
            transport.abort()
        else:
            transport.close()
        if self._handler_coroutine:
            self._handler_coroutine.cancel()

    def abort(self) -> None:
        """Close the connection immediately, discarding unsent data."""
        if transport := self._original_transport or self.transport:
            cast(asyncio.Transport, transport).abort()

    async def push(self, status: str | bytes) -> None:
        """Send `status`, a reply from aiosmtpd. It may quote the client, so control bytes are replaced."""
        line = status.encode(errors="replace") if isinstance(status, str) else status
        await self.send(replace_control_bytes(line[:500]) + b"\r\n")

    async def handle_exception(self, error: Exception) -> str:
        """Close the connection after `error`. An unexpected error gets a 421 reply, which defers the mail."""
        if isinstance(error, TLSSetupException):
            log.warning("client %s failed the TLS handshake: %r", self.peer_label, error.__cause__)
            self.abort()
        elif isinstance(error, ConnectionError | ssl.SSLError):
            self.abort()
        else:
            # If this was during DATA, the rest of the message must not be read as commands.
            log.error("deferring mail: internal error with client %s", self.peer_label, exc_info=error)
            self.close_with_reply(CONNECTION_FAILED)
        return ""  # Never sent, because the connection is closing.

    async def _handle_client(self) -> None:
        assert self.session is not None
        self.peer_host = get_peer_host(self.session.peer)
        if rejection := self.admit_client():
            self.close_with_reply(rejection)
            return
        try:
            await super()._handle_client()
        except ConnectionError:
            self.abort()
        finally:
            # Also runs when the client disconnects, because aiosmtpd then cancels this task.
            self.reset_transaction()

    def eof_received(self) -> bool:
        """Close the connection when the client closes its side."""
        super().eof_received()
        return False  # Close the transport, even if the handler task was canceled before it started.

    def _reset_timeout(self, duration: float | None = None) -> None:
        """Pause the idle timer until the reply is sent. aiosmtpd calls this at the start of each command."""
        self._idle_timer.pause()

    async def smtp_STARTTLS(self, arg: str) -> None:
        """Perform the TLS handshake, then restart the idle timer."""
        try:
            await super().smtp_STARTTLS(arg)
        except asyncio.CancelledError:
            # asyncio does not report a connection lost during the handshake, and aiosmtpd does so only
            # after a handshake error. Without this call, the connection would keep its slot.
            self.abort()
            self.connection_lost(None)
            raise
        self._idle_timer.restart()

    def _handle_timeout(self) -> None:
        log.warning("client %s stalled for %g s; closing", self.peer_label, self._timeout_duration)
        self.close_with_reply(CLIENT_TIMED_OUT)
        self.abort()
