"""Samples a long text, so that padding before or after a sales pitch cannot displace it."""

import re

EXCERPT_LENGTH = 500
SEPARATOR = " ... "

_MAX_WORD_LENGTH = 30  # a longer token, such as a run of Chinese, is split at an excerpt boundary
_EMPHASIS = re.compile(r"[!$%€£¥！]|://|[A-Z]{3,}")


def sample_text(text: str) -> str:
    """Return three excerpts of `text`, which must be longer than 4 * EXCERPT_LENGTH, joined by SEPARATOR.

    They are its start, the window between with the most emphasis marks, prices and URLs, and its end.
    The choice is independent of the model, so that classification and training get the same sample.
    """
    stride, end_index = EXCERPT_LENGTH // 2, len(text) - EXCERPT_LENGTH
    block_indices = range(EXCERPT_LENGTH, end_index - stride + 1, stride)
    counts = [len(_EMPHASIS.findall(text, index, index + stride)) for index in block_indices]
    best_block = max(range(len(counts) - 1), key=lambda block: counts[block] + counts[block + 1])
    return SEPARATOR.join(_get_excerpt(text, index) for index in (0, block_indices[best_block], end_index))


def list_later_excerpts(text: str) -> list[str]:
    """Return the second and third excerpt if `text` has the form of a result of `sample_text`, else none."""
    if not 2 * EXCERPT_LENGTH < len(text) <= 3 * (EXCERPT_LENGTH + len(SEPARATOR)):
        return []
    minimum_length = EXCERPT_LENGTH - 2 * _MAX_WORD_LENGTH
    first_end = text.find(SEPARATOR, minimum_length)
    last_start = text.rfind(SEPARATOR, 0, -minimum_length)
    if not 0 < first_end < last_start:
        return []
    return [text[first_end + len(SEPARATOR) : last_start], text[last_start + len(SEPARATOR) :]]


def _get_excerpt(text: str, start: int) -> str:
    """Return EXCERPT_LENGTH characters of `text` from index `start`, without partial words."""
    end = start + EXCERPT_LENGTH
    if start and (space_index := text.find(" ", start - 1, start + _MAX_WORD_LENGTH)) >= 0:
        start = space_index + 1
    if end < len(text) and (space_index := text.rfind(" ", end - _MAX_WORD_LENGTH, end + 1)) >= 0:
        end = space_index
    return text[start:end]
