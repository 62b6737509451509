"""Applies the incremental update and the refit to a model store. All database access of training is here."""

import heapq
import logging
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from operator import attrgetter

from nbfilter.classifier import features as feature_extraction
from nbfilter.classifier.correspondents import create_sent_entries
from nbfilter.classifier.count_table import Features
from nbfilter.classifier.example import (
    CATEGORY_TASK,
    SENT_TASKS,
    ExampleSummary,
    LabelSource,
    TrainingExample,
    validate_source,
)
from nbfilter.classifier.model import Model, compute_example_features
from nbfilter.errors import StateError
from nbfilter.mail.correspondence import SentMessage
from nbfilter.mail.parser import ParsedMessage
from nbfilter.storage.model_store import ModelStore
from nbfilter.storage.training_log import DAMAGED_EXCERPT
from nbfilter.training import retention
from nbfilter.training.refit import is_refit_due, solve_increments
from nbfilter.training.update import compute_category_update, compute_spam_update
from nbfilter.util.filesystem import lock_directory

logger = logging.getLogger(__name__)

MAX_INCREMENTAL_EXAMPLES = 50  # a call with more is bulk training, which a refit follows
_EXAMPLES_PER_TRANSACTION = 250  # bounds how long other writers wait
_SENT_MESSAGES_PER_TRANSACTION = 50
_MAX_UNCOMPACTED_DELETIONS = 2000
_MIN_LEASE_SECONDS, _LEASE_SECONDS_PER_EXAMPLE = 3, 0.003  # a few times the usual duration of a refit
_MAX_INDIVIDUALLY_LOGGED = 20


