"""Upgrades of a training log on PostgreSQL."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nbfilter import Filter
from nbfilter.classifier import features
from nbfilter.storage.postgres import PostgreSQL
from nbfilter.storage.training_log import MIGRATIONS
from nbfilter.testing.sample_messages import generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.postgres import PostgresServer
from tests.support.samples import train_on_samples
from tests.support.state import assert_model_matches_log, read_examples

RELEASED_LOG_PATH = Path(__file__).parent.parent / "compatibility/fixtures/ledger.sql"


@pytest.fixture
def postgres(server_root):
    server = PostgresServer(server_root)
    server.start()
    yield server
    server.stop()


def test_format_1_log_migrates_with_every_example(postgres, tmp_path):
    url = postgres.create_database("site")
    with closing(sqlite3.connect(":memory:")) as source, closing(PostgreSQL(url)) as target:
        source.executescript(RELEASED_LOG_PATH.read_text())
        for statement in MIGRATIONS[0]:
            target.execute(statement.format_map(target.column_types))
        for table in ("ledger", "lessons"):
            for row in source.execute(f"SELECT * FROM {table}"):
                target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        expected = source.execute(
            "SELECT position, owner, content_key, task, label, source, time FROM lessons"
            " WHERE retracted_at IS NULL AND source <> 'rehearsal' ORDER BY position"
        ).fetchall()
    for host in ("first", "second"):
        with Filter.open(tmp_path / host, ledger=url) as mail_filter:
            examples = read_examples(mail_filter)
            assert [example[:7] for example in examples] == expected
            assert any(example.increments for example in examples)
            assert_model_matches_log(mail_filter)


def test_host_that_is_upgraded_during_an_outage_refits_afterwards(postgres, tmp_path, monkeypatch):
    url = postgres.create_database("site")
    with Filter.open(tmp_path, ledger=url) as mail_filter:
        train_on_samples(mail_filter)
    postgres.stop()
    monkeypatch.setattr(features, "FEATURE_VERSION", features.FEATURE_VERSION + 1)
    with Filter.open(tmp_path, ledger=url) as mail_filter:
        postgres.start()
        mail_filter.refit_if_due()
        wait_until(lambda: not mail_filter.get_status().log_error, "the training log to be readable")
        assert mail_filter.classify(generate_spam(1)).verdict == "spam"
