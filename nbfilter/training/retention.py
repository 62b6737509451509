"""Selects the examples and the sent entries to untrain when there are too many."""

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.model import SENT_ENTRY_CLASS, Model

MAX_SENT_ENTRIES_PER_TASK = 10_000  # of one user
MAX_SENT_ENTRIES = 500_000  # of all users
SENT_ENTRY_RENEWAL_SECONDS = 30 * 86_400  # an older entry is stored again when it recurs, to expire later


def select_expired_sent_entries(model: Model) -> list[int]:
    """Return the sequence numbers of the oldest sent entries of `model` beyond MAX_SENT_ENTRIES."""
    if model.sent_entry_count <= MAX_SENT_ENTRIES:
        return []
    records = model.records
    sequence_numbers = records["sequence_number"][records["example_class"] == SENT_ENTRY_CLASS]
    return list(sequence_numbers[:-MAX_SENT_ENTRIES].tolist())


def select_expired_examples(records: NDArray[np.void], max_examples: int) -> list[int]:
    """Return the sequence numbers of the `records` to untrain: those of lowest priority, then the oldest."""
    records = records[records["example_class"] != SENT_ENTRY_CLASS]
    if (excess := len(records) - max_examples) <= 0:
        return []
    is_user_label = records["is_user_label"]
    priorities = 1 * is_user_label + (is_user_label & records["contradicts_score"])
    # Slightly more than the excess, so that the next examples need no sort. The newest never expires.
    expired_indices = np.argsort(priorities[:-1], kind="stable")[: excess + min(max_examples // 1000, 100)]
    return list(records["sequence_number"][expired_indices].tolist())
