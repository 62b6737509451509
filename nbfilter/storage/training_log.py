"""The training log: examples and their deletions, numbered in commit order.

There is one writer at a time, so a reader that has seen a sequence number has seen every earlier one. A
deletion has a sequence number too, which is stored on the deleted row until compaction removes that row.

The SQL names are part of the stored format: `lessons` holds the examples, `ledger` the metadata, `position`
a sequence number and `retracted_at` that of a deletion.
"""

import json
import logging
import os
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any, NamedTuple

from nbfilter.classifier.example import SENT_TASKS, ExampleSummary, Increments, TrainingExample
from nbfilter.classifier.fit import Fit
from nbfilter.errors import StateError
from nbfilter.mail.parser import ParsedMessage
from nbfilter.storage.database import DAMAGE_HINT, Database, apply_migrations

logger = logging.getLogger(__name__)

# The `parsed_message` of an example whose row cannot be decoded. Its label counts, but it has no increments.
DAMAGED_EXCERPT = ParsedMessage()
_DECODING_ERRORS = (zlib.error, ValueError, TypeError, LookupError, AttributeError)

_IS_CORRECTION = (
    "retracted_at IS NULL AND source = 'person' AND task = 'spam'"
    " AND (label = 'spam' AND log_odds < 0 OR label = 'ham' AND log_odds > 0)"
)
_IS_SENT_ENTRY = "retracted_at IS NULL AND task <> 'spam' AND task <> 'category'"
# Entry n migrates a log from format n to format n + 1. Released entries never change.
MIGRATIONS: list[list[str]] = [
    [
        "CREATE TABLE ledger (format INTEGER NOT NULL, id TEXT NOT NULL, secret TEXT NOT NULL,"
        " features INTEGER NOT NULL, head BIGINT NOT NULL, horizon BIGINT NOT NULL)",
        "CREATE TABLE lessons (position {serial} PRIMARY KEY, owner TEXT NOT NULL,"
        " content_key {bytes} NOT NULL, task TEXT NOT NULL, label TEXT NOT NULL, source TEXT NOT NULL,"
        " time DOUBLE PRECISION NOT NULL, sender TEXT NOT NULL, retracted_at BIGINT,"
        " log_odds DOUBLE PRECISION NOT NULL, trust DOUBLE PRECISION NOT NULL,"
        " scores TEXT NOT NULL, weights TEXT NOT NULL, excerpt {bytes} NOT NULL)",
        "CREATE UNIQUE INDEX live ON lessons (content_key, owner, task) WHERE retracted_at IS NULL",
        "CREATE INDEX retractions ON lessons (retracted_at) WHERE retracted_at IS NOT NULL",
        f"CREATE INDEX corrections ON lessons (time) WHERE {_IS_CORRECTION}",
        "CREATE INDEX rehearsals ON lessons (task) WHERE source = 'rehearsal'",
        "CREATE INDEX senders ON lessons (owner, sender)"
        " WHERE retracted_at IS NULL AND source = 'inferred' AND label = 'ham' AND weights <> '{{}}'",
    ],
    [
        "DELETE FROM lessons WHERE source = 'rehearsal'",
        "DROP INDEX rehearsals",
        "DROP INDEX senders",
        *(f"ALTER TABLE lessons DROP COLUMN {name}" for name in ("sender", "trust", "scores", "weights")),
        # A narrow table of its own, because each refit replaces all of its rows.
        "CREATE TABLE increments (position {serial} PRIMARY KEY, layers TEXT NOT NULL)",
        f"CREATE INDEX sent_entries ON lessons (owner, task, position) WHERE {_IS_SENT_ENTRY}",
        "ALTER TABLE ledger ADD COLUMN fit TEXT",
        "ALTER TABLE ledger ADD COLUMN refit_lease_end DOUBLE PRECISION NOT NULL DEFAULT 0",
    ],
]
_COLUMNS = "position, owner, content_key, task, label, source, time, excerpt, log_odds"
_PAGE_SIZE = 200


