"""Stored formats of maildirs.sqlite, and recovery from its failures."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nbfilter.config import MaildirSettings
from nbfilter.errors import StateError
from nbfilter.feedback.state import PendingAction
from nbfilter.mail.folder_roles import FolderRoleResolver
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from nbfilter.watcher.held_messages import list_held_messages
from nbfilter.watcher.index import INDEX_FILENAME, MessageIndex
from tests.support.maildir import deliver_message, list_messages, move_message, read_messages


@pytest.mark.parametrize("is_locked_at_start", [False, True])
def test_locked_index_only_delays_tagging_and_training(watcher, maildir, caplog, is_locked_at_start):
    ham_path = deliver_message(maildir, generate_ham(1))
    watcher.start()
    if is_locked_at_start:
        watcher.stop()
    with closing(sqlite3.connect(watcher.state_directory / INDEX_FILENAME)) as lock_holder:
        lock_holder.execute("BEGIN IMMEDIATE")
        move_message(ham_path, maildir, ".Junk")
        deliver_message(maildir, generate_spam(1))
        if is_locked_at_start:
            watcher.start_thread()
        wait_until(lambda: "database is locked" in caplog.text, "the error to be logged")
        assert read_messages(maildir) == [generate_spam(1)]
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) == ("spam", "person")
    assert len(list_messages(maildir, ".Junk")) == 2


@pytest.mark.parametrize("intact_bytes", [0, 4096])
def test_corrupt_index_is_rebuilt(watcher, maildir, caplog, intact_bytes):
    watcher.start()
    deliver_message(maildir, generate_spam(1))
    watcher.wait_until_idle()
    watcher.stop()
    restored_path = move_message(list_messages(maildir, ".Junk")[0], maildir, "")
    content = (watcher.state_directory / INDEX_FILENAME).read_bytes()
    (watcher.state_directory / INDEX_FILENAME).write_bytes(
        content[:intact_bytes].ljust(len(content), b"\xff")
    )
    watcher.start()
    assert "Rebuilding the corrupt maildirs.sqlite" in caplog.text
    assert watcher.find_label(generate_spam(1)) == ("ham", "person")
    deliver_message(maildir, generate_spam(1, "zh"))
    watcher.wait_until_idle()
    assert restored_path.exists()
    assert all(b"X-NBFilter-Verdict" in raw for raw in read_messages(maildir))


def test_index_has_mode_600_and_a_newer_format_is_rejected(watcher):
    watcher.start()
    watcher.stop()
    assert (watcher.state_directory / INDEX_FILENAME).stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(watcher.state_directory / INDEX_FILENAME)) as database:
        database.execute("PRAGMA user_version = 1000")
    with pytest.raises(StateError, match="newer nbfilter"):
        watcher.start()
    with pytest.raises(StateError):
        watcher.stop()


@pytest.mark.parametrize("version", [1, 2])
def test_migration_keeps_every_row(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / INDEX_FILENAME)) as database:
        database.executescript(Path(__file__).with_name("maildirs_v1.sql").read_text())
        if version == 2:
            database.executescript(
                "CREATE TABLE activity (timestamp INTEGER PRIMARY KEY); INSERT INTO activity VALUES (3600);"
                " PRAGMA user_version = 2"
            )
        tables = ["started", "maildirs", "records", "activity"][: 2 + version]
        original_rows = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
        assert list_held_messages(tmp_path) == []
        with closing(MessageIndex(tmp_path, FolderRoleResolver(MaildirSettings()))) as index:
            for message_id, *_ in original_rows["records"]:
                index.save_message(index.get_message(message_id))
            index.commit()
        for table, rows in original_rows.items():
            assert [row[: len(rows[0])] for row in database.execute(f"SELECT * FROM {table}")] == rows


def test_version_2_index_keeps_its_completed_category_scan(tmp_path):
    with closing(sqlite3.connect(tmp_path / INDEX_FILENAME)) as database:
        database.executescript(Path(__file__).with_name("maildirs_v1.sql").read_text())
        database.executescript(
            "CREATE TABLE activity (timestamp INTEGER PRIMARY KEY); PRAGMA user_version = 2"
        )
        with database:
            database.execute("INSERT INTO started VALUES (?)", ("categories\nBills\n简报".encode(),))

    def list_queued_files(*categories):
        with closing(
            MessageIndex(tmp_path, FolderRoleResolver(MaildirSettings(categories=categories)))
        ) as index:
            index.queue_category_history()
            assert len(index.list_files(1)) == 3
            return [message.location for message in index.list_due(PendingAction.INFER_CATEGORY, 1000, 10)]

    assert list_queued_files("简报", "Bills") == []
    assert list_queued_files("Bills") == ["cur/1.example:2,S"]
