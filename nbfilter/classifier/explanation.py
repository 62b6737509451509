"""Attributes a message's log odds to its words, headers and metadata features.

Feature hashes are not invertible. Each is therefore computed again from the message, and its weight is
attributed to the text that it was computed from.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.analyzer import AnalyzedMessage
from nbfilter.classifier.count_table import Features, compute_feature_keys, compute_log_ratios
from nbfilter.classifier.features import FEATURE_GROUPS, FeatureSource, list_feature_sources
from nbfilter.classifier.model import Model
from nbfilter.mail.result import Result
from nbfilter.text import hashing
from nbfilter.text.segmentation import insert_word_spaces
from nbfilter.util.arrays import FloatArray

_WORD = re.compile(rb"[^\s.,;:!?()\[\]<>\"/]+")
_LINE = re.compile(rb".+")
_MAX_TEXT_LENGTH = 70


class FeatureContribution(NamedTuple):
    """The contribution of one word, header line or metadata feature to the log odds."""

    kind: str  # "word", "header" or "trait" (a metadata feature)
    text: str
    weight: float  # in log odds; positive indicates spam


class Explanation(NamedTuple):
    """A result, and its log odds broken down by feature group and by feature."""

    result: Result
    group_contributions: dict[str, float]  # they add up to the log odds
    feature_contributions: list[FeatureContribution]  # by descending weight
    subject: str
    text: str


class Contributions(NamedTuple):
    """The part of a model that explains one message. It shares no mutable data with the model."""

    feature_log_ratios: FloatArray  # for each feature, summed over the user's layers
    group_scores: FloatArray
    group_weights: FloatArray
    intercept: float


def collect_contributions(model: Model, features: Features, user: str) -> Contributions:
    """Copy from `model` what `build_explanation` needs for `features`. The caller holds the scoring lock."""
    ratios = sum(
        compute_log_ratios(model.table.get_counts(features, layer)) for layer in model.get_layers(user)
    )
    scores = model.compute_scores(features, user)
    return Contributions(np.asarray(ratios), scores, model.calibration.weights, model.calibration.intercept)


def build_explanation(message: AnalyzedMessage, result: Result, contributions: Contributions) -> Explanation:
    """Attribute `contributions` to the text of `message`. This is slow: call it without the lock."""
    parsed_message, features, group_weights = (
        message.parsed_message,
        message.features,
        contributions.group_weights,
    )
    by_group = dict(zip(FEATURE_GROUPS, (contributions.group_scores * group_weights).tolist(), strict=True))
    by_group["balance"] = contributions.intercept
    by_group |= {f"rule {rule.name}": rule.shift for rule in message.matched_rules if rule.shift}
    if abs(remainder := result.log_odds - sum(by_group.values())) > 1e-9:
        by_group["forced"] = remainder

    segmented_text = insert_word_spaces(parsed_message.normalized_text).encode()
    weights_by_origin: dict[tuple[str, str], float] = defaultdict(float)
    for group_index, sources in enumerate(list_feature_sources(parsed_message)):
        start, end = features.bounds[group_index : group_index + 2]
        if start == end:
            continue
        hashes = [*tokenize(content) for _, tokenize, content in sources]
        keys = compute_feature_keys([*[[]] * group_index, hashes])
        _, inverse, occurrences = np.unique(keys, return_inverse=True, return_counts=True)
        # A feature counts once however often it occurs, so its occurrences share its weight.
        weights: FloatArray = (contributions.feature_log_ratios[start:end] / occurrences)[inverse]
        weights *= features.scales[group_index] * group_weights[group_index]
        origins = (*_iterate_origins(source, segmented_text) for source in sources)
        for origin, weight in zip(origins, weights.tolist(), strict=True):
            weights_by_origin[origin] += weight
    by_feature = [
        FeatureContribution(kind, text, weight) for (kind, text), weight in weights_by_origin.items() if text
    ]
    by_feature.sort(key=lambda contribution: -contribution.weight)
    return Explanation(result, by_group, by_feature, parsed_message.subject, parsed_message.text)


def _iterate_origins(source: FeatureSource, segmented_text: bytes) -> Iterator[tuple[str, str]]:
    """Yield the kind and text that each feature of `source` comes from, in the order of its hashes."""
    kind, tokenize, content = source
    if kind == "trait":
        repeat_count = len(content) if tokenize is hashing.hash_string_pairs else 1
        yield from (*[("trait", item)] * repeat_count for item in content)
        return
    data = content.encode() if isinstance(content, str) else content
    if tokenize is hashing.hash_byte_grams:
        offsets = np.arange(len(data) - 3) + 1
    elif tokenize is hashing.hash_words_and_pairs:
        starts = hashing.hash_tokens(data)[1]
        offsets = np.concatenate([starts, starts[1:]])
    else:
        starts = ((np.frombuffer(data, np.uint8) & 0xC0) != 0x80).nonzero()[0]
        offsets = np.concatenate([starts[extra // 2 :][: max(0, len(starts) - extra)] for extra in range(4)])
    if kind == "header":
        yield from (("header", text) for text in _find_matches_at(_LINE, data, offsets))
    else:
        # `data` and `segmented_text` differ only in spaces, so map offsets by counting the other bytes.
        offsets = (
            _mask_non_spaces(segmented_text)
            .nonzero()[0]
            .take(_mask_non_spaces(data).cumsum()[offsets] - 1, mode="clip")
        )
        yield from (("word", text) for text in _find_matches_at(_WORD, segmented_text, offsets))


def _mask_non_spaces(data: bytes) -> NDArray[np.bool_]:
    return np.not_equal(np.frombuffer(data, np.uint8), ord(" "))


def _find_matches_at(pattern: re.Pattern[bytes], data: bytes, offsets: NDArray[np.intp]) -> list[str]:
    """Return, for each of `offsets`, the match of `pattern` that contains or else precedes it."""
    matches = list(pattern.finditer(data))
    texts = ["", *(match[0].decode(errors="ignore").strip()[:_MAX_TEXT_LENGTH] for match in matches)]
    return [texts[index] for index in np.searchsorted([match.start() for match in matches], offsets, "right")]
