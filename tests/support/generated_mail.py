"""Seeded mail from many senders, whose classes share most of their vocabulary.

The sample messages are near-duplicates, so a refit of them has too few clusters for cross-validation.
"""

import random
import string
from functools import cache
from itertools import accumulate

from nbfilter.classifier.example import LabeledMessage

TOPIC_COUNT = 8  # of each class
_SENDERS_PER_TOPIC = 40
_WORDS_PER_TOPIC = 150
_word_rng = random.Random(0)
_WORDS = ["".join(_word_rng.choices(string.ascii_lowercase, k=3 + index % 6)) for index in range(3000)]
_ZIPF_CUMULATIVE_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_TOPIC_WORDS = {
    (label, topic): _word_rng.sample(_WORDS, _WORDS_PER_TOPIC)
    for label in ("ham", "spam")
    for topic in range(TOPIC_COUNT)
}


@cache
def generate_example(label, index):
    """Return message `index` of the class `label`. Its topic is `index` modulo TOPIC_COUNT."""
    rng, topic = random.Random(f"{label} {index}"), index % TOPIC_COUNT
    words = [
        *rng.choices(_WORDS, cum_weights=_ZIPF_CUMULATIVE_WEIGHTS, k=30),
        *rng.choices(_TOPIC_WORDS[label, topic], k=rng.randint(12, 30)),
        *rng.choices(_TOPIC_WORDS[label, rng.randrange(TOPIC_COUNT)], k=8),
        *rng.choices(rng.choice(list(_TOPIC_WORDS.values())), k=6),
    ]
    rng.shuffle(words)
    sender = _TOPIC_WORDS[label, topic][rng.randrange(_SENDERS_PER_TOPIC)]
    raw = (
        f"From: {sender}@{_WORDS[rng.randrange(20)]}.example\nTo: you@test.example\n"
        f"Subject: {' '.join(words[:5])}\nMessage-ID: <{rng.getrandbits(64)}@test.example>\n\n"
        f"{' '.join(words[5:])}\n"
    )
    return LabeledMessage(raw.encode(), label)


def generate_examples(ham_count, spam_count, start=0):
    """Return shuffled examples, with the indices from `start` in each class."""
    examples = [
        generate_example(label, start + index)
        for label, count in (("ham", ham_count), ("spam", spam_count))
        for index in range(count)
    ]
    return random.Random(start).sample(examples, len(examples))
