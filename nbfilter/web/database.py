"""The review page's database: recent verdicts with their parsed messages, daily counts, and access tokens."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

from nbfilter.config import WebSettings
from nbfilter.errors import StateError
from nbfilter.mail.parser import ParsedMessage
from nbfilter.mail.result import Result
from nbfilter.storage.sqlite import SQLite

DATABASE_FILENAME = "recent.sqlite"
CHART_DAYS = 30
SCORE_BIN_COUNT = 20
MAX_COUNT_ROWS = 200_000  # a spamd client can send any number of user names

_VERSION_1_SCHEMA = (
    "CREATE TABLE messages (id INTEGER PRIMARY KEY, user TEXT NOT NULL, key BLOB NOT NULL,"
    " time REAL NOT NULL, verdict TEXT NOT NULL, score REAL NOT NULL, log_odds REAL NOT NULL,"
    " reason TEXT NOT NULL, extract BLOB NOT NULL, UNIQUE (user, key))",
    "CREATE INDEX by_user ON messages (user, time, verdict)",
    "CREATE INDEX by_time ON messages (time)",
    "CREATE TABLE counts (user TEXT NOT NULL, day INTEGER NOT NULL, verdict TEXT NOT NULL,"
    " bin INTEGER NOT NULL, count INTEGER NOT NULL, UNIQUE (user, day, verdict, bin))",
    "CREATE INDEX by_day ON counts (day)",
    "CREATE TABLE links (user TEXT PRIMARY KEY, token TEXT NOT NULL, digest BLOB NOT NULL UNIQUE)",
)
_COLUMNS = "user, key, time, verdict, score, log_odds, reason, extract"
_DAMAGE_HINT = "It holds no training examples: delete it, and run nbfilter web-link"


class VerdictRecord(NamedTuple):
    """A message that was classified for `user` at the Unix time `time`, and its result."""

    user: str
    content_hash: bytes  # empty if the message could not be parsed, and is then only counted
    time: float
    result: Result
    parsed_message: ParsedMessage


class MessageCount(NamedTuple):
    """The number of a user's messages with one day, verdict and score bin."""

    day: int  # the ordinal of the local date
    verdict: str
    score_bin: int
    message_count: int


def get_day_ordinal(timestamp: float) -> int:
    """Return the ordinal of the local date at the Unix time `timestamp`."""
    return date.fromtimestamp(timestamp).toordinal()


def get_chart_days() -> range:
    """Return the ordinals of the last CHART_DAYS local dates, including today."""
    today = get_day_ordinal(time.time())
    return range(today - CHART_DAYS + 1, today + 1)


