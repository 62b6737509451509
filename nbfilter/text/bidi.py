"""Reorders text under Unicode's right-to-left override into the order in which it is displayed."""

import re

_RIGHT_TO_LEFT_OVERRIDE = "\u202e"
_TERMINATORS = "\u202c\u2069"
_PARAGRAPH_SEPARATORS = "\r\n\u2029"
_MAX_CONTROLS = 10_000
_MAX_DEPTH = 16
_CONTROL = "([\u202a-\u202e\u2066-\u2069\r\n\u2029])"
_RIGHT_TO_LEFT_LETTER = (
    "[\u05d0-\u05f2\u0620-\u064a\u0671-\u06d3\u0712-\u072f\u0780-\u07a5\ufb1d-\ufdff\ufe70-\ufefc]"
)
_MIRRORED_BRACKETS = str.maketrans("()[]{}<>", ")(][}{><")

type _Embedding = tuple[bool, list[str]]  # whether it is a right-to-left override, and its segments


def apply_overrides(text: str) -> str:
    """Return `text` with each span under a right-to-left override (U+202E) reversed.

    A span with Hebrew or Arabic letters is already in reading order, and keeps it. Do not pass a file name:
    its stored order determines its type.
    """
    start = text.find(_RIGHT_TO_LEFT_OVERRIDE)
    if start < 0:
        return text
    stack: list[_Embedding] = [(False, [text[:start]])]
    pieces = re.split(_CONTROL, text[start:], maxsplit=_MAX_CONTROLS)
    for control, segment in zip(pieces[1::2], pieces[2::2], strict=True):
        if control in _PARAGRAPH_SEPARATORS:
            _close_embeddings(stack, depth=1)
            segment = control + segment
        elif control in _TERMINATORS:
            _close_embeddings(stack, depth=max(len(stack) - 1, 1))
        elif len(stack) <= _MAX_DEPTH:
            stack.append((control == _RIGHT_TO_LEFT_OVERRIDE, []))
        is_override, segments = stack[-1]
        if is_override and re.search(_RIGHT_TO_LEFT_LETTER, segment):
            stack[-1] = False, segments
        elif is_override:
            segment = segment[::-1].translate(_MIRRORED_BRACKETS)
        segments.append(segment)
    _close_embeddings(stack, depth=1)
    return "".join(stack[0][1])


def _close_embeddings(stack: list[_Embedding], depth: int) -> None:
    """Merge each embedding of `stack` above `depth` into its parent, as one segment."""
    while len(stack) > depth:
        is_override, segments = stack.pop()
        stack[-1][1].append("".join(reversed(segments) if is_override else segments))
