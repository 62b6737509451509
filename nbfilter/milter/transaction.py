"""Reassembles one message from milter packets, and encodes the header edits that tag it."""

import re
from collections import Counter

from nbfilter.mail.headers import RESULT_HEADERS
from nbfilter.mail.tagging import TaggedMessage
from nbfilter.milter import protocol
from nbfilter.net.connection import MessageBuffer

# Postfix searches its queue file again for each removal, so the total cost is quadratic.
MAX_REMOVALS = 1000
_RESULT_HEADER_NAME = re.compile(RESULT_HEADERS)
_RESULT_HEADER_LINE = re.compile(rb"^((?i:%s)): ([^\r\n]*)" % RESULT_HEADERS, re.MULTILINE)
# Postfix hides its own Received header from milters, so a sender's Authentication-Results look like those of
# an earlier milter. The setup in docs/setup.md prepends a header at that position, and declares it in a macro
# because a sender could write the header too. Without the macro, no result is trusted.
_BOUNDARY_MACRO = b"{nbfilter_boundary}"
_BOUNDARY_HEADER_NAME = b"x-nbfilter-boundary"
_INBOUND_RECEIVED = b"Received: from unknown by milter\r\n"


class Transaction:
    """The recipients and content of one message, collected in `buffer` under the negotiated `options`."""

    def __init__(self, buffer: MessageBuffer, options: protocol.Option) -> None:
        self.buffer = buffer
        self.recipient_count = 0
        self.last_recipient = ""
        self.options = options
        self._has_leading_space = protocol.Option.LEADING_SPACE in options
        self._name_counts: Counter[bytes] = Counter()
        self._removals: list[bytes] = []
        self._has_boundary_macro = False
        self._is_below_boundary = False

    def add_packet(self, command: bytes, data: bytes) -> None:
        """Record the packet (`command`, `data`). Commands that do not affect the message are ignored."""
        match command:
            case protocol.RECIPIENT:
                address = data.partition(b"\0")[0].decode(errors="surrogateescape")
                self.last_recipient = address.removeprefix("<").removesuffix(">")
                self.recipient_count += 1
            case protocol.HEADER:
                name, _, value = data.removesuffix(b"\0").partition(b"\0")
                self._add_header(name, value)
            case protocol.MACROS:
                self._has_boundary_macro |= _BOUNDARY_MACRO in data[1:].split(b"\0")[::2]
            case protocol.END_OF_HEADERS:
                self.buffer.add(b"\r\n")
            case protocol.BODY | protocol.END_OF_MESSAGE:
                self.buffer.add(data)

    def _add_header(self, name: bytes, value: bytes) -> None:
        value = value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")  # Folded lines arrive with bare LFs.
        lower_name = name.rstrip().lower()
        self._insert_boundary(lower_name)
        self.buffer.add(b"%s:%s%s\r\n" % (name, b"" if self._has_leading_space else b" ", value))
        if _RESULT_HEADER_NAME.fullmatch(lower_name) and len(self._removals) < MAX_REMOVALS:
            self._name_counts[lower_name] += 1
            self._removals.append(protocol.encode_header_removal(lower_name, self._name_counts[lower_name]))

    def _insert_boundary(self, header_name: bytes) -> None:
        """Add a Received header to the scored copy, above the first header that a sender could forge."""
        is_boundary = (
            header_name == _BOUNDARY_HEADER_NAME
            if self._has_boundary_macro
            else header_name in (b"authentication-results", b"received")
        )
        if is_boundary and not self._is_below_boundary:
            self._is_below_boundary = True
            self.buffer.add(_INBOUND_RECEIVED)

    def encode_removals(self) -> bytes:
        """Return the packets that remove forged result headers.

        They are in reverse order, because servers differ on whether a removed header keeps its index.
        """
        return b"".join(reversed(self._removals))

    def encode_insertions(self, message: TaggedMessage) -> bytes:
        """Return the packets that insert the result headers of `message`."""
        space = b" " if self._has_leading_space else b""
        headers = _RESULT_HEADER_LINE.findall(message.header_block)
        return b"".join(
            protocol.encode_header_insertion(name, space + value) for name, value in reversed(headers)
        )
