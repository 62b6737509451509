"""The facade through which every front end classifies and trains. See docs/api.md."""

import hashlib
import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from nbfilter.classifier.analyzer import AnalyzedMessage, MessageAnalyzer, batch_messages
from nbfilter.classifier.count_table import Features
from nbfilter.classifier.example import (
    CATEGORY_TASK,
    GLOBAL_USER,
    SPAM_TASK,
    CategorizedMessage,
    LabeledMessage,
    LabelSource,
    TrainingExample,
    create_example,
    normalize_username,
)
from nbfilter.classifier.features import compute_features
from nbfilter.classifier.verdict import classify_message, count_missing_examples
from nbfilter.config import Config, FilterSettings
from nbfilter.errors import ConfigError, InputError, NBFilterError, StateError
from nbfilter.mail import tagging
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.correspondence import parse_sent_message
from nbfilter.mail.parser import ParsedMessage
from nbfilter.mail.result import UNSCORED, Label, Result
from nbfilter.mail.tagging import SignedVerdict, TaggedMessage
from nbfilter.rules import RuleSet
from nbfilter.storage.model_store import ModelStore
from nbfilter.storage.snapshot_scheduler import MAX_INLINE_REPLAY, SnapshotScheduler
from nbfilter.storage.training_log import Correction
from nbfilter.training.trainer import Trainer
from nbfilter.util.iteration import process_isolating_errors
lazy from nbfilter.classifier.explanation import Explanation, build_explanation, collect_contributions
lazy from nbfilter.training import backup

logger = logging.getLogger(__name__)

type _Request = tuple[bytes, str | None]  # a raw message and its user
type _AnalyzeMany = Callable[[Sequence[bytes]], list[AnalyzedMessage]]
type _Outcome = tuple[bytes, AnalyzedMessage | None, Result]  # begins with the content hash


class ClassificationEvent(NamedTuple):
    """What `Filter.observers` receive for each message that is classified and tagged."""

    analyzed_message: AnalyzedMessage | None  # None if classification failed
    result: Result
    user: str
    via: str
    duration_seconds: float


class FilterStatus(NamedTuple):
    """A summary of a filter's training examples and of its training log."""

    log_location: str  # a path, or a URL without its password
    log_error: str  # why the training log is currently unreadable, or ""
    is_new: bool  # whether nothing has ever been trained
    example_count: int  # of all kinds
    label_counts: dict[str, int]  # for "spam" and "ham"
    missing_counts: dict[str, int]  # the examples of each label still needed for any verdict but unsure
    category_counts: dict[str, int]  # of one user