class Trainer:
    """Trains and untrains the model of `store`. Every method may raise StateError."""

    def __init__(
        self, store: ModelStore, max_examples: int = sys.maxsize, categories: Collection[str] = ()
    ) -> None:
        self._store = store
        self._training_log = store.training_log
        self._max_examples = max_examples
        self._categories = categories
        self.refits_inline = True  # if False, another process must call `refit_in_background`
        self._burst_size = 0  # the log entries of the current run of changes
        self._polled_sequence_number = 0
        self._polled_sent_entry_count = 0

    def train(self, examples: Iterable[tuple[TrainingExample, Features]]) -> int:
        """Store and train on `examples`, and return how many were new or replaced a stored label."""
        trained_count, is_bulk = 0, False
        for batch in batched(examples, _EXAMPLES_PER_TRANSACTION, strict=False):
            is_bulk |= self.refits_inline and len(batch) > MAX_INCREMENTAL_EXAMPLES
            trained = []
            with self._store.open_synchronized_transaction():
                for example, features in batch:
                    if previous := self._training_log.find_example(
                        example.content_hash, example.user, example.task
                    ):
                        if not _should_replace(previous, example):
                            continue
                        self._store.remove_example(previous)
                    trained.append(example if is_bulk else self._compute_update(example, features))
                    self._store.add_example(trained[-1], features)
                if (model := self._store.model).example_count > self._max_examples:
                    self._untrain_all(retention.select_expired_examples(model.records, self._max_examples))
            _log_examples(trained)
            trained_count += len(trained)
            if self._store.deletion_count >= _MAX_UNCOMPACTED_DELETIONS:
                self._store.checkpoint()
        if not is_bulk:
            self._refit_inline_if_due(trained_count)
        elif self._store.model.sequence_number > self._store.model.fit.sequence_number:
            self.refit(is_required=True)
        return trained_count

    def record_sent(self, messages: Iterable[SentMessage], user: str) -> int:
        """Store the sent entries of the `messages` of `user`, and return how many messages had a new one."""
        store, recorded_count = self._store, 0
        for batch in batched(messages, _SENT_MESSAGES_PER_TRANSACTION, strict=False):
            with store.open_synchronized_transaction():
                for message in batch:
                    entries = create_sent_entries(store.model, message, user)
                    recorded_count += sum(map(self._store_sent_entry, entries)) > 0
                for task in SENT_TASKS:
                    count = store.model.statistics.sent_entries_by_user_and_task[user, task]
                    if (excess := count - retention.MAX_SENT_ENTRIES_PER_TASK) > 0:
                        self._untrain_all(self._training_log.list_oldest_sent_entries(user, task, excess))
                self._untrain_all(retention.select_expired_sent_entries(store.model))
            if store.deletion_count >= _MAX_UNCOMPACTED_DELETIONS:
                store.checkpoint()
        if recorded_count:
            logger.info("sent=%d user=%r", recorded_count, user)
        return recorded_count

    def _store_sent_entry(self, entry: TrainingExample) -> bool:
        """Store or renew `entry`, and return whether it is new."""
        if previous := self._training_log.find_example(entry.content_hash, entry.user, entry.task):
            if entry.timestamp - previous.timestamp < retention.SENT_ENTRY_RENEWAL_SECONDS:
                return False
            self._store.remove_example(previous)
        self._store.add_example(entry)
        return previous is None

    def untrain(self, content_hash: bytes, user: str, task: str, source: LabelSource | None) -> bool:
        """Untrain one example, if it has `source` or that is None, and return whether there was one.

        Raise ValueError if `source` is unknown.
        """
        if source is not None:
            validate_source(source)
        with self._store.open_synchronized_transaction():
            example = self._training_log.find_example(content_hash, user, task)
            if not example or source not in (None, example.source):
                return False
            self._store.remove_example(example)
        logger.info("message=%s forgotten=%s user=%r", content_hash[:6].hex(), _format_label(example), user)
        self._refit_inline_if_due(1)
        return True

    def delete_user(self, user: str) -> int:
        """Untrain all examples of `user`, erase all their log entries, and return the example count."""
        with self._store.open_synchronized_transaction():
            previous_count = self._store.model.example_count
            self._untrain_all(self._training_log.list_user_entries(user))
            deleted_count = previous_count - self._store.model.example_count
        self._store.purge_deleted_examples()
        self._refit_inline_if_due(deleted_count)
        return deleted_count

    def upgrade_features(self) -> None:
        """Refit if the log has an older feature version. Of several local processes, only the first does."""
        store = self._store
        if not store.last_error and store.metadata.feature_version < feature_extraction.FEATURE_VERSION:
            self._refit_if_outdated()

    def _refit_if_outdated(self) -> None:
        with lock_directory(self._store.directory):
            with self._store.lock_training_log() as training_log:
                feature_version = training_log.read_metadata().feature_version
            if feature_version < feature_extraction.FEATURE_VERSION:
                logger.warning("the feature version has changed: retraining on all examples")
                self.refit(is_required=True)

    def refit_in_background(self) -> None:
        """Refit if that is due, or if bulk training has just ended. Call it every second."""
        if self._store.last_error:  # a stale model cannot tell whether a refit is due
            self._refit_if_outdated()  # the log may have been unreachable at startup
            return
        change_count = self._poll_change_count()
        self._burst_size += max(change_count, 0)
        if not change_count:
            self._end_burst()
        if change_count <= MAX_INCREMENTAL_EXAMPLES and self._is_refit_due():  # not amid bulk training
            self.refit(is_required=False)

    def _poll_change_count(self) -> int:
        """Return the number of log entries since the previous call, other than those of sent entries."""
        with self._store.lock:
            model = self._store.model
            # The first call counts from the last refit: bulk training may have been interrupted since.
            start = self._polled_sequence_number or model.fit.sequence_number
            added_count = model.count_sent_entries_after(start)
            deleted_count = max(self._polled_sent_entry_count + added_count - model.sent_entry_count, 0)
            self._polled_sequence_number = model.sequence_number
            self._polled_sent_entry_count = model.sent_entry_count
            return model.sequence_number - start - added_count - deleted_count

    def end_inline_burst(self) -> None:
        """Refit if more than MAX_INCREMENTAL_EXAMPLES changes were made since the previous call.

        Many calls in a row are bulk training too. This never raises StateError.
        """
        if self._burst_size and self.refits_inline:
            with _postpone_refit_on_error():
                self._end_burst()

    def _end_burst(self) -> None:
        model = self._store.model
        if self._burst_size > MAX_INCREMENTAL_EXAMPLES and model.sequence_number > model.fit.sequence_number:
            self._burst_size = 0
            if not self.refit(is_required=False):  # the other process's refit may predate the last changes
                self._burst_size = MAX_INCREMENTAL_EXAMPLES + 1
        else:
            self._burst_size = 0

    def _is_refit_due(self) -> bool:
        with self._store.lock:
            return is_refit_due(self._store.model)

    def refit(self, *, is_required: bool) -> bool:
        """Solve all increments again, and replace the model of every process atomically.

        No lock is held while solving. Unless `is_required`, return False if another process is refitting.
        """
        store, training_log, start_time = self._store, self._training_log, time.monotonic()
        is_installed = False
        while not is_installed:  # an attempt fails if the log is compacted or restored during it
            with store.lock_training_log():
                with training_log.open_transaction():
                    if training_log.has_refit_lease() and not is_required:
                        return False
                    training_log.set_refit_lease(
                        _MIN_LEASE_SECONDS + _LEASE_SECONDS_PER_EXAMPLE * store.model.example_count
                    )
                is_required = True  # another attempt renews this process's own lease
                end = training_log.read_metadata().last_sequence_number
                summaries = training_log.list_summaries(end)
            sent_entries = map(_restore_sent_entry, [item for item in summaries if item.task in SENT_TASKS])
            summaries = [summary for summary in summaries if summary.task not in SENT_TASKS]
            solution = solve_increments(summaries, self._read_intact_examples, self._categories)
            model = Model(end)
            examples = self._read_examples([summary.sequence_number for summary in summaries])
            for example in heapq.merge(examples, sent_entries, key=attrgetter("sequence_number")):
                example = example._replace(increments=solution.increments.get(example.sequence_number, {}))
                features = solution.features.get(example.sequence_number)
                model.add(example, features or compute_example_features(example))
            model.set_fit(solution.calibration, solution.builtin_increments)
            is_installed = store.install_refit(model, solution.increments)
        logger.info("refitted=%d seconds=%.1f", len(summaries), time.monotonic() - start_time)
        return True

    def _refit_inline_if_due(self, change_count: int) -> None:
        if self.refits_inline:
            self._burst_size += change_count
            if self._is_refit_due():
                with _postpone_refit_on_error():
                    self.refit(is_required=False)

    def _read_examples(self, sequence_numbers: Sequence[int]) -> Iterator[TrainingExample]:
        for batch in batched(sequence_numbers, _EXAMPLES_PER_TRANSACTION, strict=False):
            with self._store.lock_training_log() as training_log:
                examples = list(training_log.read_entries(batch))
            yield from examples

    def _read_intact_examples(self, sequence_numbers: Sequence[int]) -> Iterator[TrainingExample]:
        examples = self._read_examples(sequence_numbers)
        return (example for example in examples if example.parsed_message is not DAMAGED_EXCERPT)

    def _compute_update(self, example: TrainingExample, features: Features) -> TrainingExample:
        model = self._store.model
        if example.task != CATEGORY_TASK:
            return compute_spam_update(model, example, features)
        categories = {*self._categories, *model.get_category_counts(example.user)}
        return example._replace(
            increments=compute_category_update(model.table, example, features, categories)
        )

    def _untrain_all(self, sequence_numbers: Sequence[int]) -> None:
        for example in self._training_log.read_entries(sequence_numbers):
            self._store.remove_example(example)


