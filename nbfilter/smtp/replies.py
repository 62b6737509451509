"""SMTP replies: the proxy's own, and a parser for those of the next hop."""

import re
from typing import NamedTuple

MAX_REPLY_BYTES = 64 * 1024

_REPLY_LINE = re.compile(rb"[2-5]\d\d(?:[ -]|\Z)")
_CONTROLS_TO_SPACES = bytes.maketrans(bytes([*range(32), 127]), b" " * 33)


class Reply(NamedTuple):
    """A reply `code`, and the complete reply in wire format."""

    code: int
    wire_bytes: bytes

    @classmethod
    def from_text(cls, code: int, *lines: str) -> Reply:
        """Return a reply with `code` and one or more `lines`, in which control bytes become spaces."""
        *leading_lines, last_line = (replace_control_bytes(line.encode(errors="replace")) for line in lines)
        continuation = b"".join(b"%d-%b\r\n" % (code, line) for line in leading_lines)
        return cls(code, b"%b%d %b\r\n" % (continuation, code, last_line))

    @property
    def is_success(self) -> bool:
        """Whether the code is 2xx."""
        return self.code < 300

    @property
    def lines(self) -> list[str]:
        """The text of each line, without the code."""
        return [line[4:].decode("ascii", "replace") for line in self.wire_bytes.splitlines()]

    def __str__(self) -> str:
        """Return the reply truncated and escaped, for the log."""
        return repr(self.wire_bytes.rstrip()[:200])[1:]


def replace_control_bytes(text: bytes) -> bytes:
    """Replace the control bytes in `text` with spaces. A CR could be parsed as the start of another reply."""
    return text.translate(_CONTROLS_TO_SPACES)


class ReplyReader:
    """Parses a byte stream into replies, sanitized so that no client can parse one of them as two."""

    def __init__(self) -> None:
        self._partial_line = b""
        self._partial_reply = b""

    @property
    def has_partial_reply(self) -> bool:
        """Whether an incomplete reply is buffered."""
        return bool(self._partial_line or self._partial_reply)

    def feed(self, data: bytes) -> list[Reply]:
        """Return the replies that `data` completes. Raise ValueError for a malformed or oversized reply."""
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        replies = []
        for line in lines:
            line = line.removesuffix(b"\r")
            if not _REPLY_LINE.match(line) or (self._partial_reply and self._partial_reply[:3] != line[:3]):
                raise ValueError(f"sent {line[:80]!r}, which is not an SMTP reply")
            self._partial_reply += replace_control_bytes(line) + b"\r\n"
            if line[3:4] != b"-":
                replies.append(Reply(int(line[:3]), self._partial_reply))
                self._partial_reply = b""
        if len(self._partial_reply) + len(self._partial_line) > MAX_REPLY_BYTES:
            raise ValueError(f"sent a reply longer than {MAX_REPLY_BYTES} bytes")
        return replies


OK = Reply.from_text(250, "2.0.0 OK")
SENDER_OK = Reply.from_text(250, "2.1.0 OK")
RECIPIENT_OK = Reply.from_text(250, "2.1.5 OK")
DELIVERED = Reply.from_text(250, "2.0.0 Delivered")
CANNOT_VERIFY = Reply.from_text(252, "2.0.0 Cannot verify the address, but will attempt delivery")
SEND_DATA = Reply.from_text(354, "End data with <CR><LF>.<CR><LF>")

SHUTTING_DOWN = Reply.from_text(421, "4.3.2 Shutting down, try again later")
TOO_MANY_CONNECTIONS = Reply.from_text(421, "4.3.2 Too many connections, try again later")
CLIENT_NOT_ALLOWED = Reply.from_text(421, "4.7.1 Your address is not in this filter's allow list")
CLIENT_TIMED_OUT = Reply.from_text(421, "4.4.2 Timed out waiting for the client")
NEXT_HOP_DOWN = Reply.from_text(421, "4.4.1 The next hop is not available, try again later")
CONNECTION_FAILED = Reply.from_text(421, "4.3.0 Internal error, try again later")
INTERNAL_ERROR = Reply.from_text(451, "4.3.0 Internal error, try again later")
NEXT_HOP_FAILED = Reply.from_text(451, "4.4.2 The next hop failed, try again later")
DELIVERY_FAILED = Reply.from_text(451, "4.2.0 Cannot write to the mailbox, try again later")
MAIL_LOOP = Reply.from_text(451, "4.4.6 Mail loop: the filter's next hop leads back to it")
INSUFFICIENT_STORAGE = Reply.from_text(452, "4.3.1 Insufficient memory for this message, try again later")
TOO_MANY_RECIPIENTS = Reply.from_text(452, "4.5.3 Too many recipients, send the rest separately")

BAD_SYNTAX = Reply.from_text(501, "5.5.4 Syntax error in the arguments")
HELLO_REQUIRED = Reply.from_text(503, "5.5.1 Send EHLO, HELO or LHLO first")
MAIL_REQUIRED = Reply.from_text(503, "5.5.1 Send MAIL first")
NO_RECIPIENTS = Reply.from_text(503, "5.5.1 No valid recipients")
IN_TRANSACTION = Reply.from_text(503, "5.5.1 Not allowed after MAIL")
TLS_ALREADY_ACTIVE = Reply.from_text(503, "5.5.1 TLS is already active")
UNKNOWN_RECIPIENT = Reply.from_text(550, "5.1.1 No such recipient")
TOO_LARGE = Reply.from_text(552, "5.3.4 The message is larger than this filter's max_message_mb")
UNKNOWN_PARAMETER = Reply.from_text(555, "5.5.4 Unsupported parameter")


class SmtpError(Exception):
    """Rejects the current command with `reply`. The session continues."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
