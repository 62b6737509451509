"""Which unread mail is recent enough to be classified when it appears in the Inbox."""

import logging
import sqlite3
from contextlib import closing
from email.utils import formatdate
from pathlib import Path

import pytest

from nbfilter.feedback.state import DAY_SECONDS
from nbfilter.testing.sample_messages import generate_spam
from nbfilter.watcher.index import INDEX_FILENAME
from tests.support.maildir import deliver_message, list_messages, read_messages

VERSION_1_DUMP = Path(__file__).with_name("maildirs_v1.sql")


def deliver_spam(watcher, age_days):
    """Deliver spam with a forged verdict, received `age_days` before the time on the watcher's clock."""
    received = f"Received: by mx.example.test; {formatdate(watcher.get_time() - age_days * DAY_SECONDS)}\n"
    raw = received.encode() + b"X-NBFilter-Verdict: ham\n" + generate_spam(age_days)
    return deliver_message(watcher.maildir, raw, name=f"{age_days}.x,U={age_days}:2,")


def run_watcher_at(watcher, days_ago):
    watcher.set_clock_offset(-days_ago * DAY_SECONDS)
    watcher.start()
    watcher.stop()
    watcher.set_clock_offset(0)


@pytest.mark.parametrize("age_days", [4, 29])
def test_mail_of_the_last_30_days_is_classified(watcher, maildir, age_days):
    watcher.start()
    deliver_spam(watcher, age_days)
    watcher.wait_until_idle()
    [filed] = read_messages(maildir, ".Junk")
    assert b"X-NBFilter-Verdict: ham" not in filed


def test_older_mail_is_unchanged_and_logged(watcher, maildir, caplog):
    caplog.set_level(logging.INFO)
    watcher.start()
    path = deliver_spam(watcher, 31)
    watcher.wait_until_idle()
    assert b"X-NBFilter-Verdict: ham" in path.read_bytes()
    assert f"{path.name}': it was received 31 days ago" in caplog.text


def test_mail_received_during_downtime_is_classified_at_any_age(watcher, maildir):
    run_watcher_at(watcher, days_ago=400)
    deliver_spam(watcher, 399)
    older = deliver_spam(watcher, 401)
    watcher.start()
    assert (len(list_messages(maildir, ".Junk")), list_messages(maildir)) == (1, [older])


def test_mail_from_downtime_is_classified_if_it_is_synced_after_later_restarts(watcher, maildir):
    for days_ago in (90, 2, 1):
        run_watcher_at(watcher, days_ago)
    watcher.start()
    deliver_spam(watcher, 89)
    watcher.wait_until_idle()
    assert len(list_messages(maildir, ".Junk")) == 1


def test_downtime_that_ended_over_30_days_ago_does_not_extend_the_cutoff(watcher, maildir):
    for days_ago in (400, 31):
        run_watcher_at(watcher, days_ago)
    watcher.start()
    path = deliver_spam(watcher, 200)
    watcher.wait_until_idle()
    assert list_messages(maildir) == [path]


def test_a_version_1_database_keeps_its_rows_and_its_last_arrival_starts_the_downtime(watcher, maildir):
    def read_rows():
        return [
            {row[:column_count] for row in database.execute(f"SELECT * FROM {name}")}
            for name, column_count in (("started", 1), ("maildirs", 2), ("records", 19))  # of version 1
        ]

    with closing(sqlite3.connect(watcher.state_directory / INDEX_FILENAME)) as database:
        database.executescript(VERSION_1_DUMP.read_text())
        with database:
            database.execute("UPDATE started SET pattern = ?", (bytes(maildir),))
            database.execute("UPDATE maildirs SET path = ?", (bytes(maildir),))
        original_rows = read_rows()
        for folder, file in database.execute("SELECT folder, file FROM records"):
            (maildir / folder.decode() / file.decode()).write_bytes(b"Subject: recorded\n\n")
        [(last_arrival,)] = database.execute("SELECT max(arrived) FROM records")
        watcher.set_clock_offset(last_arrival + 100 * DAY_SECONDS - watcher.get_time())
        downtime_mail, older_mail = deliver_spam(watcher, 99), deliver_spam(watcher, 101)
        watcher.start()
        assert all(map(set.issubset, original_rows, read_rows(), strict=False))
    assert (downtime_mail.exists(), older_mail.exists()) == (False, True)