@contextmanager
def _postpone_refit_on_error() -> Iterator[None]:
    try:
        yield
    except StateError as error:  # the changes are stored and in effect
        logger.warning("the refit is postponed: %s", error)


def _restore_sent_entry(summary: ExampleSummary) -> TrainingExample:
    """Return all that a model needs of the sent entry of `summary`, without reading its row."""
    return TrainingExample(**summary._asdict(), timestamp=0, parsed_message=ParsedMessage())


def _should_replace(previous: TrainingExample, new: TrainingExample) -> bool:
    if previous.parsed_message is DAMAGED_EXCERPT and new.source == previous.source:
        return True
    return new.source == "person" if new.source != previous.source else new.label != previous.label


def _format_label(example: TrainingExample) -> str:
    return f"category:{example.label!r}" if example.task == CATEGORY_TASK else example.label


def _log_examples(examples: list[TrainingExample]) -> None:
    if len(examples) > _MAX_INDIVIDUALLY_LOGGED and all(example.source == "inferred" for example in examples):
        logger.info("learned=%d source=inferred", len(examples))
        return
    for example in examples:
        short_hash, label = example.content_hash[:6].hex(), _format_label(example)
        logger.info(
            "message=%s learned=%s source=%s user=%r", short_hash, label, example.source, example.user
        )
