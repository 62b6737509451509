"""Turns a parsed message into groups of hashed features."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nbfilter.classifier.consistency import list_consistency_features
from nbfilter.classifier.count_table import Features
from nbfilter.mail.domains import get_registered_domain
from nbfilter.mail.parser import ParsedMessage
from nbfilter.text.hashing import (
    HashArray,
    hash_byte_grams,
    hash_character_grams,
    hash_string_pairs,
    hash_strings,
    hash_words_and_pairs,
)
from nbfilter.text.normalization import normalize_text
from nbfilter.text.segmentation import insert_word_spaces, segment_common_words

# Increment this with any change to the features or the update rules: existing states are then retrained.
FEATURE_VERSION = 3

# Each feature group, and its weight before calibration.
FEATURE_GROUPS = frozendict(
    headers=0.5, opening=0.4, words=0.55, fragments=0.3, characters=1.2, traits=0.15, consistency=0.7
)
PRIOR_WEIGHTS = np.array(list(FEATURE_GROUPS.values()))

CONSISTENCY_GROUP = list(FEATURE_GROUPS).index("consistency")
_WORDS_GROUP = list(FEATURE_GROUPS).index("words")
_FINGERPRINT_SIZE = 8
_OPENING_HEADER_BYTES = 300
_OPENING_TEXT_BYTES = 240
_FRAGMENT_BYTES = 2000
_MAX_CHARACTERS = 700
# jieba is slow, and the characters group already covers the text. Later runs of Han count as whole phrases.
_MAX_SEGMENTED_RUNS = 3


# The kind ("header", "text" or "trait"), the tokenizer and its input. A plain tuple is faster to create.
type FeatureSource = tuple[str, Callable[[Any], list[HashArray]], Any]


def list_feature_sources(message: ParsedMessage) -> list[list[FeatureSource]]:
    """Return the sources of each feature group of `message`, in the order of FEATURE_GROUPS."""
    text = message.normalized_text
    encoded = text.encode()
    subject = encoded[: encoded.find(b"\n") + 1]
    headers = (message.headers if message.headers.isascii() else normalize_text(message.headers)).encode()
    # Byte 4-grams are uninformative where one character takes two or three bytes.
    is_multibyte = len(encoded) > 1.15 * len(text)
    return [
        [("header", hash_byte_grams, b"%s%s\n%s" % (subject, headers, message.route.encode()))],
        [
            ("header", hash_byte_grams, headers[:_OPENING_HEADER_BYTES]),
            ("text", hash_byte_grams, encoded[:_OPENING_TEXT_BYTES]),
        ],
        [
            (
                "text",
                hash_words_and_pairs,
                insert_word_spaces(text, _MAX_SEGMENTED_RUNS, segment_common_words).encode(),
            )
        ],
        [] if is_multibyte else [("text", hash_byte_grams, encoded[:_FRAGMENT_BYTES])],
        [("text", hash_character_grams, text[:_MAX_CHARACTERS])] if is_multibyte else [],
        [("trait", hash_strings, list_metadata_features(message))],
        [("trait", hash_string_pairs, list_consistency_features(message))],
    ]


def compute_features(message: ParsedMessage) -> Features:
    """Return the features of `message`."""
    return compute_features_batch([message])[0]


def compute_features_batch(messages: Iterable[ParsedMessage]) -> list[Features]:
    """Return the features of each of `messages`. Each step runs on the whole batch, for cache locality."""
    sources = list(map(list_feature_sources, messages))
    hashes = list(map(_hash_groups, sources))
    return list(map(Features.from_hashes, hashes))


def compute_text_fingerprint(features: Features) -> bytes:
    """Return a MinHash of the words group, which nearly identical texts are likely to share."""
    start, end = features.bounds[_WORDS_GROUP : _WORDS_GROUP + 2]
    return features.rows[start:end][:_FINGERPRINT_SIZE].tobytes()  # the rows are in order of their hashes


def _hash_groups(groups: list[list[FeatureSource]]) -> list[list[HashArray]]:
    return [[*tokenize(content) for _, tokenize, content in sources] for sources in groups]


def list_metadata_features(message: ParsedMessage) -> list[str]:
    """Return strings for the sender, links, attachments and authentication. Their text is hashed."""
    features = list(message.parser_flags)
    sender_domain = get_registered_domain(message.sender.rpartition("@")[2])
    for role, address in (("from", message.sender), ("reply to", message.reply_to)):
        if address:
            host = address.rpartition("@")[2]
            domain = get_registered_domain(host)
            features += (f"{role} {address}", *_list_host_features(role, host, domain))
            if domain != sender_domain:
                features.append("replies go to another domain")
    for host, displayed_host in message.links:
        domain = get_registered_domain(host)
        features += _list_host_features("link to", host, domain)
        if displayed_host and get_registered_domain(displayed_host) != domain:
            features += [
                "link text names another host",
                f"link posing as {get_registered_domain(displayed_host)}",
            ]
    for name, content_type in message.attachments:
        stem, _, suffix = normalize_text(name).rpartition(".")
        features += [
            f"attached {content_type}",
            f"attached .{suffix}",
            f"attached {stem.translate(_DELETE_DIGITS)}.{suffix}",
        ]
    for result in message.authentication:
        features += [result, result.partition(" ")[0]]
    return features


_DELETE_DIGITS = str.maketrans("", "", "0123456789")


def _list_host_features(role: str, host: str, domain: str) -> tuple[str, ...]:
    if (suffix := domain.rpartition(".")[2]).isdigit():
        return f"{role} {host}", f"{role} a bare address"
    return f"{role} {host}", f"{role} {domain}", f"{role} .{suffix}"
