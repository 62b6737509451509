"""The milter protocol's packets: a length, a command byte, and integers or NUL-terminated strings.

kilter 0.3.1 is not used: it fails on a sender that is not ASCII, so such mail would be deferred indefinitely.
"""

import struct
from enum import IntFlag

from nbfilter.net.connection import Connection, ProtocolError

# Commands from the mail server.
NEGOTIATE, MACROS, ABORT, QUIT, NEXT_CLIENT = b"O", b"D", b"A", b"Q", b"K"
MAIL, RECIPIENT, HEADER, END_OF_HEADERS, BODY, END_OF_MESSAGE = b"M", b"R", b"L", b"N", b"B", b"E"
CONNECT, HELO, DATA, UNKNOWN = b"C", b"H", b"T", b"U"

_VERSION = 6
_ADD_AND_CHANGE_HEADERS = 0x01 | 0x10
_MAX_PACKET_BYTES = 2 * 1024 * 1024  # A body arrives in 64 KB chunks, but a header in one packet.
_UINT32 = struct.Struct("!I")
_NEGOTIATION = struct.Struct("!III")


class Option(IntFlag):
    """Protocol options. The milter requests each one that the mail server offers."""

    NO_CONNECT = 0x1
    NO_HELO = 0x2
    NO_REPLY_TO_HEADER = 0x80
    NO_UNKNOWN = 0x100
    NO_DATA = 0x200
    NO_REPLY_TO_END_OF_HEADERS = 0x40000
    NO_REPLY_TO_BODY = 0x80000
    LEADING_SPACE = 0x100000  # Header values keep their leading space, in both directions.


_NO_REPLY_OPTIONS = frozendict(
    {
        HEADER: Option.NO_REPLY_TO_HEADER,
        END_OF_HEADERS: Option.NO_REPLY_TO_END_OF_HEADERS,
        BODY: Option.NO_REPLY_TO_BODY,
    }
)


def encode_packet(command: bytes, data: bytes = b"") -> bytes:
    """Return the packet for `command` and `data`, with its length prefix."""
    return _UINT32.pack(len(data) + 1) + command + data


CONTINUE, TEMPFAIL = encode_packet(b"c"), encode_packet(b"t")


async def read_packet(connection: Connection, timeout_seconds: float) -> tuple[bytes, bytes]:
    """Return (command, data). Wait `timeout_seconds` for the length; raise ProtocolError if it is invalid."""
    (length,) = _UINT32.unpack(await connection.read_exactly(_UINT32.size, timeout_seconds))
    if not 0 < length <= _MAX_PACKET_BYTES:
        raise ProtocolError(f"the packet length is not between 1 and {_MAX_PACKET_BYTES} bytes")
    content = await connection.read_exactly(length)
    return content[:1], content[1:]


def negotiate_options(command: bytes, data: bytes) -> tuple[Option, bytes]:
    """Return the agreed options and the reply to the first packet. Raise ProtocolError if it is unusable."""
    if command != NEGOTIATE or len(data) < _NEGOTIATION.size:
        raise ProtocolError("the first packet is not an option negotiation")
    version, actions, offered_options = _NEGOTIATION.unpack_from(data)
    if _ADD_AND_CHANGE_HEADERS & ~actions:
        raise ProtocolError("the actions to add and change headers are not offered")
    options = Option(offered_options & sum(Option))
    return options, encode_packet(
        NEGOTIATE, _NEGOTIATION.pack(min(version, _VERSION), _ADD_AND_CHANGE_HEADERS, options)
    )


def requires_reply(command: bytes, options: Option) -> bool:
    """Return whether `command` requires a reply under `options`. Raise ProtocolError if it is unknown."""
    if command in _NO_REPLY_OPTIONS:
        return _NO_REPLY_OPTIONS[command] not in options
    if command not in (MACROS, CONNECT, HELO, MAIL, RECIPIENT, DATA, UNKNOWN):
        raise ProtocolError("unknown command")
    return command != MACROS


def encode_header_insertion(name: bytes, value: bytes) -> bytes:
    """Return the packet that inserts the header `name`: `value` above all others."""
    return encode_packet(b"i", _UINT32.pack(0) + b"%s\0%s\0" % (name, value))


def encode_header_removal(name: bytes, occurrence: int) -> bytes:
    """Return the packet that removes the `occurrence`-th header `name`, counting from 1 and ignoring case."""
    return encode_packet(b"m", _UINT32.pack(occurrence) + b"%s\0\0" % name)
