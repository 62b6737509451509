"""Decodes and encodes the message that follows DATA, without I/O.

Only CRLF.CRLF ends a message. A strict next hop parses the output in the same way as one that accepts a bare
LF or CR as a line end or strips NULs, so a sender can smuggle neither a second message nor a header:

- A bare LF becomes CRLF.
- In the header, CR CR LF becomes CRLF, and any other bare CR or NUL a space.
- In the body, a bare CR or a line's first NUL becomes a space only in front of a lone dot.
  A dot with nothing but NULs beside it counts as lone.
"""

import re
from collections.abc import Iterator

import numpy as np

CRLF = b"\r\n"
DATA_TERMINATOR = b"\r\n.\r\n"
CHUNK_BYTES = 128 * 1024

# A chunk suffix whose meaning depends on the next chunk.
_AMBIGUOUS_SUFFIX = re.compile(rb"(?:\r\n\.\r|\r?\n\.?|\r\.?)\Z")
_CR_BEFORE_LONE_DOT = re.compile(rb"\r(?=\.[\r\n])")
_BEFORE_DOT_AMONG_NULS = re.compile(rb"(?:\r|\n\0)(?=\0*+\.\0*+[\r\n])")
# Only some clients stuff dots after a bare LF, so such a dot is removed only if it is doubled.
_STUFFED_DOT = re.compile(rb"\n\.(?:(?<=\r\n\.)|(?=\.))")
_BLANK_LINE = re.compile(rb"(?:\A|\n)\r?\r\n")


class DataReader:
    """Decodes one message of at most `max_bytes`. The result does not depend on the chunk boundaries."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # A bytearray grows in place, and take_bytes() converts it without a copy.
        self._content: bytearray | None = bytearray()
        # The DATA command's own line end, so that the first line needs no special case.
        self._pending_suffix = CRLF
        self._skip_count = len(CRLF)
        self._has_bare_line_end = False
        self._has_nul = False
        self.byte_count = 0  # Includes discarded bytes.

    @property
    def stored_bytes(self) -> int:
        """The number of bytes held in memory."""
        return 0 if self._content is None else self.byte_count

    def feed(self, chunk: bytes) -> bytes | None:
        """Decode `chunk`. Return the bytes after the terminator, or None if the message is incomplete."""
        text = self._pending_suffix + chunk
        remainder = None
        has_dot = b"." in text  # A one-byte search is fastest, and base64 has no dots.
        if has_dot and (end := text.find(DATA_TERMINATOR)) >= 0:
            text, remainder = text[: end + len(CRLF)], text[end + len(DATA_TERMINATOR) :]
        if has_bare_line_end := _has_bare_line_end(text):
            self._has_bare_line_end = True
            text = _CR_BEFORE_LONE_DOT.sub(b" ", text)
        self._pending_suffix = b""
        if remainder is None and (
            suffix := _AMBIGUOUS_SUFFIX.search(text, max(0, len(text) - len(DATA_TERMINATOR)))
        ):
            text, self._pending_suffix = text[: suffix.start()], suffix[0]
        if has_bare_line_end:
            self._append(_STUFFED_DOT.sub(b"\n", text).replace(CRLF, b"\n").replace(b"\n", CRLF))
        else:
            self._append(text.replace(b"\r\n.", CRLF) if has_dot else text)
        return remainder

    def take_message(self) -> bytes | None:
        """Return the message and release the buffer. Return None if it was too large or was discarded."""
        if self._content is None:
            return None
        if self._has_nul:
            _escape_dots_among_nuls(self._content)
        message, self._content = self._content.take_bytes(), None
        return _normalize_header(message) if self._has_bare_line_end or self._has_nul else message

    def discard(self) -> None:
        """Release the buffer. `feed` still searches for the terminator."""
        self._content = None

    def _append(self, text: bytes) -> None:
        if not text:
            return
        content, self._skip_count = memoryview(text)[self._skip_count :], 0
        self.byte_count += len(content)
        if self.byte_count > self._max_bytes:
            self.discard()
        if self._content is not None:
            self._content += content
            self._has_nul = self._has_nul or b"\0" in text


def _has_bare_line_end(text: bytes) -> bool:
    """Return whether the CR mask, shifted by one byte, differs from the LF mask. A final CR is ignored."""
    byte_values = np.frombuffer(text, np.uint8)
    return text.startswith(b"\n") or (byte_values[:-1] == 13).tobytes() != (byte_values[1:] == 10).tobytes()


def _escape_dots_among_nuls(message: bytearray) -> None:
    """Edit the complete `message` in place, because a run of NULs can span any number of chunks."""
    for match in _BEFORE_DOT_AMONG_NULS.finditer(message):
        message[match.end() - 1] = ord(" ")


def _normalize_header(message: bytes) -> bytes:
    blank_line = _BLANK_LINE.search(message)
    header = message[: blank_line.end()] if blank_line else message
    # Every LF follows a CR at this point, so the last replacement restores only the CRs of line ends.
    normalized = header.replace(b"\r\r\n", CRLF).replace(b"\r", b" ").replace(b" \n", CRLF)
    normalized = normalized.replace(b"\0", b" ")
    return message if normalized == header else normalized + memoryview(message)[len(header) :]


def encode_data_chunks(head: bytes, body: memoryview) -> Iterator[tuple[bytes, bool]]:
    """Dot-stuff `head` and `body`, and yield (chunk, is_last). The last chunk includes the terminator."""
    previous_suffix = CRLF
    for start in range(0, len(body) or 1, CHUNK_BYTES):
        text = b"".join((previous_suffix, b"" if start else head, body[start : start + CHUNK_BYTES]))
        previous_suffix = text[-len(CRLF) :]
        stuffed_text = (text.replace(b"\r\n.", b"\r\n..") if b"." in text else text)[len(CRLF) :]
        if is_last := start + CHUNK_BYTES >= len(body):
            stuffed_text += DATA_TERMINATOR.removeprefix(CRLF) if previous_suffix == CRLF else DATA_TERMINATOR
        yield stuffed_text, is_last
