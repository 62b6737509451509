"""Counts of a model's training examples."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from nbfilter.classifier.example import CATEGORY_TASK, SENT_TASKS, SPAM_TASK, TrainingExample
from nbfilter.text.scripts import detect_script


@dataclass
class TrainingStatistics:
    """Counts of log entries. `by_label`, `by_user` and `by_script_and_label` count only spam and ham."""

    by_layer: Counter[str] = field(default_factory=Counter)
    by_user_and_category: Counter[tuple[str, str]] = field(default_factory=Counter)
    by_label: Counter[str] = field(default_factory=Counter)
    by_user: Counter[str] = field(default_factory=Counter)
    by_script_and_label: Counter[tuple[str, str]] = field(default_factory=Counter)
    sent_entries_by_user_and_task: Counter[tuple[str, str]] = field(default_factory=Counter)

    def count_example(self, example: TrainingExample, sign: int) -> None:
        """Add `example` to the counts if `sign` is 1, or subtract it if `sign` is -1."""
        user, label = example.user, example.label
        for layer in example.increments:
            self.by_layer[layer] += sign
        if example.task == CATEGORY_TASK:
            self.by_user_and_category[user, label] += sign
        elif example.task in SENT_TASKS:
            self.sent_entries_by_user_and_task[user, example.task] += sign
        elif example.task == SPAM_TASK:
            self.by_label[label] += sign
            self.by_user[user] += sign
            self.by_script_and_label[detect_script(example.parsed_message.normalized_text), label] += sign

    def to_json(self) -> dict[str, Any]:
        """Return the positive counts as lists of (key, count) pairs, by field name."""
        return {name: list((+counter).items()) for name, counter in vars(self).items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Return the statistics that `to_json` encoded as `data`."""
        counters: dict[str, Counter[Any]] = {
            name: Counter({tuple(key) if isinstance(key, list) else key: count for key, count in pairs})
            for name, pairs in data.items()
        }
        return cls(**counters)