class LogMetadata(NamedTuple):
    """The single metadata row of a training log. The field order is stored in the metadata cache."""

    last_sequence_number: int
    compacted_through: int  # deletions up to here may be gone, so an older model must be rebuilt
    log_id: str  # changes with each refit or restore, which replace all increments
    feature_version: int  # the version that the increments were computed for
    secret: str  # the key that signs result headers, in hexadecimal


class Correction(NamedTuple):
    """A user label that contradicted the model's score."""

    timestamp: float
    user: str
    label: str


class TrainingLog:
    """The log in `database`, for one thread at a time. A new or refitted log gets `feature_version`."""

    def __init__(self, database: Database, feature_version: int) -> None:
        self.database = database
        self._execute = database.execute
        self._feature_version = feature_version
        self._is_migrated = False
        self._has_reported_damage = False

    def __str__(self) -> str:
        return str(self.database)

    def close(self) -> None:
        """Close the database connection."""
        self.database.close()

    def read_metadata(self) -> LogMetadata:
        """Return the current metadata. The first call creates or migrates the schema."""
        self._migrate_schema()
        return LogMetadata(*self._read_metadata_columns("head, horizon, id, features, secret"))

    def _read_metadata_columns(self, columns: str) -> Any:
        if not (rows := self._execute(f"SELECT {columns} FROM ledger")):
            raise StateError(f"{self} is damaged: its metadata is missing", hint=DAMAGE_HINT)
        return rows[0]

    def _migrate_schema(self) -> None:
        if not self._is_migrated:
            apply_migrations(self.database, MIGRATIONS, self._read_format, self._write_format)
            self._is_migrated = True

    def _read_format(self) -> int:
        return self._read_metadata_columns("format")[0] if self.database.has_table("ledger") else 0

    def _write_format(self, version: int) -> None:
        if not self._execute("SELECT 1 FROM ledger"):
            self._execute(
                "INSERT INTO ledger (format, id, secret, features, head, horizon) VALUES (0, ?, ?, ?, 0, 0)",
                (_generate_log_id(), os.urandom(32).hex(), self._feature_version),
            )
        self._execute("UPDATE ledger SET format = ?", (version,))

    def read_added(self, start: int, end: int) -> Iterator[TrainingExample]:
        """Yield the examples that were added in (start, end] and were still live at `end`."""
        last_read = start
        while last_read < end:
            page = self._select_examples(
                "position > ? AND position <= ? AND (retracted_at IS NULL OR retracted_at > ?)"
                f" ORDER BY position LIMIT {_PAGE_SIZE}",
                (last_read, end, end),
            )
            yield from page
            last_read = page[-1].sequence_number if len(page) == _PAGE_SIZE else end

    def read_deleted(self, start: int, end: int) -> Iterator[TrainingExample]:
        """Yield the examples that existed at `start` and were deleted in (start, end]."""
        deleted = self._select_sequence_numbers("retracted_at > ? AND retracted_at <= ?", (start, end))
        return self.read_entries([number for number in deleted if number <= start])

    def read_entries(self, sequence_numbers: Sequence[int]) -> Iterator[TrainingExample]:
        """Yield the examples with `sequence_numbers` in that order, skipping those that were compacted."""
        for page in batched(sequence_numbers, _PAGE_SIZE, strict=False):
            examples = self._select_examples(f"position IN ({', '.join('?' * len(page))})", page)
            yield from sorted(examples, key=lambda example: page.index(example.sequence_number))

    def list_summaries(self, end: int) -> list[ExampleSummary]:
        """Return the examples that were live at `end`, in order of sequence number."""
        rows = self._execute(
            "SELECT position, owner, content_key, task, label, source, log_odds FROM lessons"
            " WHERE position <= ? AND (retracted_at IS NULL OR retracted_at > ?) ORDER BY position",
            (end, end),
        )
        return list(map(ExampleSummary._make, rows))

    def read_fit(self) -> Fit:
        """Return the result of the last refit."""
        [(text,)] = self._execute("SELECT fit FROM ledger")
        try:
            return Fit.from_json(json.loads(text)) if text else Fit()
        except _DECODING_ERRORS as error:
            raise StateError(f"{self} is damaged: its last refit is unreadable", hint=DAMAGE_HINT) from error

    def count_damaged_examples(self) -> int:
        """Read the whole log, and count its undecodable examples. Raise StateError for any other damage."""
        self.database.check_storage()
        self.read_fit()
        examples = self.read_added(0, self.read_metadata().last_sequence_number)
        return sum(example.parsed_message is DAMAGED_EXCERPT for example in examples)

    def find_example(self, content_hash: bytes, user: str, task: str) -> TrainingExample | None:
        """Return the live example of `user` for `content_hash` and `task`, if any."""
        condition = "content_key = ? AND owner = ? AND task = ? AND retracted_at IS NULL"
        return next(iter(self._select_examples(condition, (content_hash, user, task))), None)

    def list_user_entries(self, user: str) -> list[int]:
        """Return the sequence numbers of the live examples of `user`."""
        return self._select_sequence_numbers("owner = ? AND retracted_at IS NULL", (user,))

    def list_oldest_sent_entries(self, user: str, task: str, count: int) -> list[int]:
        """Return the sequence numbers of the `count` oldest live sent entries of `user` for `task`."""
        condition = f"owner = ? AND task = ? AND {_IS_SENT_ENTRY} ORDER BY position LIMIT ?"
        return self._select_sequence_numbers(condition, (user, task, count))

    def list_corrections(self, since: float) -> list[Correction]:
        """Return the corrections made at or after the Unix time `since`, oldest first."""
        query = f"SELECT time, owner, label FROM lessons WHERE time >= ? AND {_IS_CORRECTION}"
        return sorted(map(Correction._make, self._execute(query, (since,))))

    def is_range_intact(self, metadata: LogMetadata, start: int) -> bool:
        """Return whether the log still has the increments of `metadata`, and each deletion after `start`."""
        current = self.read_metadata()
        return current.log_id == metadata.log_id and current.compacted_through <= start

    def has_refit_lease(self) -> bool:
        """Return whether some process is probably refitting."""
        return bool(self._execute("SELECT refit_lease_end FROM ledger")[0][0] > time.time())

    def has_deleted_entries(self) -> bool:
        """Return whether any deleted example awaits compaction."""
        return bool(self._execute("SELECT 1 FROM lessons WHERE retracted_at IS NOT NULL LIMIT 1"))

    def _select_examples(self, condition: str, values: Sequence[object]) -> list[TrainingExample]:
        query = (
            f"SELECT {_COLUMNS}, layers FROM lessons LEFT JOIN increments USING (position) WHERE {condition}"
        )
        return list(map(self._decode_row, self._execute(query, values)))

    def _decode_row(self, row: Sequence[Any]) -> TrainingExample:
        *columns, excerpt, log_odds, layers = row
        try:
            message, increments = ParsedMessage.deserialize(excerpt), json.loads(layers) if layers else {}
        except _DECODING_ERRORS:
            message, increments = DAMAGED_EXCERPT, {}
            if not self._has_reported_damage:
                self._has_reported_damage = True
                logger.warning("skipping damaged training examples in %s. Run nbfilter doctor", self)
        return TrainingExample._make((*columns, message, log_odds, increments))

    def _select_sequence_numbers(self, condition: str, values: Sequence[object]) -> list[int]:
        return [row[0] for row in self._execute(f"SELECT position FROM lessons WHERE {condition}", values)]

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Run the block atomically and durably, as the only writer. The methods below require this."""
        self._migrate_schema()
        with self.database.transaction():
            self._last_sequence_number = start = self.read_metadata().last_sequence_number
            yield
            if self._last_sequence_number != start:
                self._execute("UPDATE ledger SET head = ?", (self._last_sequence_number,))

    def append(self, example: TrainingExample) -> TrainingExample:
        """Store `example`, and return it with its sequence number."""
        self._last_sequence_number += 1
        example = example._replace(sequence_number=self._last_sequence_number)
        row = _encode_row(example)
        self._execute(f"INSERT INTO lessons ({_COLUMNS}) VALUES ({', '.join('?' * len(row))})", row)
        self._insert_increments({example.sequence_number: example.increments})
        return example

    def _insert_increments(self, increments: Mapping[int, Increments]) -> None:
        rows = ((number, json.dumps(dict(layers))) for number, layers in increments.items() if layers)
        for page in batched(rows, _PAGE_SIZE, strict=False):
            self._execute(
                f"INSERT INTO increments (position, layers) VALUES {', '.join(['(?, ?)'] * len(page))}",
                [*row for row in page],
            )

    def set_refit_lease(self, seconds: float) -> None:
        """Record that a refit starts now. After `seconds`, its process is presumed dead."""
        self._execute("UPDATE ledger SET refit_lease_end = ?", (time.time() + seconds,))

    def store_refit(self, fit: Fit, increments: Mapping[int, Increments]) -> None:
        """Replace the increments of the examples that `fit` covers, set a new log ID and end the lease."""
        self._execute("DELETE FROM increments WHERE position <= ?", (fit.sequence_number,))
        self._insert_increments(increments)
        self._store_fit(fit)

    def _store_fit(self, fit: Fit) -> None:
        self._execute(
            "UPDATE ledger SET id = ?, features = ?, fit = ?, refit_lease_end = 0",
            (_generate_log_id(), self._feature_version, json.dumps(fit.to_json())),
        )

    def mark_deleted(self, example: TrainingExample) -> int:
        """Mark `example` deleted, and return the sequence number of the deletion."""
        self._last_sequence_number += 1
        self._execute(
            "UPDATE lessons SET retracted_at = ? WHERE position = ?",
            (self._last_sequence_number, example.sequence_number),
        )
        return self._last_sequence_number

    def compact(self, end: int) -> None:
        """Remove the rows that were marked deleted at sequence numbers up to `end`."""
        [(last_deletion,)] = self._execute(
            "SELECT max(retracted_at) FROM lessons WHERE retracted_at <= ?", (end,)
        )
        if last_deletion:
            self._execute(
                "DELETE FROM increments WHERE position IN"
                " (SELECT position FROM lessons WHERE retracted_at <= ?)",
                (last_deletion,),
            )
            self._execute("DELETE FROM lessons WHERE retracted_at <= ?", (last_deletion,))
            self._execute("UPDATE ledger SET horizon = ? WHERE horizon < ?", (last_deletion, last_deletion))

    def copy_from(self, source: TrainingLog) -> int | None:
        """Replace all content with that of `source`, which has the same feature version. Omit damaged rows.

        Return the number of examples, or None if a compaction or a refit of `source` invalidated the copy.
        """
        metadata, fit = source.read_metadata(), source.read_fit()
        self._last_sequence_number = start = fitted_through = self._last_sequence_number + 1
        self._execute("UPDATE lessons SET retracted_at = ? WHERE retracted_at IS NULL", (start,))
        self.compact(start)
        example_count = 0
        for example in source.read_added(0, metadata.last_sequence_number):
            if example.parsed_message is DAMAGED_EXCERPT:
                continue
            self.append(example)
            example_count += example.task not in SENT_TASKS
            fitted_through += example.sequence_number <= fit.sequence_number
        self._store_fit(fit._replace(sequence_number=fitted_through))
        self._execute("UPDATE ledger SET secret = ?, head = ?", (metadata.secret, self._last_sequence_number))
        is_intact = source.is_range_intact(metadata, metadata.last_sequence_number)
        return example_count if is_intact else None


def _generate_log_id() -> str:
    return os.urandom(8).hex()


def _encode_row(example: TrainingExample) -> tuple[object, ...]:
    """Return the values of `_COLUMNS` for `example`."""
    identity = (example.sequence_number, example.user, example.content_hash, example.task)
    content = (example.label, example.source, example.timestamp, example.parsed_message.serialized)
    return *identity, *content, example.log_odds
