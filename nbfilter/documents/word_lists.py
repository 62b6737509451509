"""Stop word lists and jieba dictionaries, normalized like the tokenizer's output."""

import re
from collections.abc import Iterable

from nbfilter.text.normalization import normalize_text
from nbfilter.util.filesystem import DATA_DIRECTORY

BUILTIN_STOP_WORD_LISTS = ("en", "zh")

_COMMENT = re.compile(r"\s*#.*\w")
_FIELD = re.compile(r'[^\s,;、，；"]+')


def _split_fields(lines: Iterable[str]) -> Iterable[list[str]]:
    """Yield each line's normalized fields.

    Splitting comes first, since normalization joins Chinese words across a space.
    """
    for line in lines:
        if not _COMMENT.match(line):
            yield [word for field in _FIELD.findall(line) or line.split() if (word := normalize_text(field))]


def load_stop_words(source: str | Iterable[str]) -> list[str]:
    """Return the sorted stop words of `source`: lines of text, or the name of a built-in list."""
    if isinstance(source, str):
        source = DATA_DIRECTORY.joinpath(f"stopwords-{source}.txt").read_text("utf-8").splitlines()
    listed_words = {word for words in _split_fields(source) for word in words}
    # The tokenizer splits a contraction at its apostrophe.
    return sorted(listed_words | {part for word in listed_words for part in word.split("'") if part})


def parse_dictionary(lines: Iterable[str]) -> tuple[str, ...]:
    """Return sorted `word [frequency]` entries from jieba's `word [frequency] [part of speech]` lines."""
    entries = (
        f"{fields[0]} {fields[1]}" if len(fields) > 1 and fields[1].isdecimal() else fields[0]
        for fields in _split_fields(lines)
        if fields
    )
    return tuple(sorted(set(entries)))
