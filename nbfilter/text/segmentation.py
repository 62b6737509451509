"""Segments Chinese text into words with jieba."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
lazy import warnings

from nbfilter.text.normalization import HAN
lazy from nbfilter.text.jieba_dictionary import LazyDictionary

type Segmenter = Callable[[str], Iterable[str]]

# jieba's time is quadratic in a run of rare characters, and it breaks other scripts into pieces.
_HAN_RUN = re.compile(f"[{HAN}]{{1,40}}")


def get_segmenter(dictionary: tuple[str, ...] = ()) -> Segmenter:
    """Return jieba's segmenter, extended with `dictionary`, whose entries are "word" or "word frequency"."""
    return _load_segmenter(dictionary, common_words_only=False)


def segment_common_words(run: str) -> Iterable[str]:
    """Split `run` into the most frequent tenth of jieba's words, and single characters."""
    return _load_segmenter((), common_words_only=True)(run)


@lru_cache(maxsize=4)
def _load_segmenter(dictionary: tuple[str, ...], common_words_only: bool) -> Segmenter:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about pkg_resources and old escapes
        import jieba  # not lazy: its warnings must be raised inside this block

    # jieba's own initialization would load a cache that any local user can plant in the temporary directory.
    tokenizer = jieba.Tokenizer()
    with tokenizer.get_dict_file() as file:
        lazy_dictionary = LazyDictionary(file.read(), min_digits=3 if common_words_only else 1)
    tokenizer.FREQ, tokenizer.total = lazy_dictionary.frequencies, lazy_dictionary.total
    tokenizer.initialized = True
    lazy_dictionary.load_words("".join(dictionary))
    tokenizer.load_userdict(dictionary)

    def segment_run(run: str) -> Iterable[str]:
        lazy_dictionary.load_words(run)
        return _split_longest_match(run, tokenizer.get_DAG(run)) if common_words_only else tokenizer.cut(run)

    return segment_run


def _split_longest_match(run: str, word_ends: dict[int, list[int]]) -> list[str]:
    """Take the longest word at each offset. Scoring every possible split takes over twice as long."""
    words, start = [], 0
    while start < len(run):
        end = word_ends[start][-1] + 1
        words.append(run[start:end])
        start = end
    return words


def insert_word_spaces(text: str, max_runs: int = 0, segmenter: Segmenter | None = None) -> str:
    """Return `text` with spaces around each Chinese word.

    Only the first `max_runs` runs of Han characters are split, or all if it is 0. The default `segmenter`
    is jieba's, which loads at the first run.
    """
    if text.isascii():
        return text
    return _HAN_RUN.sub(lambda run: f" {' '.join((segmenter or get_segmenter())(run[0]))} ", text, max_runs)
