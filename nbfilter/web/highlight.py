"""Highlighting of informative words, which are normalized and segmented, in the original text."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from nbfilter.classifier.explanation import FeatureContribution
from nbfilter.mail.result import Label
from nbfilter.text.normalization import normalize_text
from nbfilter.text.segmentation import insert_word_spaces

_MIN_WEIGHT = 0.02
_MIN_WEIGHT_RATIO = 0.2  # of the largest absolute weight

_normalize_character = lru_cache(maxsize=20_000)(normalize_text)


class Span(NamedTuple):
    """A run of text and, if it is highlighted, the label that it indicates."""

    text: str
    label: Label | None = None


def select_informative(features: Iterable[FeatureContribution], kind: str, limit: int) -> dict[str, Label]:
    """Map the texts of the `limit` strongest `features` of `kind` to the labels that they indicate."""
    candidates = [item for item in features if item.kind == kind and any(map(str.isalnum, item.text))]
    strongest = sorted(candidates, key=lambda feature: -abs(feature.weight))[:limit]
    return {
        feature.text: "spam" if feature.weight > 0 else "ham"
        for feature in strongest
        if abs(feature.weight) >= max(_MIN_WEIGHT, _MIN_WEIGHT_RATIO * abs(strongest[0].weight))
    }


def highlight_words(text: str, word_labels: Mapping[str, Label]) -> list[Span]:
    """Divide `text` into spans, labeling each occurrence of a normalized word in `word_labels`.

    The spans concatenate to `text`. Adjacent words with the same label form one span.
    """
    spans: list[Span] = []
    position = 0
    if word_labels:
        segmented = insert_word_spaces(normalize_text(text))
        source_offsets = _map_source_offsets(text, "".join(segmented.split()))
        nonspace_counts = [0, *accumulate(not character.isspace() for character in segmented)]
        alternatives = "|".join(map(re.escape, sorted(word_labels, key=len, reverse=True)))
        for match in re.finditer(rf"(?<!\w)(?:{alternatives})(?!\w)", segmented):
            offsets = source_offsets[nonspace_counts[match.start()] : nonspace_counts[match.end()]]
            if offsets and offsets[0] >= position:
                start, end, label = offsets[0], offsets[-1] + 1, word_labels[match[0]]
                if spans and spans[-1].label == label and not text[position:start].strip():
                    spans[-1] = Span(spans[-1].text + text[position:end], label)
                else:
                    spans += [Span(text[position:start]), Span(text[start:end], label)]
                position = end
    return [span for span in (*spans, Span(text[position:])) if span.text]


def _map_source_offsets(text: str, normalized: str) -> list[int]:
    """Return the offset in `text` of each character of `normalized`, its normalized form without spaces."""
    offsets: list[int] = []
    for offset, character in enumerate(text):
        replacement = "".join(_normalize_character(character).split())
        # In context, a letter may become its homoglyph, and any other character may be dropped as padding.
        if character.isalnum() or normalized.startswith(replacement, len(offsets)):
            offsets += [offset] * len(replacement)
    return offsets


def split_spans(spans: list[Span], length: int) -> tuple[list[Span], list[Span]]:
    """Split `spans` after `length` characters, or at a space within the next 20 characters."""
    for index, (text, label) in enumerate(spans):
        if len(text) > length:
            end = max(text.find(" ", length, length + 20), length)
            return [*spans[:index], Span(text[:end], label)], [Span(text[end:], label), *spans[index + 1 :]]
        length -= len(text)
    return spans, []
