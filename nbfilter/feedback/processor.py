"""Executes the feedback policy: reads arriving messages, and trains the filter on the resulting actions."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, cast

from nbfilter.classifier.example import CategorizedMessage, LabeledMessage
from nbfilter.errors import StateError
from nbfilter.feedback import bursts, policy
from nbfilter.feedback.fingerprint import get_tagged_verdict, observe_message
from nbfilter.feedback.history import FolderAssessor
from nbfilter.feedback.inference import SpamEvidence, can_infer_ham
from nbfilter.feedback.interfaces import ActionQueue, MessageSource, StoredMessage
from nbfilter.feedback.move_detection import MoveEvidence
from nbfilter.feedback.scheduling import RetryScheduler, TrainingDelay, iterate_with_deadline
from nbfilter.feedback.state import DAY_SECONDS, PendingAction, StoredLabel, TrackedMessage
from nbfilter.feedback.training_plan import (
    HAM_INFERENCES,
    CategoryChange,
    TrainingPlan,
    is_training_action,
    plan_training,
    predict_label,
)
from nbfilter.filter import Filter
from nbfilter.mail.folder_roles import FolderRole
from nbfilter.mail.result import Label
from nbfilter.util.iteration import batch_by_size, interleave, process_isolating_errors

log = logging.getLogger(__name__)

type ProgressReporter = Callable[[Iterable[Any], int], Iterable[Any]]  # wraps items, given their count

_CORRECTIONS = (
    PendingAction.TRAIN_SPAM,
    PendingAction.TRAIN_HAM,
    PendingAction.UNTRAIN_INFERRED_HAM,
    PendingAction.TRAIN_CATEGORY,
    PendingAction.UNTRAIN_SPAM,
    PendingAction.RESTORE_LABEL,
    PendingAction.HOLD_SPAM,
)
_INFERENCES = (PendingAction.INFER_SPAM, *HAM_INFERENCES, PendingAction.INFER_CATEGORY)
_ARRIVAL_BATCH_SIZE = 1024
_TRAINING_BATCH_SIZE = 48
_TRAINING_BATCH_BYTES = 8 << 20
_TIME_SLICE_SECONDS = 0.15


@dataclass(frozen=True, slots=True)
class _TrainingJob:
    message: TrackedMessage
    user: str | None
    raw: bytes
    plan: TrainingPlan


class FeedbackProcessor:
    """Trains `mail_filter` from the actions in `queue`, reading the messages from `source`.

    Each `identify_*` and `train_*` step does a bounded amount of work, and returns whether there was any.
    The caller commits the queue after each step. An action stays queued until the filter has stored it.
    """

    def __init__(
        self,
        mail_filter: Filter,
        queue: ActionQueue,
        source: MessageSource,
        has_categories: bool,
        clock: Callable[[], float],
        heartbeat: Callable[[], None],
    ) -> None:
        self._filter = mail_filter
        self._queue = queue
        self._source = source
        self._has_categories = has_categories
        self._clock = clock
        self._heartbeat = heartbeat
        self._training_delay = TrainingDelay()
        self._retries = RetryScheduler(queue, source, clock, self._training_delay)
        self._history_ids: deque[int] = deque()
        self._is_history_scored = False
        self._assessor = FolderAssessor(queue, self._retries, self._score_message, clock, heartbeat)
        self._progress: Iterator[object] = iter(())

    def plan_history(self, report_progress: ProgressReporter | None) -> None:
        """Order the work of `train_history`. Spam is interleaved, so that both classes have examples early.

        No score may depend on that order. A model that can already classify therefore scores all history
        before any of it is trained on. With any other model, history in folders of known role is not scored.
        """
        self._is_history_scored = not self._filter.get_missing_example_counts()
        history = self._queue.list_history()
        junk_ids = [message_id for message_id, role in history if role is FolderRole.JUNK]
        other_ids = [message_id for message_id, role in history if role is not FolderRole.JUNK]
        self._history_ids = deque(interleave(junk_ids, other_ids))
        if report_progress and history:
            self._progress = iter(report_progress(range(len(history)), len(history)))

    def identify_arrivals(self) -> bool:
        """Read new arrivals: probable moves first, then the newest, so that a backlog delays neither."""
        now = self._clock()
        messages = self._queue.list_due(PendingAction.IDENTIFY_MOVE, now, _ARRIVAL_BATCH_SIZE)
        messages += self._queue.list_due(PendingAction.IDENTIFY, now, _ARRIVAL_BATCH_SIZE, newest_first=True)
        if not self._history_ids:  # retry those that `train_history` could not read
            messages += self._list_due(PendingAction.IDENTIFY_HISTORY)
        for message in self._limit_time(messages):
            self._identify_message(message)
        return bool(messages)

    def train_corrections(self) -> bool:
        """Train on the users' moves, in the order that they were made, since the latest label wins."""
        messages = sorted([*self._list_due(action) for action in _CORRECTIONS], key=attrgetter("id"))
        return self._train_messages(messages[:_TRAINING_BATCH_SIZE])

    def train_sent(self) -> bool:
        """Record the correspondents and threads of the messages in Sent, oldest first."""
        return self._train_messages(self._list_due(PendingAction.RECORD_SENT))

    def train_inferences(self) -> bool:
        """Train on the inferred labels and held messages that are due, unless history is being scored."""
        if self._assessor.is_active or (self._history_ids and self._is_history_scored):
            return False
        actions = (PendingAction.TRAIN_HELD_SPAM, *_INFERENCES)
        return self._train_messages(interleave(*map(self._list_due, actions)))

    def assess_folders(self) -> bool:
        """Score the history in folders of unknown role, once all other history has been trained on."""
        is_waiting = not self._assessor.is_active and (
            self._history_ids or any(self._queue.list_due(action, self._clock(), 1) for action in _INFERENCES)
        )
        return not is_waiting and self._assessor.assess_folders()

    def train_history(self) -> bool:
        """Read and train on the next messages that `plan_history` ordered."""
        if not self._history_ids or self._training_delay.is_active:
            return False
        messages = []
        for _ in self._limit_time(range(min(len(self._history_ids), _TRAINING_BATCH_SIZE))):
            message = self._queue.get_message(self._history_ids.popleft())
            next(self._progress, None)
            if (
                message
                and message.pending_action is PendingAction.IDENTIFY_HISTORY
                and not message.removed_at
            ):
                messages.append(self._identify_message(message))
        if not self._is_history_scored:
            self._train_messages(
                [message for message in messages if is_training_action(message.pending_action)]
            )
        if not self._history_ids:
            deque(self._progress, maxlen=0)  # a progress bar closes when it is exhausted
        return True

    def _list_due(self, action: PendingAction) -> list[TrackedMessage]:
        return self._queue.list_due(action, self._clock(), _TRAINING_BATCH_SIZE)

    def _limit_time[T](self, items: Iterable[T]) -> Iterator[T]:
        return iterate_with_deadline(items, _TIME_SLICE_SECONDS, self._heartbeat)

    def _identify_message(self, message: TrackedMessage) -> TrackedMessage:
        with self._retries.retry_on_error(message):
            stored = self._source.read_message(message)
            observation = observe_message(
                stored,
                self._filter.read_signed_verdict(stored.raw),
                self._source.is_synchronized(message),
                self._queue.get_new_mail_cutoff(message.arrived_at),
            )
            is_first_read = message.pending_action is PendingAction.IDENTIFY
            if is_first_read and not observation.is_recent and policy.is_unread_in_inbox(message):
                location = self._source.format_location(message)
                age_days = (message.arrived_at - observation.received_at) // DAY_SECONDS
                log.info("Not classifying %r: it was received %d days ago", location, age_days)
            candidates = self._queue.find_candidates(message, observation)
            stored_label = (
                self._find_label(observation.fingerprint.content_hash, self._source.get_user(message))
                if candidates
                else None
            )
            evidence = MoveEvidence(observation, candidates, self._source.is_same_copy, stored_label)
            arrival = policy.handle_arrival(message, evidence, self._clock())
            is_history = message.pending_action is PendingAction.IDENTIFY_HISTORY
            if is_history and arrival.pending_action is PendingAction.INFER_HAM:
                spam_evidence = self._collect_evidence(arrival, stored, self._is_history_scored)
                arrival = policy.handle_assessed(arrival, can_infer_ham(spam_evidence))
            for changed_message in self._detect_burst(arrival, stored_label, stored) or [arrival]:
                self._queue.save_message(changed_message)
            return arrival
        return message

    def _detect_burst(
        self, message: TrackedMessage, stored_label: StoredLabel | None, stored: StoredMessage
    ) -> list[TrackedMessage]:
        if not bursts.is_move_to_junk(message):
            return []
        since = message.arrived_at - bursts.BURST_WINDOW_SECONDS
        recent_moves = self._queue.list_suspect_moves(message.account_id, since, bursts.MAX_UNHELD_MOVES)
        return bursts.handle_move_to_junk(
            message, stored_label, self._iterate_verdicts(message, stored), recent_moves
        )

    def _iterate_verdicts(self, message: TrackedMessage, stored: StoredMessage) -> Iterator[str]:
        """Yield the tagged verdict, if any, and then the current one, which is slower to compute."""
        if verdict := get_tagged_verdict(stored, self._filter.read_signed_verdict(stored.raw)):
            yield verdict
        yield self._filter.classify(stored.raw, self._source.get_user(message)).verdict

    def _find_label(self, content_hash: bytes | None, user: str | None) -> StoredLabel | None:
        if self._training_delay.is_active:  # each attempt may block for a connection timeout
            raise StateError("the training log is unavailable")
        example = self._filter.find_example(content_hash or b"", user)
        return example and StoredLabel(cast("Label", example.label), example.source)

    def _score_message(self, message: TrackedMessage) -> SpamEvidence:
        return self._collect_evidence(message, self._source.read_message(message), is_scored=True)

    def _collect_evidence(
        self, message: TrackedMessage, stored: StoredMessage, is_scored: bool
    ) -> SpamEvidence:
        signed_verdict = self._filter.read_signed_verdict(stored.raw)
        return SpamEvidence(
            is_tagged_spam=get_tagged_verdict(stored, signed_verdict) == "spam",
            keywords=self._source.read_keywords(message),
            result=self._filter.classify(stored.raw, self._source.get_user(message)) if is_scored else None,
        )

    def _train_messages(self, messages: list[TrackedMessage]) -> bool:
        """Read one batch of `messages`, then train on it. The others stay queued."""
        if not messages or self._training_delay.is_active:
            return False
        batches = batch_by_size(self._read_jobs(messages), lambda job: len(job.raw), _TRAINING_BATCH_BYTES)
        try:
            completed_jobs = process_isolating_errors(
                self._execute_jobs, next(batches, []), self._handle_error
            )
        except StateError as error:
            self._training_delay.report_failure(error)
            return False
        if completed_jobs:
            self._training_delay.report_success()
        for job in completed_jobs:
            self._queue.save_message(policy.handle_trained(job.message, self._clock()))
        return True

    def _read_jobs(self, messages: list[TrackedMessage]) -> Iterator[_TrainingJob]:
        for message in self._limit_time(messages):
            with self._retries.retry_on_error(message):
                stored = self._source.read_message(message)
                raw = stored.raw
                if message.pending_action is PendingAction.INFER_HAM and not can_infer_ham(
                    self._collect_evidence(message, stored, is_scored=True)
                ):
                    self._queue.save_message(replace(message, pending_action=None))
                    continue
                verdict = self._filter.read_signed_verdict(raw) if self._has_categories else None
                plan = plan_training(message, self._has_categories, bool(verdict and verdict.category))
                yield _TrainingJob(message, self._source.get_user(message), raw, plan)

    def _execute_jobs(self, jobs: Sequence[_TrainingJob]) -> Sequence[_TrainingJob]:
        self._heartbeat()
        examples: list[LabeledMessage | CategorizedMessage] = []
        sent_by_user: dict[str | None, list[bytes]] = {}
        for job in jobs:
            if job.plan.records_sent:
                sent_by_user.setdefault(job.user, []).append(job.raw)
            elif job.plan.untrains_label:
                if any(example.raw == job.raw for example in examples):  # keep the order of its actions
                    self._filter.learn_many(examples)
                    examples.clear()
                if restored := self._untrain_label(job):
                    examples.append(LabeledMessage(job.raw, restored.label, job.user, restored.source))
            elif job.plan.label:
                examples.append(LabeledMessage(job.raw, job.plan.label, job.user, job.plan.source))
            if self._prepare_category(job):
                examples.append(CategorizedMessage(job.raw, job.message.category, job.user, job.plan.source))
        self._filter.learn_many(examples)
        for user, messages in sent_by_user.items():
            self._filter.learn_sent_many(messages, user)
        return jobs

    def _untrain_label(self, job: _TrainingJob) -> StoredLabel | None:
        """Untrain the stored label of `job` if its action changes it. Return the label to train instead."""
        content_hash = job.message.fingerprint.content_hash or b""
        stored_label = self._find_label(content_hash, job.user)
        new_label = predict_label(job.message, stored_label)
        if new_label == stored_label:
            return None
        if stored_label:
            self._filter.forget_label(content_hash, job.user)
        return new_label

    def _prepare_category(self, job: _TrainingJob) -> bool:
        """Untrain the category example of `job` if its plan says so. Return whether to train a new one."""
        change, content_hash = job.plan.category_change, job.message.fingerprint.content_hash or b""
        if change in (None, CategoryChange.TRAIN):
            return change is CategoryChange.TRAIN
        was_untrained = self._filter.forget_category(content_hash, job.user, source=job.plan.source)
        return change is CategoryChange.UNTRAIN_ELSE_TRAIN and not was_untrained

    def _handle_error(self, job: _TrainingJob, error: Exception) -> list[_TrainingJob]:
        if isinstance(error, StateError):
            raise error
        self._retries.schedule_retry(job.message, error)
        return []
