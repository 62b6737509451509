import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from nbfilter import Filter
from nbfilter.classifier import model
from nbfilter.errors import StateError
from nbfilter.storage.snapshot import read_snapshot, write_snapshot
from nbfilter.storage.synchronizer import SNAPSHOT_FILENAME, TRAINING_LOG_FILENAME
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.support.state import assert_model_matches_log, get_store, read_examples


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:9000],
        lambda data: data[:20] + b"x" + data[21:],
        lambda data: data[:9000] + b"\7" + data[9001:],
    ],
)
def test_a_damaged_snapshot_is_rebuilt(trained_filter, caplog, damage):
    get_store(trained_filter).save_snapshot()
    path = trained_filter.state_directory / SNAPSHOT_FILENAME
    path.write_bytes(damage(path.read_bytes()))
    with Filter.open(trained_filter.state_directory) as reopened:
        assert_model_matches_log(reopened)
    assert "damaged" in caplog.text


def test_snapshot_of_another_log_is_ignored(trained_filter, tmp_path):
    get_store(trained_filter).save_snapshot()
    (tmp_path / "other").mkdir()
    (trained_filter.state_directory / SNAPSHOT_FILENAME).rename(tmp_path / "other" / SNAPSHOT_FILENAME)
    with Filter.open(tmp_path / "other") as other:
        assert other.get_example_counts() == {"spam": 0, "ham": 0}


def test_snapshot_with_another_layout_is_ignored(trained_filter):
    get_store(trained_filter).save_snapshot()
    path = trained_filter.state_directory / SNAPSHOT_FILENAME
    snapshot = read_snapshot(path)
    provenance = snapshot.metadata["made from"].partition(", statistics")[0]
    metadata = {"made from": provenance, "position": 30, "tally": {"spam": 15, "ham": 15}}
    write_snapshot(path, snapshot._replace(metadata=metadata))
    with Filter.open(trained_filter.state_directory) as reopened:
        assert reopened.get_example_counts() == {"spam": 15, "ham": 15}
        assert_model_matches_log(reopened)


def test_interrupted_replay_is_neither_saved_nor_continued(trained_filter, monkeypatch):
    with Filter.open(trained_filter.state_directory) as writer:
        writer.learn(generate_spam(1), "ham")
        writer.learn(generate_ham(1), "spam")
        first_features = model.compute_features(read_examples(writer)[30].parsed_message)
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(model, "compute_features", Mock(side_effect=[first_features, MemoryError]))
            trained_filter.refresh()
        (trained_filter.state_directory / SNAPSHOT_FILENAME).unlink()
        get_store(trained_filter).save_snapshot()
        assert not (trained_filter.state_directory / SNAPSHOT_FILENAME).exists()
        assert_model_matches_log(trained_filter)


def test_scoring_does_not_wait_for_a_writer(trained_filter):
    writer = sqlite3.connect(trained_filter.state_directory / TRAINING_LOG_FILENAME)
    writer.execute("BEGIN EXCLUSIVE")
    with Filter.open(trained_filter.state_directory) as other:
        assert other.classify(generate_spam(1)).verdict == "spam"
    writer.close()


def test_example_that_cannot_be_stored_does_not_change_the_model(trained_filter):
    with closing(sqlite3.connect(trained_filter.state_directory / TRAINING_LOG_FILENAME)) as database:
        database.execute(
            "CREATE TRIGGER no BEFORE UPDATE ON ledger BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
        )
    with pytest.raises(StateError, match="disk is full"):
        trained_filter.learn(generate_ham(1), "spam")
    assert trained_filter.classify(generate_ham(1)).verdict == "ham"
    assert_model_matches_log(trained_filter)


def test_forgetting_stays_exact_when_a_library_changes_the_features(trained_filter, monkeypatch):
    original = model.compute_features
    monkeypatch.setattr(
        model, "compute_features", lambda message: original(message._replace(text=message.text + " new"))
    )
    example = next(example for example in read_examples(trained_filter) if example.increments)
    with get_store(trained_filter).open_synchronized_transaction():
        get_store(trained_filter).remove_example(example)
    assert_model_matches_log(trained_filter)
