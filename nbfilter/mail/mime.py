"""Adapts fast-mail-parser, so that it parses any message in bounded time and memory.

tests/mail/test_mime.py pins the library behavior that each workaround depends on.
"""

import binascii
import re

from fast_mail_parser import DecodeError, ParseError, PyLazyMimePart, parse_email_tree
lazy import numpy as np

from nbfilter.text.charsets import decode_encoded_words
from nbfilter.text.truncation import truncate_text
from nbfilter.util.panics import convert_panics

MAX_MESSAGE_BYTES = 32 << 20
MAX_COPIED_BYTES = 64 << 20  # over all levels of embedded messages
MAX_SEPARATORS = 300_000  # of headers, their folded lines, parameters and parts
MAX_COMPLEX_BYTES = 1 << 18  # the prefix that is parsed of a message with more separators

_SMALL_BYTES = 1 << 14
_MEDIUM_BYTES = 1 << 16
_MAX_ENCODED_WORD_WORK = 1 << 24
_WORD_START, _MASKED_WORD_START = b"=?", b"=\x7f"
_RENAMED_ENCODING_HEADER = "x-undecoded"
_ENCODING_HEADER = re.compile(rb"\n[Cc](?i:ontent-transfer-encoding)(?=[ \t]*:)")
_EMBEDDED_MESSAGE = re.compile(rb"\n[Cc](?i:ontent-type\s*:\s*(?:message/|multipart/digest|[^;\n]{0,30}=\?))")
_CONTENT_HEADER = re.compile(rb"\n[Cc](?i:ontent-).*")
# A Content-Type or Content-Disposition header, unless its value is that of a body part with no file name.
_ATTACHMENT_HEADER = re.compile(
    rb"\n[Cc](?i:ontent-(?=type|disposition)(?!"
    rb"(?:type: *+(?:text/(?:plain|html)|multipart/(?:alternative|mixed|related|signed))"
    rb"|disposition: *+inline)(?=;|\r?\n)(?:(?!name|=\?).|\n[ \t]){0,500}+\n(?![ \t])))"
)
_CHARSET = re.compile(r"""charset\s*=\s*(?:\([^()]*\)\s*)*+["']?([^\s"';(]+)""")
_DELSP_TYPE = re.compile(r'\s*text/plain(?=.*format\s*=\s*"?flowed)(?=.*delsp\s*=\s*"?yes)', re.DOTALL)
# RFC 3676: a space at the end of any line but a signature separator, and the next line's prefix.
_SOFT_LINE_BREAK = re.compile(rb" (?<!^-- )\r?\n>* ?", re.MULTILINE)
_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/=\s]|[ \t](?<=[^\s=][ \t])[ \t]*\S")


class MimeTree:
    """The MIME parts of the message `raw`, starting at `root`.

    Raise ParseError if the parser rejects the message or panics. `is_truncated` is true if a size limit
    applied. With `bypass_decoder`, this module decodes transfer encodings instead of the parser.
    """

    def __init__(self, raw: bytes, bypass_decoder: bool = False) -> None:
        data, self._is_masked = _mask_encoded_words(raw)
        if len(data) > _MEDIUM_BYTES:
            data, has_embedded_message = _limit_parser_input(data)
            bypass_decoder |= has_embedded_message  # an encoding could conceal more levels
        self.is_truncated = len(data) < len(raw)
        self._may_drop_8bit_bytes = not (bypass_decoder or data.isascii())
        if bypass_decoder:
            data = _rename_encoding_headers(data)
        with convert_panics(ParseError):
            self.root = parse_email_tree(data, mode="lazy")

    def get_filename(self, part: PyLazyMimePart) -> str:
        """Return the file name of `part`. Encoded words that the parser leaves next to text are decoded."""
        filename = part.filename[:2000].replace(_MASKED_WORD_START.decode(), _WORD_START.decode())
        return truncate_text(decode_encoded_words(filename), 2000)

    def decode_content(self, part: PyLazyMimePart) -> tuple[bytes, str]:
        """Return the transfer-decoded bytes of `part` and its charset label, or "" if it has none.

        Raise DecodeError if the parser fails or would lose data; then retry with `bypass_decoder`.
        """
        headers = {name.lower(): values[0] for name, values in part.headers.items()}
        encoding = headers.get("content-transfer-encoding", "").lower()
        if "quoted" in encoding and self._may_drop_8bit_bytes:
            raise DecodeError("the parser would drop the 8-bit bytes of quoted-printable text")
        with convert_panics(ParseError):  # a lazy part is decoded on access
            data = part.content or b""
        if self._is_masked and encoding.strip() != "base64":  # binary data can contain the mask
            data = data.replace(_MASKED_WORD_START, _WORD_START)
        if not encoding and _RENAMED_ENCODING_HEADER in headers:
            data = _decode_transfer_encoding(data, headers[_RENAMED_ENCODING_HEADER].lower())
        content_type = headers.get("content-type", "").lower()
        if _DELSP_TYPE.match(content_type):
            data = _SOFT_LINE_BREAK.sub(b"", data)
        charset = _CHARSET.search(content_type)
        return data, charset[1] if charset else ""


