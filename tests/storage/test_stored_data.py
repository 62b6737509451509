import os
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from nbfilter import Filter
from nbfilter.classifier import features
from nbfilter.classifier.example import LabeledMessage
from nbfilter.config import FilterSettings
from nbfilter.errors import StateError
from nbfilter.storage import training_log
from nbfilter.storage.model_store import PRE_RESTORE_FILENAME, TRAINING_LOG_FILENAME
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import read_messages
from tests.support.samples import train_on_samples
from tests.support.smtp import SmtpClient
from tests.support.state import assert_model_matches_log, get_store, read_examples

FORMATS_DIRECTORY = Path(__file__).parent / "formats"


def read_unnumbered_examples(mail_filter):
    return [example._replace(sequence_number=0) for example in read_examples(mail_filter)]


def create_state_in_format(directory, version):
    """Create a state with 12 inferred examples of each class, and generate_spam(7) labeled ham by "ann"."""
    directory.mkdir()
    with closing(sqlite3.connect(directory / TRAINING_LOG_FILENAME)) as database:
        database.executescript((FORMATS_DIRECTORY / f"{version}.sql").read_text())
    return directory


def assert_state_is_intact(directory):
    with Filter.open(directory) as mail_filter:
        assert mail_filter.get_example_counts() == {"spam": 12, "ham": 13}
        assert [mail_filter.classify(raw).verdict for raw in (generate_spam(1), generate_ham(1))] == [
            "spam",
            "ham",
        ]
        assert mail_filter.classify(generate_spam(7), "ann").reason == "a user labeled this message"
        assert mail_filter.forget(generate_spam(7), "ann")
        assert_model_matches_log(mail_filter)


@pytest.mark.parametrize("version", range(1, len(training_log.MIGRATIONS) + 1))
def test_every_stored_format_opens_intact(tmp_path, version):
    assert_state_is_intact(create_state_in_format(tmp_path / "old", version))


def test_migration_is_atomic(tmp_path, monkeypatch):
    directory, released = create_state_in_format(tmp_path / "old", 1), training_log.MIGRATIONS
    addition = "ALTER TABLE lessons ADD COLUMN note TEXT"
    monkeypatch.setattr(training_log, "MIGRATIONS", [*released, [addition, "nonsense"]])
    with pytest.raises(StateError):
        Filter.open(directory)
    monkeypatch.setattr(training_log, "MIGRATIONS", [*released, [addition]])
    assert_state_is_intact(directory)


def test_new_feature_version_triggers_retraining(trained_filter, monkeypatch, caplog):
    get_store(trained_filter).save_snapshot()
    before = read_unnumbered_examples(trained_filter)
    monkeypatch.setattr(features, "_OPENING_TEXT_BYTES", 50)
    with monkeypatch.context() as upgraded:
        upgraded.setattr(features, "FEATURE_VERSION", features.FEATURE_VERSION + 1)
        with Filter.open(trained_filter.state_directory) as newer:
            after = read_unnumbered_examples(newer)
            assert_model_matches_log(newer)
            assert newer.classify(generate_spam(1)).verdict == "spam"
    assert [example[:8] for example in after] == [example[:8] for example in before]
    assert [example.increments for example in after] != [example.increments for example in before]
    assert (
        trained_filter.classify(generate_spam(1)).verdict == "spam"
    )  # a process with the old version continues to score
    with pytest.raises(StateError, match="newer nbfilter"):
        trained_filter.learn(generate_ham(1), "ham")


def test_retention_bounds_the_log_and_keeps_corrections(tmp_path, monkeypatch):
    monkeypatch.setattr("nbfilter.training.trainer._MAX_UNCOMPACTED_DELETIONS", 50)
    rng = random.Random(0)
    with Filter.open(tmp_path, FilterSettings(max_lessons=100)) as mail_filter:
        train_on_samples(mail_filter)
        mail_filter.learn(generate_spam(1), "ham")
        for index in range(4):
            texts = (rng.randbytes(200).hex(" ", 3) for _ in range(100))
            source = "person" if index % 2 else "inferred"
            mail_filter.learn_many(
                LabeledMessage(compose_message("a@b.example", "", text, 1), "spam", None, source)
                for text in texts
            )
        assert sum(mail_filter.get_example_counts().values()) == 100
        assert mail_filter.classify(generate_spam(1)).reason == "a user labeled this message"
        assert_model_matches_log(mail_filter)
    with closing(sqlite3.connect(tmp_path / TRAINING_LOG_FILENAME)) as database:
        assert database.execute("SELECT count(*) FROM lessons").fetchone() == (100,)


def test_reader_rebuilds_its_model_after_missing_a_compaction(trained_filter):
    with Filter.open(trained_filter.state_directory) as other:
        other.forget(generate_spam(1000))
    (trained_filter.state_directory / "table.snapshot").unlink()
    assert trained_filter.get_example_counts()["spam"] == 14
    assert_model_matches_log(trained_filter)