class ReviewDatabase(SQLite):
    """A short-lived connection to the database at `path`. Every failure is a StateError.

    `settings` limits the age and number of records. Queries skip the records that had expired at opening.
    """

    def __init__(self, path: Path, settings: WebSettings) -> None:
        super().__init__(path)
        self._max_record_count = settings.keep_messages
        self._min_time = time.time() - settings.keep_days * 86_400

    def add_records(self, records: Iterable[VerdictRecord]) -> None:
        """Store and count `records`. A repeated delivery replaces the earlier record, but both count."""
        rows = []
        counts: Counter[tuple[str, int, str, int]] = Counter()
        for user, content_hash, timestamp, result, parsed_message in records:
            score_bin = min(int(result.score * SCORE_BIN_COUNT), SCORE_BIN_COUNT - 1)
            with suppress(UnicodeError):  # a record that cannot be encoded must not fail the batch
                user.encode()
                counts[user, get_day_ordinal(timestamp), result.verdict, score_bin] += 1
                if content_hash:
                    result_values = (result.verdict, result.score, result.log_odds, result.reason)
                    rows.append((user, content_hash, timestamp, *result_values, parsed_message.serialized))
        with self.transaction():
            for row in rows:
                self.execute(f"REPLACE INTO messages ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            for count_key, count in counts.items():
                self.execute(
                    "INSERT INTO counts VALUES (?, ?, ?, ?, ?) ON CONFLICT (user, day, verdict, bin)"
                    " DO UPDATE SET count = count + excluded.count",
                    (*count_key, count),
                )
            self.enforce_limits()

    def enforce_limits(self) -> None:
        """Delete the records and counts that have expired or exceed the row limits."""
        self.execute("DELETE FROM messages WHERE time < ?", (self._min_time,))
        self.execute("DELETE FROM counts WHERE day < ?", (get_chart_days().start,))
        # The user with the most records loses their oldest, so a flood affects only the flooded user.
        record_order = "row_number() OVER (PARTITION BY user ORDER BY time DESC) DESC, time"
        self._delete_excess_rows("messages", self._max_record_count, record_order)
        self._delete_excess_rows("counts", MAX_COUNT_ROWS, "day")

    def _delete_excess_rows(self, table: str, max_row_count: int, order: str) -> None:
        """Delete the first rows of `table`, sorted by `order`, until at most `max_row_count` remain."""
        if (excess_count := self.execute(f"SELECT count(*) FROM {table}")[0][0] - max_row_count) > 0:
            subquery = f"SELECT rowid FROM {table} ORDER BY {order} LIMIT ?"
            self.execute(f"DELETE FROM {table} WHERE rowid IN ({subquery})", (excess_count,))

    def count_by_verdict(self, user: str) -> Counter[str]:
        """Return the number of records of `user` for each verdict."""
        query = "SELECT verdict, count(*) FROM messages WHERE user = ? AND time >= ? GROUP BY verdict"
        return Counter(dict(self.execute(query, (user, self._min_time))))

    def list_records(self, user: str, verdict: str | None, offset: int, limit: int) -> list[VerdictRecord]:
        """Return a page of the records of `user` with `verdict` (None: any): unsure first, then newest."""
        order = "ORDER BY verdict <> 'unsure', time DESC, id DESC"
        subquery = "SELECT id FROM messages WHERE user = ? AND time >= ? AND verdict = coalesce(?, verdict)"
        condition = f"id IN ({subquery} {order} LIMIT ? OFFSET ?) {order}"
        return self._select_where(condition, user, self._min_time, verdict, limit, offset)

    def find_record(self, user: str, content_hash: bytes) -> VerdictRecord | None:
        """Return the record of `user` for `content_hash`, if any."""
        records = self._select_where("user = ? AND key = ? AND time >= ?", user, content_hash, self._min_time)
        return records[0] if records else None

    def _select_where(self, condition: str, *values: object) -> list[VerdictRecord]:
        rows = self.execute(f"SELECT {_COLUMNS} FROM messages WHERE {condition}", values)
        return [
            VerdictRecord(user, content_hash, timestamp, Result(*result), ParsedMessage.deserialize(data))
            for user, content_hash, timestamp, *result, data in rows
        ]

    def list_counts(self, user: str) -> list[MessageCount]:
        """Return the message counts of `user` for the last CHART_DAYS days."""
        query = "SELECT day, verdict, bin, count FROM counts WHERE user = ? AND day >= ?"
        return [MessageCount(*row) for row in self.execute(query, (user, get_chart_days().start))]


@contextmanager
def open_review_database(directory: Path, settings: WebSettings | None = None) -> Iterator[ReviewDatabase]:
    """Open or create the database in the state `directory`. Raise StateError if it is damaged or too new.

    `settings` is needed only to read or write records. Open the database for each use, so that the file may
    be deleted at any time and its write-ahead log does not remain.
    """
    path = directory / DATABASE_FILENAME
    try:
        with closing(ReviewDatabase(path, settings or WebSettings())) as database:
            database.apply_migrations([_VERSION_1_SCHEMA])
            yield database
    except StateError as error:
        if getattr(error.__cause__, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise StateError(f"{path} is damaged", hint=_DAMAGE_HINT) from error
        raise
