"""An SMTP and LMTP client for the next hop."""

import asyncio
import ssl
from collections import deque
from functools import partial
from typing import cast

from nbfilter.config import ProxySettings
from nbfilter.config.addresses import RelayAddress
from nbfilter.smtp.data import encode_data_chunks
from nbfilter.smtp.extensions import Extensions, parse_extensions
from nbfilter.smtp.idle_timer import IdleTimer
from nbfilter.smtp.replies import Reply, ReplyReader


class RelayError(Exception):
    """The next hop cannot accept mail now. The text completes "next hop ..." and is safe to log."""


class RelayClosedError(RelayError):
    """The next hop closed the connection, which is normal for an idle one."""


class RelayClient(asyncio.Protocol):
    """One connection to the next hop. Each wait is limited by the relay timeouts in `settings`.

    After a timeout, disconnect or protocol violation, `error` is set and every further command raises it.
    """

    _transport: asyncio.Transport

    def __init__(self, settings: ProxySettings) -> None:
        self.extensions: Extensions = {}
        self.error: RelayError | None = None
        self._loop = asyncio.get_running_loop()
        self._timeout_seconds = settings.relay_timeout_seconds
        # After the terminator the next hop may already be delivering, so a timeout risks a duplicate.
        self._step_timer, self._delivery_timer = (
            IdleTimer(seconds, partial(self._handle_timeout, seconds))
            for seconds in (settings.relay_timeout_seconds, settings.relay_delivery_timeout_seconds)
        )
        self._reader = ReplyReader()
        self._replies: deque[Reply] = deque()
        self._pending_reply_count = 1  # The greeting.
        self._pipelined_commands: deque[str] = deque()  # Sent, but not yet passed to `send_command`.
        self._step = "the greeting"
        self._is_write_paused = False
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    async def connect(
        cls, relay: RelayAddress, hostname: str, tls_context: ssl.SSLContext | None, settings: ProxySettings
    ) -> RelayClient:
        """Connect to `relay`, greet it as `hostname`, and start TLS if given a context. Raise RelayError."""
        loop, address, client = asyncio.get_running_loop(), relay.address, cls(settings)
        try:
            async with asyncio.timeout(settings.relay_timeout_seconds):
                if address.socket_path:
                    await loop.create_unix_connection(lambda: client, address.socket_path)
                else:
                    await loop.create_connection(lambda: client, address.host, address.port)
        except OSError as error:
            raise RelayError(f"cannot be reached: {str(error) or 'timed out'}") from error
        try:
            client._require_code(220, await client.read_reply())
            await client._send_hello(relay.is_lmtp, hostname)
            if tls_context:
                await client._start_tls(tls_context, address.host)
                await client._send_hello(relay.is_lmtp, hostname)
        except BaseException:
            client.close()
            raise
        return client

    def pipeline_commands(self, commands: list[str]) -> None:
        """Send `commands` in one packet if the next hop supports PIPELINING (RFC 2920).

        In either case, the caller then passes each of them to `send_command` to get its reply.
        """
        if "PIPELINING" in self.extensions:
            self._send_commands(commands)
            self._pipelined_commands += commands

    async def send_command(self, command: str) -> Reply:
        """Send `command`, unless it is already pipelined, and return its reply. Raise RelayError."""
        while self._pipelined_commands and self._pipelined_commands[0] != command:
            # Only a rejected command can be skipped, because it changed no state.
            if (reply := await self.send_command(self._pipelined_commands[0])).code < 400:
                raise self._abort(f"answered {self._step}, which was canceled, with {reply}")
        self._step = command.partition(" ")[0]
        if self._pipelined_commands:
            self._pipelined_commands.popleft()
        else:
            self._send_commands([command])
        return await self.read_reply()

    async def send_message(self, head: bytes, body: memoryview, reply_count: int) -> Reply | None:
        """Send DATA, `head` and `body`. Return the reply if DATA is rejected.

        Otherwise return None; the caller then calls `read_reply` `reply_count` times.
        """
        if (reply := await self.send_command("DATA")).code >= 400:
            return reply
        self._require_code(354, reply)
        self._step = "the message"
        for chunk, is_last in encode_data_chunks(head, body):
            self._write(chunk, reply_count if is_last else 0)
            if not is_last:
                await asyncio.sleep(0)  # Yield, so that a large message does not delay other connections.
                while self._is_write_paused:
                    await self._wait_for_event()
        return None

    async def read_reply(self) -> Reply:
        """Return the next reply. Raise RelayError for 421, an unexpected 3xx, a timeout or a disconnect."""
        while not self._replies:
            await self._wait_for_event()
        reply = self._replies.popleft()
        if reply.code == 421:
            raise self._abort(f"answered {self._step} with {reply}", RelayClosedError)
        if 300 <= reply.code < 400 and self._step != "DATA":
            raise self._abort(f"answered {self._step} with {reply}")
        return reply

    def close(self) -> None:
        """Close the connection. An incomplete message is aborted, because its terminator is never sent."""
        is_sending_message = self._step in ("DATA", "the message")
        if not (self.error or self._pending_reply_count or self._pipelined_commands or is_sending_message):
            self._transport.write(b"QUIT\r\n")
        self._abort("is no longer connected", RelayClosedError)

    def mark_idle(self) -> None:
        """Record that no transaction is open, so that `close` sends QUIT."""
        self._step = "an idle connection"

    async def _send_hello(self, is_lmtp: bool, hostname: str) -> None:
        hello_reply = await self.send_command(f"{'LHLO' if is_lmtp else 'EHLO'} {hostname}")
        if hello_reply.code >= 500 and not is_lmtp:
            hello_reply = await self.send_command(f"HELO {hostname}")
        self._require_code(250, hello_reply)
        self.extensions = parse_extensions(hello_reply)

    async def _start_tls(self, tls_context: ssl.SSLContext, host: str) -> None:
        if "STARTTLS" not in self.extensions:
            raise RelayError("does not offer STARTTLS, which relay_tls requires")
        self._require_code(220, await self.send_command("STARTTLS"))
        if self.error:
            raise self.error
        try:
            tls_transport = await self._loop.start_tls(
                self._transport,
                self,
                tls_context,
                server_hostname=host,
                ssl_handshake_timeout=self._timeout_seconds,
            )
        except OSError as error:
            raise self._abort(f"failed the TLS handshake: {error!r}") from error
        self._transport = cast(asyncio.Transport, tls_transport)

    def _require_code(self, code: int, reply: Reply) -> None:
        if reply.code != code:
            raise self._abort(f"answered {self._step} with {reply}")

    def _send_commands(self, commands: list[str]) -> None:
        self._write("\r\n".join(commands).encode(errors="surrogateescape") + b"\r\n", len(commands))

    def _write(self, data: bytes, reply_count: int) -> None:
        if self._transport.is_closing():
            self.connection_lost(None)
        if self.error:
            raise self.error
        self._pending_reply_count += reply_count
        self._transport.write(data)

    async def _wait_for_event(self) -> None:
        if self.error:
            raise self.error
        self._waiter = self._loop.create_future()
        is_delivering = self._step == "the message" and self._pending_reply_count
        timer = self._delivery_timer if is_delivering else self._step_timer
        timer.restart()
        try:
            await self._waiter
        finally:
            timer.pause()

    def _wake_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _abort(self, reason: str, error_class: type[RelayError] = RelayError) -> RelayError:
        """Abort the connection, and return the error for `reason`. Only the first one is stored."""
        error = error_class(reason)
        if not self.error:
            self.error = error
            self._step_timer.cancel()
            self._delivery_timer.cancel()
            self._transport.abort()
            self._wake_waiter()
        return error

    def _handle_timeout(self, timeout_seconds: float) -> None:
        self._abort(f"timed out after {timeout_seconds:g} s on {self._step}")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Store `transport`."""
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        """Queue the replies in `data`. Abort the connection if one is malformed or unsolicited."""
        try:
            replies = self._reader.feed(data)
        except ValueError as error:
            self._abort(str(error))
            return
        # An unsolicited reply would be mistaken for the reply to the next command.
        expected, unsolicited = replies[: self._pending_reply_count], replies[self._pending_reply_count :]
        self._replies += expected
        self._pending_reply_count -= len(expected)
        if unsolicited or (self._reader.has_partial_reply and not self._pending_reply_count):
            reason = f"sent unsolicited {unsolicited[0] if unsolicited else 'text'} on {self._step}"
            self._abort(reason, RelayClosedError)
        elif expected:
            self._wake_waiter()

    def connection_lost(self, exc: Exception | None) -> None:
        """Make the current and all later commands raise RelayClosedError."""
        self._abort(
            f"closed the connection on {self._step}" + (f": {exc!r}" if exc else ""), RelayClosedError
        )

    def pause_writing(self) -> None:
        """Suspend `send_message` while the write buffer is full."""
        self._is_write_paused = True

    def resume_writing(self) -> None:
        """Resume `send_message`."""
        self._is_write_paused = False
        self._wake_waiter()