def test_example_is_replayed_when_the_modification_time_is_not_updated(trained_filter, monkeypatch):
    assert trained_filter.get_example_counts()["spam"] == 15
    with Filter.open(trained_filter.state_directory) as other:
        monkeypatch.setattr(os, "utime", Mock(side_effect=PermissionError))
        other.learn(generate_spam(1), "spam")
        wait_until(lambda: trained_filter.get_example_counts()["spam"] == 16, "the new example")


def test_scoring_proceeds_while_a_replay_computes_features(trained_filter, monkeypatch):
    verdicts = []

    def classify_concurrently(parsed_message):
        verdicts.append(executor.submit(trained_filter.classify, generate_spam(1)).result(timeout=10).verdict)
        return features.compute_features(parsed_message)

    with Filter.open(trained_filter.state_directory) as other, ThreadPoolExecutor(1) as executor:
        other.learn(generate_ham(1), "spam")
        monkeypatch.setattr("nbfilter.classifier.model.compute_features", classify_concurrently)
        trained_filter.refresh()
    assert set(verdicts) == {"spam"}


def test_snapshot_is_discarded_when_an_older_log_is_copied_in(tmp_path):
    with Filter.open(tmp_path / "state") as mail_filter:
        train_on_samples(mail_filter, 3)
    shutil.copy(tmp_path / "state" / TRAINING_LOG_FILENAME, tmp_path)
    with Filter.open(tmp_path / "state") as mail_filter:
        train_on_samples(mail_filter, 6)
    shutil.copy(tmp_path / TRAINING_LOG_FILENAME, tmp_path / "state")
    with Filter.open(tmp_path / "state") as first:
        first.learn_many(LabeledMessage(generate_ham(index), "ham") for index in range(8))
        with Filter.open(tmp_path / "state") as second:
            assert second.get_example_counts() == {"spam": 3, "ham": 11}


def test_erasing_a_user_leaves_no_trace_of_their_mail(trained_filter, cli):
    before = trained_filter.classify(generate_ham(1))
    trained_filter.learn(
        compose_message("doctor@clinic.example", "Your results", "All is well.", 1), "ham", "ann@example.org"
    )
    traces = [
        b"ann@example",
        read_unnumbered_examples(trained_filter)[-1].parsed_message.serialized[:40],
    ]

    def find_traces():
        stored = [path.read_bytes() for path in trained_filter.state_directory.glob("[lt]*[!m]")]
        return [trace for trace in traces if any(trace in data for data in stored)]

    assert find_traces() == traces
    assert (
        "Erased 1 "
        in cli("forget", "--user", "Ann@example.org", "--state", trained_filter.state_directory).out
    )
    assert find_traces() == []
    assert trained_filter.classify(generate_ham(1)) == before


def test_backup_and_restore_beside_a_running_daemon(trained_filter, cli, tmp_path):
    state, maildir, saved = (
        trained_filter.state_directory,
        tmp_path / "Maildir",
        read_unnumbered_examples(trained_filter),
    )
    with DaemonProcess(tmp_path, "--maildir", maildir) as daemon, SmtpClient(daemon.address) as client:
        assert "Saved 30 " in cli("backup", tmp_path / "backup", "--state", state).out
        trained_filter.learn(generate_ham(1), "spam")
        client.send_message(generate_ham(1))
        assert "Restored 30 " in cli("restore", tmp_path / "backup", "--state", state).out
        client.send_message(generate_ham(1))
        assert (len(read_messages(maildir, ".Junk")), len(read_messages(maildir))) == (1, 1)
        assert read_unnumbered_examples(trained_filter) == saved
    assert_model_matches_log(trained_filter)
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600

    assert (
        "Restored 31" in cli("restore", state / PRE_RESTORE_FILENAME, "--state", tmp_path / "elsewhere").out
    )
    with Filter.open(tmp_path / "elsewhere") as moved:
        assert moved.read_signed_verdict(read_messages(maildir)[0]).verdict == "ham"


@pytest.mark.parametrize("truncated_size", [0, 100, 9000])
def test_a_damaged_backup_changes_nothing(trained_filter, cli, tmp_path, truncated_size):
    cli("backup", tmp_path / "backup", "--state", trained_filter.state_directory)
    os.truncate(tmp_path / "backup", truncated_size)
    completed = cli("restore", tmp_path / "backup", "--state", trained_filter.state_directory)
    assert completed.status == 1
    assert "not an nbfilter backup" in completed.err
    assert trained_filter.get_example_counts() == {"spam": 15, "ham": 15}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_files_written_by_root_belong_to_the_directory_owner(tmp_path):
    (tmp_path / "state").mkdir()
    os.chown(tmp_path / "state", 5000, 5000)
    with Filter.open(tmp_path / "state") as mail_filter:
        train_on_samples(mail_filter)
        get_store(mail_filter).checkpoint()
        assert {path.stat().st_uid for path in (tmp_path / "state").iterdir()} == {5000}
