"""Splits of a corpus into a training set and a test set."""

import random
from typing import NamedTuple

from nbfilter.evaluation.simulation import LABELS, LabeledLocations
from nbfilter.mail.result import Label

EARLY_EXAMPLES_PER_CLASS = 10
EARLY_TEST_SIZE = 500
UNFAMILIAR_SPAM_STEP = 4


class Split(NamedTuple):
    """The messages to train on, and the messages to score."""

    training_set: LabeledLocations
    test_set: LabeledLocations


class DayOneSizes(NamedTuple):
    """The number of messages before the first start, of spam in Junk, and of messages that follow."""

    history_size: int
    junk_size: int
    test_size: int


def select_label(label: Label, labeled_locations: LabeledLocations) -> LabeledLocations:
    """Return the items of `labeled_locations` that have `label`."""
    return [item for item in labeled_locations if item[0] == label]


def split_early(labeled_locations: LabeledLocations, seed: int) -> Split:
    """Draw a few training examples of each class with `seed`. The test set is the same for every seed."""
    shuffled = random.Random(0).sample(labeled_locations, len(labeled_locations))
    test_size = min(EARLY_TEST_SIZE, len(labeled_locations) // 2)
    rng = random.Random(seed)
    training_set = [
        item
        for label in LABELS
        for item in rng.sample(select_label(label, shuffled[test_size:]), EARLY_EXAMPLES_PER_CLASS)
    ]
    return Split(training_set, shuffled[:test_size])


def split_by_language(english: LabeledLocations, chinese: LabeledLocations) -> Split:
    """Train on all of `english` and the spam of `chinese`. Test on the ham of `chinese`."""
    return Split([*english, *select_label("spam", chinese)], select_label("ham", chinese))


def split_unfamiliar(history: LabeledLocations, spam: LabeledLocations, ham: LabeledLocations) -> Split:
    """Train on `history` and one in UNFAMILIAR_SPAM_STEP of `spam`. Test on the other `spam` and on `ham`."""
    test_spam = [item for index, item in enumerate(spam) if index % UNFAMILIAR_SPAM_STEP]
    return Split([*history, *spam[::UNFAMILIAR_SPAM_STEP]], [*test_spam, *ham])


def split_day_one(labeled_locations: LabeledLocations, sizes: DayOneSizes) -> Split:
    """Train on the history's ham and its last `sizes.junk_size` spam. Test on the messages that follow."""
    history = labeled_locations[: sizes.history_size]
    spam = select_label("spam", history)
    return Split(
        [*select_label("ham", history), *spam[max(0, len(spam) - sizes.junk_size) :]],
        labeled_locations[sizes.history_size :][: sizes.test_size],
    )
