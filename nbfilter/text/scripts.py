"""Detects the writing system of a text, so that training examples can be counted for each script."""

import re
import unicodedata
from functools import lru_cache

LATIN = "Latin"
CHINESE = "Chinese"
_MIN_FRACTION = 0.05  # of extra UTF-8 bytes, below which the letters need no counting
_LETTERS_PER_CJK_CHARACTER = 4
_NOT_ASCII_LETTERS = bytes(code for code in range(256) if not bytes([code]).isalpha())
_SAMPLE_SIZE = 16
# Excludes Latin letters, accents, symbols, full-width forms, mathematical alphabets and emoji.
_NOT_LATIN = "[\u0370-\u1cff\u3040-\ud7af]+"  # compiled on first use, which takes milliseconds
_URL = r"(?:https?://|www\.)[!-~]+"
_SCRIPT_NAMES = {"CJK": CHINESE, "HIRAGANA": "Japanese", "KATAKANA": "Japanese", "HANGUL": "Korean"}


def detect_script(text: str) -> str:
    """Return the script name of `text`, such as "Latin" or "Chinese".

    The text is Latin if most of its letters outside URLs are. A CJK character counts as several letters.
    """
    if text.isascii() or len(text.encode()) < (1 + _MIN_FRACTION) * len(text):
        return LATIN
    letters = "".join(filter(str.isalpha, "".join(re.findall(_NOT_LATIN, text))))
    letter_count = len(letters) + (_LETTERS_PER_CJK_CHARACTER - 1) * sum(
        letter >= "\u3040" for letter in letters
    )
    if letter_count <= len(re.sub(_URL, "", text).encode().translate(None, _NOT_ASCII_LETTERS)):
        return LATIN
    sample = list(map(_get_letter_script, letters[:: len(letters) // _SAMPLE_SIZE + 1]))
    if sample.count("Japanese") > 0.15 * len(sample):
        return "Japanese"
    return max(dict.fromkeys(sample), key=sample.count)


@lru_cache(maxsize=8192)
def _get_letter_script(letter: str) -> str:
    block = unicodedata.name(letter, "CJK").partition(" ")[0]
    return _SCRIPT_NAMES.get(block) or block.capitalize()