class Filter:
    """Classifies, tags and trains on messages. Threads may share one, and processes may share its state.

    A `user` of None is the global user. Methods that access the training log may raise StateError.
    """

    def __init__(
        self, store: ModelStore, settings: FilterSettings, rules: RuleSet, categories: Collection[str] | None
    ) -> None:
        self._store = store
        self.state_directory = store.directory
        self.settings = settings
        self._analyzer = MessageAnalyzer(rules, settings.trusted_servers)
        self.observers: list[Callable[[ClassificationEvent], None]] = []  # must be fast, and must not raise
        self.categories = categories  # None enables all that have training examples
        self._trainer = Trainer(store, settings.max_lessons, categories or ())
        self._snapshot_scheduler = SnapshotScheduler(store)
        try:
            self._trainer.upgrade_features()
            store.start()
        except BaseException:
            store.close()
            raise

    @classmethod
    def open(cls, state_dir: str | Path, settings: FilterSettings | None = None, ledger: str = "") -> Self:
        """Open or create the state in `state_dir`, reading no configuration. `ledger` is a PostgreSQL URL."""
        if not str(state_dir).strip():
            raise ConfigError(f"state_dir must not be blank, but is {state_dir!r}")
        settings = settings or FilterSettings()
        rules = RuleSet(settings.rules)
        return cls(ModelStore(Path(state_dir).expanduser(), ledger), settings, rules, None)

    @classmethod
    def from_config(cls, config: Config, rules: RuleSet | None = None) -> Self:
        """Open or create the state that `config` names. `rules` replaces the configured rules."""
        rules = rules or RuleSet.from_config(config)
        return cls(ModelStore(config.state, config.ledger), config.filter, rules, config.maildir.categories)

    def close(self, *, save_snapshot: bool = True) -> None:
        """Release the state. With `save_snapshot`, first cache the model if that speeds up the next start."""
        try:
            self._trainer.end_inline_burst()
            if save_snapshot:
                self._snapshot_scheduler.save_before_close()
        except StateError as error:
            logger.warning("%s; nothing is lost, but the next start will be slower", error)
        finally:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Classification

    def classify(self, raw: bytes, user: str | None = None) -> Result:
        """Return the result of the message `raw` for `user`."""
        return self._refresh_and_classify([raw], [self._analyzer.analyze(raw)], [user])[0]

    def classify_many(self, messages: Iterable[bytes], user: str | None = None) -> list[Result]:
        """Return what `classify` would for each of `messages`, but faster."""
        return [
            *self._refresh_and_classify(batch, self._analyzer.analyze_many(batch), [user] * len(batch))
            for batch in batch_messages(messages, len)
        ]

    def explain(self, raw: bytes, user: str | None = None) -> Explanation:
        """Classify `raw`, and attribute its log odds to feature groups, words, headers and metadata."""
        message, user = self._analyzer.analyze(raw), normalize_username(user)
        self._trainer.end_inline_burst()
        self._store.refresh()
        with self._store.lock:
            result = classify_message(self._store.model, raw, message, user, self.settings, self.categories)
            contributions = collect_contributions(self._store.model, message.features, user)
        return build_explanation(message, result, contributions)

    def explain_parsed(
        self, parsed_message: ParsedMessage, result: Result, user: str | None = None
    ) -> Explanation:
        """Explain a stored `result` of `parsed_message` with the current model."""
        message = AnalyzedMessage(b"", parsed_message, [], compute_features(parsed_message))
        with self._store.lock:
            contributions = collect_contributions(
                self._store.model, message.features, normalize_username(user)
            )
        return build_explanation(message, result, contributions)

    def tag(self, raw: bytes, result: Result) -> bytes:
        """Return `raw` with the headers for `result` prepended, and any earlier result headers removed."""
        return bytes(
            tagging.insert_result_headers(raw, result, compute_content_hash(raw), self._store.secret)
        )

    def classify_and_tag(self, raw: bytes, user: str | None, via: str) -> TaggedMessage:
        """Classify, tag and log `raw` for the front end `via`. If classification fails, tag it unsure."""
        return self.classify_and_tag_many([raw], [user], via)[0]

    def classify_and_tag_many(
        self, messages: Sequence[bytes], users: Sequence[str | None], via: str
    ) -> list[TaggedMessage]:
        """Return what `classify_and_tag` would for each of `messages` and its user in `users`, but faster."""
        return self._tag_requests(list(zip(messages, users, strict=True)), via, self._analyzer.analyze_many)

    def prepare_tagging(self, raw: bytes, via: str) -> Callable[[str | None], TaggedMessage]:
        """Return a function that acts like `classify_and_tag` for a user. Its first call parses `raw`."""
        analyzed_messages: list[AnalyzedMessage] = []

        def analyze_once(messages: Sequence[bytes]) -> list[AnalyzedMessage]:
            analyzed_messages[:] = analyzed_messages or self._analyzer.analyze_many(messages)
            return analyzed_messages

        return lambda user: self._tag_requests([(raw, user)], via, analyze_once)[0]

    def _tag_requests(self, requests: list[_Request], via: str, analyze: _AnalyzeMany) -> list[TaggedMessage]:
        start_time = time.perf_counter()
        classify_requests = partial(self._classify_requests, analyze)
        outcomes = process_isolating_errors(classify_requests, requests, _handle_classification_error)
        duration_seconds = time.perf_counter() - start_time
        tagged_messages = []
        for (raw, user), (content_hash, analyzed, result) in zip(requests, outcomes, strict=True):
            log_format = "message=%s via=%s user=%r verdict=%s score=%.4f"
            logger.info(log_format, content_hash[:6].hex(), via, user or "", result.verdict, result.score)
            for observer in self.observers:
                username = normalize_username(user)
                observer(
                    ClassificationEvent(analyzed, result, username, via, duration_seconds / len(requests))
                )
            tagged_messages.append(
                tagging.insert_result_headers(raw, result, content_hash, self._store.secret)
            )
        return tagged_messages

    def read_signed_verdict(self, raw: bytes) -> SignedVerdict | None:
        """Return the verdict that this state signed into `raw`, or None if it is absent or forged."""
        return tagging.read_signed_verdict(raw, self._store.secret)

    def _classify_requests(self, analyze: _AnalyzeMany, requests: Sequence[_Request]) -> list[_Outcome]:
        contents = [raw for raw, _ in requests]
        messages = analyze(contents)
        results = self._refresh_and_classify(contents, messages, [user for _, user in requests])
        return [
            (message.content_hash, message, result) for message, result in zip(messages, results, strict=True)
        ]

    def _refresh_and_classify(
        self, contents: list[bytes], messages: list[AnalyzedMessage], users: list[str | None]
    ) -> list[Result]:
        self._trainer.end_inline_burst()
        self._store.refresh()
        with self._store.lock:
            return [
                classify_message(
                    self._store.model, raw, message, normalize_username(user), self.settings, self.categories
                )
                for raw, message, user in zip(contents, messages, users, strict=True)
            ]

    # Training

    def learn(
        self, raw: bytes, label: Label, user: str | None = None, *, source: LabelSource = "person"
    ) -> bool:
        """Train on `raw`, and return whether anything changed. Raise ValueError for a bad label or source.

        A new label replaces the stored one, except that an inferred label never replaces a user label.
        """
        return bool(self.learn_many([LabeledMessage(raw, label, user, source)]))

    def learn_many(self, examples: Iterable[LabeledMessage | CategorizedMessage]) -> int:
        """Train on `examples`, and return how many changed anything. A refit follows more than 50."""
        return self.learn_prepared(self._analyzer.prepare_examples(examples))

    def learn_prepared(self, examples: Iterable[tuple[TrainingExample, Features]]) -> int:
        """Like `learn_many`, for the output of `MessageAnalyzer.prepare_examples` in any process."""
        return self._trainer.train(examples)

    def learn_parsed(
        self, content_hash: bytes, parsed_message: ParsedMessage, label: Label, user: str | None = None
    ) -> bool:
        """Like `learn`, for a message of which only the content hash and the parsed form were kept."""
        example = create_example(content_hash, parsed_message, SPAM_TASK, label, user, "person")
        return bool(self.learn_prepared([(example, compute_features(parsed_message))]))

    def learn_sent(self, raw: bytes, user: str | None = None) -> bool:
        """Record the recipients and the Message-ID of `raw`, which `user` sent. Return whether any is new.

        A message that was received from another server, or is an automatic reply, is ignored.
        """
        return bool(self.learn_sent_many([raw], user))

    def learn_sent_many(self, messages: Iterable[bytes], user: str | None = None) -> int:
        """Call `learn_sent` for each of `messages`, but faster, and return how many changed anything."""
        sent_messages = filter(None, map(parse_sent_message, messages))
        return self._trainer.record_sent(sent_messages, normalize_username(user))

    def forget(self, raw: bytes, user: str | None = None, *, source: LabelSource | None = None) -> bool:
        """Untrain the label and category of `raw`, and return whether it had either.

        With `source`, untrain only examples from that source. Raise ValueError if it is unknown.
        """
        content_hash = compute_content_hash(raw)
        had_label = self.forget_label(content_hash, user, source=source)
        return self.forget_category(content_hash, user, source=source) or had_label

    def forget_label(
        self, content_hash: bytes, user: str | None = None, *, source: LabelSource | None = None
    ) -> bool:
        """Like `forget`, for only the spam or ham label of the message with `content_hash`."""
        return self._trainer.untrain(content_hash, normalize_username(user), SPAM_TASK, source)

    def forget_category(
        self, content_hash: bytes, user: str | None = None, *, source: LabelSource | None = None
    ) -> bool:
        """Like `forget`, for only the category of the message with `content_hash`."""
        return self._trainer.untrain(content_hash, normalize_username(user), CATEGORY_TASK, source)

    def forget_user(self, user: str) -> int:
        """Untrain and erase all examples of `user`, and return their number. Raise InputError if blank."""
        if normalize_username(user) == GLOBAL_USER:
            raise InputError("the user name is empty")
        return self._trainer.delete_user(normalize_username(user))

    # Queries

    def get_status(self, user: str | None = None) -> FilterStatus:
        """Return the example counts and the state of the training log. `user` selects the category counts."""
        self._store.refresh()
        with self._store.lock:
            model = self._store.model
            category_counts = model.get_category_counts(normalize_username(user))
            return FilterStatus(
                log_location=str(self._store.training_log),
                log_error=self._store.last_error,
                is_new=not model.sequence_number,
                example_count=model.example_count,
                label_counts={label: model.statistics.by_label[label] for label in ("spam", "ham")},
                missing_counts=count_missing_examples(model.statistics.by_label),
                category_counts={name: count for name, count in category_counts.items() if name},
            )

    def get_example_counts(self) -> dict[str, int]:
        """Return `get_status().label_counts`."""
        return self.get_status().label_counts

    def get_missing_example_counts(self) -> dict[str, int]:
        """Return `get_status().missing_counts`."""
        return self.get_status().missing_counts

    def get_user_label(self, content_hash: bytes, user: str | None = None) -> Label | None:
        """Return the user label that `user`, or else the global user, has for `content_hash`, if any."""
        self._store.refresh()
        with self._store.lock:
            return self._store.model.get_user_label(content_hash, normalize_username(user))

    def find_example(self, content_hash: bytes, user: str | None = None) -> TrainingExample | None:
        """Return the spam or ham example that `user` has for `content_hash`, if any."""
        with self._store.lock_training_log() as training_log:
            return training_log.find_example(content_hash, normalize_username(user), SPAM_TASK)

    def list_corrections(self, days: float, user: str | None = None) -> list[Correction]:
        """Return the corrections of the last `days` days: those of `user`, or of all users if it is None."""
        with self._store.lock_training_log() as training_log:
            corrections = training_log.list_corrections(time.time() - days * 86_400)
        return [entry for entry in corrections if user is None or entry.user == normalize_username(user)]

    # Maintenance

    def check_writable(self) -> None:
        """Raise StateError if the training log cannot be written."""
        with self._store.open_synchronized_transaction():
            pass

    def count_damaged_examples(self) -> int:
        """Read the whole training log, and count the damaged examples. Raise StateError for other damage."""
        with self._store.lock_training_log() as training_log:
            return training_log.count_damaged_examples()

    def compute_secret_fingerprint(self) -> bytes:
        """Return a hash of the secret key, which identifies the training log and its backups."""
        return hashlib.sha256(self._store.secret).digest()[:8]

    def create_backup(self, path: Path) -> int:
        """Write all training examples to `path`, and return their number."""
        return backup.create_backup(self._store, path)

    def restore_backup(self, path: Path) -> int:
        """Replace all training examples with those of the backup at `path`, and return their number."""
        return backup.restore_backup(self._store, path)

    def refresh(self) -> None:
        """Apply other processes' training now. Otherwise the next classification does."""
        self._store.refresh(force=True)

    def defer_long_replays(self) -> None:
        """Leave long replays to `refresh`, which the caller then runs regularly in a background thread."""
        self._store.max_inline_replay = MAX_INLINE_REPLAY

    def defer_refits(self) -> None:
        """Never refit as part of training. Another process must then call `refit_if_due` regularly."""
        self._trainer.refits_inline = False

    def refit_if_due(self) -> None:
        """Refit if the examples have changed enough, unless another process is. Call it every second."""
        self.refresh()
        self._trainer.refit_in_background()

    def publish_model(self) -> None:
        """Save a snapshot if other processes would otherwise need a long replay."""
        self._snapshot_scheduler.save_if_replay_is_long()

    def run_maintenance(self) -> None:
        """Refresh the model, and save a snapshot and compact the log when due."""
        self.refresh()
        self._snapshot_scheduler.checkpoint_if_due()


def _handle_classification_error(request: _Request, error: Exception) -> list[_Outcome]:
    content_hash = compute_content_hash(request[0])
    cause = error if isinstance(error, NBFilterError) else type(error).__name__  # other errors may quote mail
    logger.error("message=%s could not be scored and is tagged unsure: %s", content_hash[:6].hex(), cause)
    return [(content_hash, None, UNSCORED)]
