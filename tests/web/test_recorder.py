import subprocess
import sys
import time

import pytest

from nbfilter.config import Config, WebSettings
from nbfilter.errors import StateError
from nbfilter.filter import ClassificationEvent
from nbfilter.mail.parser import ParsedMessage
from nbfilter.mail.result import UNSCORED
from nbfilter.web import tokens
from nbfilter.web.database import DATABASE_FILENAME, VerdictRecord, open_review_database
from nbfilter.web.recorder import VerdictRecorder, delete_expired_records, erase_user_records

UNPARSABLE_EVENT = ClassificationEvent(None, UNSCORED, "", "test", 0.0)


@pytest.fixture
def config(tmp_path):
    return Config(state=tmp_path, web=WebSettings(keep_messages=10))


def add_records(config, user, indices, days_ago=0):
    start_time = time.time() - days_ago * 86_400
    records = [
        VerdictRecord(
            user,
            b"key-%s-%d" % (ascii(user).encode(), index),
            start_time + index / 1e6,
            UNSCORED,
            ParsedMessage(str(index)),
        )
        for index in indices
    ]
    with open_review_database(config.state, config.web) as database:
        database.add_records(records)


def read_stored(config, user):
    """Return the stored subjects of `user`, including expired ones, and the user's message count."""
    with open_review_database(config.state, WebSettings(keep_days=365)) as database:
        subjects = [
            int(record.parsed_message.subject) for record in database.list_records(user, None, 0, 100)
        ]
        return subjects, sum(count.message_count for count in database.list_counts(user))


def test_record_limit_evicts_from_the_user_with_most_records(config):
    add_records(config, "office", range(3), days_ago=1)
    add_records(config, "team", range(50))
    assert read_stored(config, "office") == ([2, 1, 0], 3)
    assert read_stored(config, "team") == ([49, 48, 47, 46, 45, 44, 43], 50)


def test_records_expire_before_their_counts(config):
    add_records(config, "", [1], days_ago=5)
    add_records(config, "", [2], days_ago=1)
    add_records(config, "", [3], days_ago=40)
    delete_expired_records(Config(state=config.state, web=WebSettings(keep_days=2)))
    assert read_stored(config, "") == ([2], 2)


def test_count_rows_are_limited(config, monkeypatch):
    monkeypatch.setattr("nbfilter.web.database.MAX_COUNT_ROWS", 2)
    for days_ago, user in enumerate(("office", "team", "club")):
        add_records(config, user, [1], days_ago)
    assert [read_stored(config, user)[1] for user in ("office", "team", "club")] == [1, 1, 0]


def test_unencodable_user_name_does_not_fail_the_batch(config):
    records = [
        VerdictRecord(user, b"key", time.time(), UNSCORED, ParsedMessage("1")) for user in ("\udc80", "team")
    ]
    with open_review_database(config.state, config.web) as database:
        database.add_records(records)
    assert read_stored(config, "team") == ([1], 1)


def test_maintenance_does_not_create_the_database(config):
    VerdictRecorder(config).close()
    delete_expired_records(config)
    erase_user_records(config.state, "office")
    assert not any(config.state.iterdir())


def test_erasure_overwrites_user_data_and_files_are_private(config):
    with open_review_database(config.state) as open_database:
        add_records(config, "office", range(5))
        add_records(config, "team", [1])
        token = tokens.get_or_create_token(open_database, "office")
        erase_user_records(config.state, "Office")
        files = list(config.state.iterdir())
        assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
        file_contents = b"".join(file.read_bytes() for file in files)
    assert b"office" not in file_contents
    assert token.encode() not in file_contents
    assert read_stored(config, "team") == ([1], 1)


def test_locked_database_does_not_block_mail_and_queue_is_bounded(config, monkeypatch, caplog):
    monkeypatch.setattr("nbfilter.web.recorder.MAX_QUEUE_SIZE", 5)
    recorder = VerdictRecorder(config)
    with open_review_database(config.state) as database, database.transaction():
        for _ in range(100):
            recorder.observe(UNPARSABLE_EVENT)
    recorder.close()
    subjects, message_count = read_stored(config, "")
    assert not subjects
    assert 5 <= message_count < 100
    assert "missing messages" in caplog.text


def test_corrupt_database_is_reported_and_can_be_deleted(config, caplog):
    (config.state / DATABASE_FILENAME).write_bytes(b"not a database" * 100)
    recorder = VerdictRecorder(config)
    recorder.observe(UNPARSABLE_EVENT)
    recorder.close()
    assert "delete it" in caplog.text
    (config.state / DATABASE_FILENAME).unlink()
    add_records(config, "", [1])
    assert read_stored(config, "") == ([1], 1)


def test_newer_schema_is_rejected(config):
    with open_review_database(config.state) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StateError, match="newer nbfilter"):
        delete_expired_records(config)


def test_recorder_and_web_link_do_not_import_flask():
    code = "import sys, nbfilter.web.recorder, nbfilter.cli.web_link; sys.exit('flask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_event_after_close_is_dropped_without_error(config):
    recorder = VerdictRecorder(config)
    recorder.observe(UNPARSABLE_EVENT)
    recorder.close()
    recorder.observe(UNPARSABLE_EVENT)
    assert read_stored(config, "") == ([], 1)
