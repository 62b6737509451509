"""A client connection whose every wait has a timeout, and a message buffer with a size limit."""

import asyncio
import socket

from nbfilter.net.memory_budget import MemoryReservation

CHUNK_BYTES = 256 * 1024


class ProtocolError(Exception):
    """The client violated the wire protocol. The text is logged, so it must not quote client input."""


def get_peer_host(peer_name: object) -> str | None:
    """Return the host in a transport's `peer_name`: None on a Unix socket, "unknown" if it is missing."""
    if isinstance(peer_name, str | bytes):
        return None
    return peer_name[0] if isinstance(peer_name, tuple) else "unknown"


def format_peer_host(host: str | None) -> str:
    """Return the text that follows "client" in a log line about `host`."""
    return host or "on the Unix socket"


class Connection:
    """One client's stream. A read or write raises TimeoutError after `timeout_seconds`."""

    handler_task: asyncio.Task[None]  # Set by the server on admission.

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, timeout_seconds: float
    ) -> None:
        self._reader = reader
        self._writer = writer
        self.timeout_seconds = timeout_seconds
        self.has_message_in_flight = False
        self.peer_host = get_peer_host(writer.get_extra_info("peername"))
        writer.transport.set_write_buffer_limits(0)  # `send` returns only when the buffer is empty.

    def __str__(self) -> str:
        return format_peer_host(self.peer_host)

    async def read_line(self) -> bytes:
        """Read up to and including a line feed. Raise ProtocolError past the reader's buffer limit."""
        try:
            async with asyncio.timeout(self.timeout_seconds):
                return await self._reader.readuntil(b"\n")
        except asyncio.LimitOverrunError:
            raise ProtocolError("a line is too long") from None

    async def read_exactly(self, byte_count: int, timeout_seconds: float | None = None) -> bytes:
        """Read `byte_count` bytes or raise EOFError. `timeout_seconds` overrides the connection's."""
        async with asyncio.timeout(timeout_seconds or self.timeout_seconds):
            return await self._reader.readexactly(byte_count)

    async def read_chunk(self, max_bytes: int) -> bytes:
        """Read at most `max_bytes` bytes. The result is empty at the end of the stream."""
        async with asyncio.timeout(self.timeout_seconds):
            return await self._reader.read(min(max_bytes, CHUNK_BYTES))

    async def send(self, *buffers: bytes | memoryview) -> None:
        """Write `buffers` in order. Raise ConnectionError if the connection is closed."""
        for buffer in buffers:
            for offset in range(0, len(buffer), CHUNK_BYTES):
                if self._writer.is_closing():
                    raise ConnectionResetError
                self._writer.write(buffer[offset : offset + CHUNK_BYTES])
                async with asyncio.timeout(self.timeout_seconds):
                    await self._writer.drain()

    def send_tcp_ack(self) -> None:
        """Acknowledge input that gets no reply. A delayed ACK would stall the client for 40 ms."""
        if self.peer_host and not self._writer.is_closing():
            self._writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def close_if_idle(self) -> None:
        """Close the connection unless a message is in flight."""
        if not self.has_message_in_flight:
            self._writer.transport.abort()

    def force_close(self) -> None:
        """Close the connection and cancel its handler."""
        self._writer.transport.abort()
        self.handler_task.cancel()


class MessageBuffer:
    """Collects a message. Past `max_bytes`, or if `reservation` cannot grow, it only counts the bytes."""

    def __init__(self, max_bytes: int, reservation: MemoryReservation) -> None:
        self._max_bytes = max_bytes
        self._reservation = reservation
        self._content: bytearray | None = bytearray()
        self.byte_count = 0

    @property
    def is_too_large(self) -> bool:
        """Whether more than `max_bytes` bytes were added."""
        return self.byte_count > self._max_bytes

    def add(self, chunk: bytes) -> None:
        """Append `chunk`. If it does not fit, discard the whole message and release its memory."""
        self.byte_count += len(chunk)
        if self._content is not None and not self.is_too_large and self._reservation.resize(self.byte_count):
            self._content += chunk
        else:
            self._content = None
            self._reservation.resize(0)

    def take_message(self) -> bytes | None:
        """Return the message without copying it, and empty the buffer. Return None if it was discarded."""
        return None if self._content is None else self._content.take_bytes()
