"""The model: all that scoring needs, as a sum over the live examples of the training log."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.builtin_ham import compute_builtin_features, compute_builtin_threshold
from nbfilter.classifier.calibration import Calibration, get_default_calibration
from nbfilter.classifier.count_table import GLOBAL_LAYER, CountTable, Features
from nbfilter.classifier.example import (
    CATEGORY_TASK,
    GLOBAL_USER,
    SENT_TASKS,
    SPAM_TASK,
    Increments,
    TrainingExample,
)
from nbfilter.classifier.features import compute_features
from nbfilter.classifier.fit import Fit
from nbfilter.classifier.statistics import TrainingStatistics
from nbfilter.mail.authentication import has_dmarc_failure
from nbfilter.mail.result import Label
from nbfilter.util.arrays import FloatArray

MIN_EXAMPLES = 10  # of each class, and of ham in a message's script


class ExampleClass(IntEnum):
    """The classes of examples whose changes are counted separately. The numbers index `Fit.class_counts`."""

    HAM = 0
    SPAM = 1
    CATEGORY = 2


SENT_ENTRY_CLASS = len(ExampleClass)  # the `example_class` of a sent entry, which no refit depends on


# What the model keeps of each live example, ordered by sequence number.
RECORD_DTYPE = np.dtype(
    [
        ("sequence_number", "<i8"),
        ("example_key", "<u8"),  # a hash of the content hash, the user and the task
        ("correspondence_key", "<u8"),  # see `_compute_correspondence_key`
        ("feature_checksum", "<u4"),  # 0 if the example has no increments
        ("example_class", "u1"),
        ("is_user_label", "?"),
        ("contradicts_score", "?"),
    ],
    align=True,
)


class FeatureMismatchError(Exception):
    """An example cannot be untrained, because a library upgrade or damage has changed its features."""


def get_user_layer(user: str) -> str:
    """Return the name of the spam layer of `user`. Layer names are stored, and salt the table's rows."""
    return f"user {user}"


def get_category_layer(user: str, category: str) -> str:
    """Return the name of the layer that separates `category` from the other mail of `user`."""
    return f"category {category!r} of {user}"


def compute_example_features(example: TrainingExample) -> Features | None:
    """Return the features for `Model.add` or `remove`, if any are needed. Slow: call it before locking."""
    return compute_features(example.parsed_message) if example.increments else None


