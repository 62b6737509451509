"""Reads a request: a command line, headers, a blank line and the message."""

import re
import sys
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from nbfilter.net.connection import CHUNK_BYTES, Connection, MessageBuffer, ProtocolError

_COMMAND = re.compile(
    rb"(CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL|PING|SKIP) SPAMC/(\d{1,3})\.(\d{1,3})\r?\n"
)
_HEADER = re.compile(rb"([!-9;-~]{1,80}):([^\n]{0,400})\n")
_MAX_HEADERS = 64


@dataclass(frozen=True)
class Request:
    """The command, protocol version and headers of a spamd request."""

    command: str
    version: tuple[int, int]
    headers: dict[str, str]  # The names are in lower case.

    def has_local_target(self, header: str) -> bool:
        """Return whether `header` (TELL's "set" or "remove") lists "local". "remote" means Razor and such."""
        return "local" in re.split(r"[\s,]+", self.headers.get(header, "").lower())


async def read_request(connection: Connection) -> Request:
    """Read the command line and the headers. Raise ProtocolError if they are malformed."""
    if not (match := _COMMAND.fullmatch(await connection.read_line())):
        raise ProtocolError("unknown command")
    connection.has_message_in_flight = True
    request = Request(match[1].decode(), (int(match[2]), int(match[3])), {})
    if request.command in ("PING", "SKIP") and request.version < (1, 5):
        return request  # No blank line follows.
    for _ in range(_MAX_HEADERS):
        if not (line := await connection.read_line()).strip():
            return request
        if not (header := _HEADER.fullmatch(line)):
            raise ProtocolError("malformed header")
        request.headers[header[1].decode().lower()] = header[2].decode(errors="replace").strip()
    raise ProtocolError(f"the request has {_MAX_HEADERS} or more headers")


async def read_message(connection: Connection, request: Request, buffer: MessageBuffer) -> None:
    """Read the message of `request` into `buffer`. Raise ProtocolError if it is truncated or corrupt.

    It is read to the end even if `buffer` discards it, because clients read the reply only after sending.
    """
    chunks = _read_chunks(connection, request.headers.get("content-length"))
    match request.headers.get("compress"):
        case None:
            async for chunk in chunks:
                buffer.add(chunk)
        case "zlib":
            await _decompress_chunks(chunks, buffer)
        case _:
            raise ProtocolError("unknown compression")


async def _read_chunks(connection: Connection, content_length: str | None) -> AsyncIterator[bytes]:
    """Yield `content_length` bytes or, if it is None, all bytes until the client closes its side."""
    if content_length is not None and not re.fullmatch("[0-9]{1,18}", content_length):
        raise ProtocolError("Content-length is not a number")
    remaining_bytes = sys.maxsize if content_length is None else int(content_length)
    while remaining_bytes and (chunk := await connection.read_chunk(remaining_bytes)):
        remaining_bytes -= len(chunk)
        yield chunk
    if remaining_bytes and content_length is not None:
        raise ProtocolError("the message is shorter than Content-length")


async def _decompress_chunks(chunks: AsyncIterator[bytes], buffer: MessageBuffer) -> None:
    decompressor = zlib.decompressobj()
    try:
        async for chunk in chunks:
            while not (decompressor.eof or buffer.is_too_large):
                if not (output := decompressor.decompress(chunk, CHUNK_BYTES)):
                    break
                buffer.add(output)
                chunk = decompressor.unconsumed_tail
    except zlib.error:
        raise ProtocolError("the compressed message is corrupt") from None
    if not (decompressor.eof or buffer.is_too_large):
        raise ProtocolError("the compressed message is truncated")
