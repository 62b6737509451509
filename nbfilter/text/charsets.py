"""Decodes bytes by their charset label as browsers do, or with a detector if there is no label."""

import codecs
import re
lazy from email.errors import HeaderParseError
lazy from email.header import decode_header

import webencodings
lazy import chardet

MAX_DETECTION_BYTES = 1 << 20

# Labels that mail uses and the WHATWG list leaves out or narrows.
_MAIL_CODECS = {
    "utf-7": "utf-7",
    "unicode-1-1-utf-7": "utf-7",
    "hz-gb-2312": "hz",
    "iso-2022-kr": "iso2022_kr",
    "cp936": "gb18030",
}
# WHATWG encodings whose decoder is wider than Python's codec of the same name.
_WIDER_CODECS = {"gbk": "gb18030", "iso-2022-jp": "iso2022_jp_ext"}
# On a short text, fewer candidates mean fewer wrong guesses.
_CANDIDATE_ENCODINGS = ("utf-8", "gb18030", "big5", "cp1252", "cp1251", "koi8-r", "cp932", "euc-jp", "cp949")
_ENCODED_WORDS = re.compile(r"=\?[!->@-~]+\?[bBqQ]\?[ ->@-~]*\?=(?:\s*=\?[!->@-~]+\?[bBqQ]\?[ ->@-~]*\?=)*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode_text(data: bytes, label: str = "") -> str:
    """Decode `data` in the charset `label`. Invalid sequences and surrogates become U+FFFD."""
    text = _decode_charset(data, label)
    # Python's UTF-7 decoder accepts lone surrogates, which hashing, storage and regex matching reject.
    try:
        text.encode()  # several times faster than a regex search
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def _decode_charset(data: bytes, label: str) -> str:
    if codec := _MAIL_CODECS.get(label):
        return data.decode(codec, "replace")
    # us-ascii is what mailers write when they do not know.
    if label and label != "us-ascii" and (encoding := webencodings.lookup(label)):
        if codec := _WIDER_CODECS.get(encoding.name):
            return data.decode(codec, "replace")
        return str(webencodings.decode(data, encoding)[0])
    if data.isascii():
        return data.decode()
    return str(webencodings.decode(data, _detect_encoding(data))[0])  # a byte order mark wins


def _detect_encoding(data: bytes) -> webencodings.Encoding:
    # ASCII lines would outweigh a short Chinese line.
    sample = b"\n".join([line for line in data[:MAX_DETECTION_BYTES].split(b"\n") if not line.isascii()])
    detection = chardet.detect(sample, max_bytes=20_000, include_encodings=_CANDIDATE_ENCODINGS)
    name = detection["encoding"] or "utf-8"
    return webencodings.Encoding(name, codecs.lookup(name))


def decode_encoded_words(header: str) -> str:
    """Decode the RFC 2047 words in `header`, even if they adjoin text or split a character."""
    return _ENCODED_WORDS.sub(_decode_adjacent_words, header) if "=?" in header else header


def _decode_adjacent_words(match: re.Match[str]) -> str:
    try:
        pieces = decode_header(match[0].replace("\n", ""))
    except HeaderParseError:
        return match[0]
    return "".join(decode_text(data, (label or "").partition("*")[0]) for data, label in pieces)