class Model:
    """The count table, statistics and calibration after the log entries up to `sequence_number`."""

    def __init__(
        self,
        sequence_number: int = 0,
        table: CountTable | None = None,
        records: NDArray[np.void] | None = None,
        statistics: TrainingStatistics | None = None,
        fit: Fit | None = None,
    ) -> None:
        self.sequence_number = sequence_number
        self.is_partially_updated = False  # if set, usable for scoring but not as the base of a replay
        self.table = table or CountTable()
        self.statistics = statistics or TrainingStatistics()
        self.fit = fit or Fit()
        if table is None and self.fit.builtin_increments:
            self._add_builtin_ham()
        self.records = self._record_buffer = np.zeros(0, RECORD_DTYPE) if records is None else records
        user_labels = self.records[self.records["is_user_label"]]
        self._user_label_classes: dict[int, int] = dict(
            zip(user_labels["example_key"].tolist(), user_labels["example_class"].tolist(), strict=True)
        )
        self._category_counts: dict[str, dict[str, int]] | None = None
        self._correspondence_counts: Counter[int] | None = None  # of the records' keys; built on first use

    def add(self, example: TrainingExample, features: Features | None) -> None:
        """Apply the stored update of `example`. `features` may be None if it has no increments."""
        self._apply_update(example, features, 1)
        example_key = _compute_example_key(example.content_hash, example.user, example.task)
        class_name = (example.label if example.task == SPAM_TASK else example.task).upper()
        example_class = SENT_ENTRY_CLASS if example.task in SENT_TASKS else ExampleClass[class_name]
        correspondence_key = _compute_correspondence_key(example)
        self._count_correspondence_key(correspondence_key, 1)
        if example.source == "person":
            self._user_label_classes[example_key] = example_class
        size = len(self.records)
        if size == len(self._record_buffer):
            self._record_buffer = np.concatenate([self.records, np.zeros(size // 2 + 64, RECORD_DTYPE)])
        self._record_buffer[size] = (
            example.sequence_number,
            example_key,
            correspondence_key,
            features.checksum if features and example.increments else 0,
            example_class,
            example.source == "person",
            example.log_odds * (1 if example_class == ExampleClass.SPAM else -1) < 0,
        )
        self.records = self._record_buffer[: size + 1]

    def remove(self, example: TrainingExample, features: Features | None) -> None:
        """Undo `add` exactly. Raise FeatureMismatchError if `features` differ from those that were added."""
        index = int(self.records["sequence_number"].searchsorted(example.sequence_number))
        if (features.checksum if features else 0) != self.records["feature_checksum"][index]:
            raise FeatureMismatchError
        self._apply_update(example, features, -1)
        self._user_label_classes.pop(int(self.records["example_key"][index]), None)
        self._count_correspondence_key(int(self.records["correspondence_key"][index]), -1)
        # Shifting bytes is faster than shifting structured records.
        record_bytes = self.records.view(np.uint8).reshape(len(self.records), -1)
        record_bytes[index:-1] = record_bytes[index + 1 :]
        self.records = self.records[:-1]

    def _apply_update(self, example: TrainingExample, features: Features | None, sign: int) -> None:
        if features:
            self.table.add_increments(features, example.increments, sign)
        self.statistics.count_example(example, sign)
        if example.task == CATEGORY_TASK:
            self._category_counts = None

    def _count_correspondence_key(self, key: int, sign: int) -> None:
        if key and (counts := self._correspondence_counts) is not None:
            counts[key] += sign
            if not counts[key]:
                del counts[key]

    def _has_correspondence_key(self, key: int) -> bool:
        if self._correspondence_counts is None:
            keys = self.records["correspondence_key"]
            self._correspondence_counts = Counter(keys[keys != 0].tolist())
        return key in self._correspondence_counts

    def has_sent_entry(self, value_hash: bytes, user: str, task: str) -> bool:
        """Return whether `user` has a sent entry of `task` for `value_hash`."""
        return self._has_correspondence_key(_compute_example_key(value_hash, user, task))

    def is_sender_junked(self, sender: str, user: str) -> bool:
        """Return whether `user` has labeled mail from `sender` as spam, other than mail that failed DMARC."""
        return self._has_correspondence_key(_compute_example_key(sender.encode(), user))

    @property
    def sent_entry_count(self) -> int:
        """The number of `records` that are sent entries."""
        return self.statistics.sent_entries_by_user_and_task.total()

    @property
    def example_count(self) -> int:
        """The number of `records` that are training examples."""
        return len(self.records) - self.sent_entry_count

    def count_sent_entries_after(self, sequence_number: int) -> int:
        """Return the number of live sent entries that were added after `sequence_number`."""
        index = self.records["sequence_number"].searchsorted(sequence_number, "right")
        return int(np.count_nonzero(self.records["example_class"][index:] == SENT_ENTRY_CLASS))

    def set_fit(self, calibration: Calibration | None, builtin_increments: Sequence[Increments]) -> None:
        """Complete a new model, whose examples all have their increments from one refit, with its results."""
        class_counts = _count_classes(self.records).tolist()
        self.fit = Fit(self.sequence_number, class_counts, calibration, builtin_increments)
        if builtin_increments:
            self._add_builtin_ham()
            self.fit = self.fit._replace(
                builtin_threshold=compute_builtin_threshold(self.table, self.calibration)
            )

    def _add_builtin_ham(self) -> None:
        for features, increments in zip(
            compute_builtin_features(), self.fit.builtin_increments, strict=False
        ):
            self.table.add_increments(features, increments)

    def count_changes(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return how many examples of each `ExampleClass` were added, and deleted, since the last refit."""
        index = self.records["sequence_number"].searchsorted(self.fit.sequence_number, "right")
        return _count_classes(self.records[index:]), self.fit.class_counts - _count_classes(
            self.records[:index]
        )

    def has_other_users(self, user: str) -> bool:
        """Return whether `user` is a named user, and somebody else has spam or ham examples."""
        return user != GLOBAL_USER and self.statistics.by_user[user] < self.statistics.by_label.total()

    def get_user_label(self, content_hash: bytes, user: str) -> Label | None:
        """Return the user label that `user`, or else the global user, has for `content_hash`, if any."""
        example_class = self._user_label_classes.get(_compute_example_key(content_hash, user))
        if example_class is None:
            return None if user == GLOBAL_USER else self.get_user_label(content_hash, GLOBAL_USER)
        return "spam" if example_class == ExampleClass.SPAM else "ham"

    def get_category_counts(self, user: str) -> dict[str, int]:
        """Return the number of examples that `user` has for each category, including NO_CATEGORY."""
        if self._category_counts is None:
            self._category_counts = {}
            for (owner, category), count in (+self.statistics.by_user_and_category).items():
                self._category_counts.setdefault(owner, {})[category] = count
        return self._category_counts.get(user, {})

    def get_layers(self, user: str) -> list[str]:
        """Return the layers that score mail for `user`: the global layer, then the user's if it is in use."""
        user_layer = get_user_layer(user)
        return [GLOBAL_LAYER, user_layer] if self.statistics.by_layer[user_layer] else [GLOBAL_LAYER]

    def compute_scores(self, features: Features, user: str) -> FloatArray:
        """Return the score of each feature group, summed over the layers of `user`."""
        scores = self.table.compute_scores(features)
        for layer in self.get_layers(user)[1:]:
            scores += self.table.compute_scores(features, layer)
        return scores

    def compute_log_odds(self, features: Features, user: str) -> float:
        """Return the log odds that a message with `features` is spam for `user`, before any rules."""
        calibration = self.calibration
        return float(self.compute_scores(features, user).dot(calibration.weights)) + calibration.intercept

    @property
    def calibration(self) -> Calibration:
        """The calibration of the last refit, or else the default for the current example counts."""
        counts = self.statistics.by_label
        return self.fit.calibration or get_default_calibration(counts["ham"], counts["spam"])


def _count_classes(records: NDArray[np.void]) -> NDArray[np.intp]:
    return np.bincount(records["example_class"], minlength=len(ExampleClass))[: len(ExampleClass)]


def _compute_correspondence_key(example: TrainingExample) -> int:
    """Return the key that `has_sent_entry` or `is_sender_junked` finds `example` by, or 0 if neither does."""
    if example.task in SENT_TASKS:
        return _compute_example_key(example.content_hash, example.user, example.task)
    message = example.parsed_message
    is_junked = (example.task, example.label, example.source) == (SPAM_TASK, "spam", "person")
    if is_junked and not has_dmarc_failure(message.authentication):
        return _compute_example_key(message.sender.encode(), example.user)
    return 0


def _compute_example_key(content_hash: bytes, user: str, task: str = SPAM_TASK) -> int:
    return int.from_bytes(hashlib.blake2b(content_hash + f"{task} {user}".encode(), digest_size=8).digest())
