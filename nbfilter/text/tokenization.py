"""Tokenizes texts into strings, for models that index their counts by an exact vocabulary."""

import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nbfilter.text.bounded_cache import BoundedCache
from nbfilter.text.hashing import PUNCTUATION, WORD, find_token_starts
from nbfilter.text.normalization import HAN, normalize_text
from nbfilter.text.segmentation import Segmenter, get_segmenter, insert_word_spaces

# all: words, runs of punctuation, and the characters of Chinese words. lines: the text is already split.
SplitMode = Literal["all", "words", "lines"]

_LONG_HAN_WORD = re.compile(f"[{HAN}]{{2,}}")
_LINE = re.compile(r"\S(?:[^\t\r\n]*\S)?")


def _separate_symbol(code_point: int, keep_symbols: bool) -> str:
    """Isolate or blank a non-ASCII symbol, since `find_token_starts` treats non-ASCII bytes as letters."""
    character = chr(code_point)
    category = unicodedata.category(character)[0]
    if character.isascii() or category in "LMN":
        return character
    return f" {character} " if keep_symbols and category in "PS" else " "


_SYMBOL_TABLES = {
    mode: BoundedCache(partial(_separate_symbol, keep_symbols=mode == "all")) for mode in ("all", "words")
}


def tokenize_texts(
    texts: Sequence[str], split: SplitMode = "all", dictionary: tuple[str, ...] = ()
) -> tuple[list[str], NDArray[np.intp]]:
    """Return the tokens of all `texts` in one list, and the token count of each text.

    `split` selects the kinds of token. `dictionary` adds Chinese words, as in `get_segmenter`.
    """
    if split == "lines":
        lines = [_LINE.findall(normalize_text(text)) for text in texts]
        return [*words for words in lines], np.array([len(words) for words in lines], np.intp)
    segmenter = get_segmenter(dictionary) if dictionary else None
    encoded_texts = [_insert_token_spaces(normalize_text(text), split, segmenter).encode() for text in texts]
    data = b" ".join([b"", *encoded_texts])
    kinds, starts = find_token_starts(data)
    min_kind = PUNCTUATION if split == "all" else WORD
    starts = starts[kinds[starts] >= min_kind]
    # Replace other bytes with spaces and separate adjacent tokens, so that one split finds them all.
    blanked = np.where(kinds >= min_kind, np.frombuffer(data, np.uint8)[1:], np.uint8(32))
    tokens = np.insert(blanked, starts[blanked[starts - 1] != 32], 32).tobytes().decode().split()
    ends = np.cumsum([len(encoded_text) + 1 for encoded_text in encoded_texts])
    return tokens, np.diff(starts.searchsorted(ends), prepend=0)


def _insert_token_spaces(text: str, split: SplitMode, segmenter: Segmenter | None) -> str:
    if text.isascii():
        return text
    text = insert_word_spaces(text.translate(_SYMBOL_TABLES[split]), segmenter=segmenter)
    if split == "all":  # an unknown word often shares a character with related words
        text += " " + " ".join("".join(_LONG_HAN_WORD.findall(text)))
    return text