def may_have_attachments(raw: bytes) -> bool:
    """Return False only if `raw` has no attachment, whose decoding could take long. Does not parse `raw`."""
    return bool(_ATTACHMENT_HEADER.search(b"\n" + raw))


def keep_content_headers(unfolded_headers: bytes, body: bytes) -> bytes:
    """Return a message of `body`, which starts with its blank line, and only the Content-* headers.

    The parser decodes every header, which costs more than copying a small body. A dummy header keeps the
    header block from being empty.
    """
    return b"".join([b"X: x", *_CONTENT_HEADER.findall(b"\n" + unfolded_headers), b"\n", body])


def _mask_encoded_words(raw: bytes) -> tuple[bytes, bool]:
    """Mask "=?" if unterminated encoded words could take quadratic time. Also return whether it did."""
    is_costly = len(raw) > _SMALL_BYTES and _count_bytes(raw, b"?") * len(raw) > _MAX_ENCODED_WORD_WORK
    return raw.replace(_WORD_START, _MASKED_WORD_START) if is_costly else raw, is_costly


def _limit_parser_input(raw: bytes) -> tuple[bytes, bool]:
    """Return the prefix of `raw` that parses in bounded memory, and whether `raw` embeds a message.

    The parser stores each header, parameter and part at many times its size, and copies an embedded message
    once for each level.
    """
    level_count = sum(1 for _ in _EMBEDDED_MESSAGE.finditer(raw))
    level_count += bool(_EMBEDDED_MESSAGE.match(b"\n" + raw[:_SMALL_BYTES]))
    size = max(min(MAX_MESSAGE_BYTES, MAX_COPIED_BYTES // (level_count + 1)), MAX_COMPLEX_BYTES)
    if len(raw) > MAX_COMPLEX_BYTES and _count_separators(raw[:size]) > MAX_SEPARATORS:
        size = MAX_COMPLEX_BYTES
    return raw[:size], level_count > 0


def _rename_encoding_headers(raw: bytes) -> bytes:
    """Make the parser return parts undecoded, since it rejects damaged base64 that mail clients display."""
    return _ENCODING_HEADER.sub(b"\n" + _RENAMED_ENCODING_HEADER.encode(), b"\n" + raw)[1:]


def _count_separators(raw: bytes) -> int:
    return _count_bytes(raw, b":;") + sum(_count_line_prefixes(raw, start) for start in (b"--", b" ", b"\t"))


def _count_line_prefixes(raw: bytes, prefix: bytes) -> int:
    """Count the lines that start with `prefix`.

    A small result is only an upper bound, because single bytes are faster to count.
    """
    upper_bound = _count_bytes(raw, prefix[:1])
    return upper_bound if upper_bound < MAX_SEPARATORS // 10 else raw.count(b"\n" + prefix)


def _count_bytes(raw: bytes, byte_values: bytes) -> int:
    """Count the bytes of `raw` that are in `byte_values`, several times faster than bytes.count."""
    data = np.frombuffer(raw, np.uint8)
    chunks = (data[start : start + _MEDIUM_BYTES] for start in range(0, len(raw), _MEDIUM_BYTES))
    return sum(int(np.count_nonzero(chunk == byte)) for chunk in chunks for byte in byte_values)


def _decode_transfer_encoding(data: bytes, encoding: str) -> bytes:
    """Decode quoted-printable or base64 `data` leniently, as mail clients do."""
    if "quoted" in encoding:
        return binascii.a2b_qp(data)
    if "base64" in encoding:
        # Data after the padding or the last valid line, such as a list footer, is kept as text.
        invalid_match = _NOT_BASE64.search(data)
        end = data.rfind(b"\n", 0, invalid_match.start()) + 1 if invalid_match else len(data)
        encoded, _, _ = data[:end].partition(b"=")
        digits = encoded.translate(None, b" \t\r\n\f\v")
        if len(digits) >= 16 or not invalid_match:
            decoded = binascii.a2b_base64(digits[:-1] if len(digits) % 4 == 1 else digits, padded=False)
            return decoded + b"\n" + data[len(encoded) :].lstrip(b"=")
    return data
