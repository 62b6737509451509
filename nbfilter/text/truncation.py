"""Truncates text without counting repeated white space or invisible characters toward the limit."""

import re

_WHITESPACE_TO_SPACE = bytes.maketrans(b"\t\n\v\f\r", b"     ")
_CONTROLS = bytes([*range(9), *range(14, 32), 127])
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u0300-\u036f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\u20d0-\u20ff\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffc"
    "\U000e0000-\U000e0fff]"
)


def truncate_text(text: str, max_length: int) -> str:
    """Return up to `max_length` characters of `text`, with white space collapsed and invisibles removed."""
    prefix_length = max_length + max_length // 4
    collapsed = ""
    while text:
        prefix = text[:prefix_length]
        if prefix.isascii():
            # Splitting at double spaces makes far fewer pieces than splitting into words.
            runs = prefix.encode().translate(_WHITESPACE_TO_SPACE, _CONTROLS).split(b"  ")
            collapsed = b" ".join(filter(None, runs)).replace(b"  ", b" ").strip().decode()
        else:
            collapsed = " ".join(_INVISIBLE.sub("", prefix).split())
        if len(collapsed) >= max_length or prefix_length >= len(text):
            break
        prefix_length *= 3
    return collapsed[:max_length]
