"""Damage to the training log is reported with the file and the fix, and costs only the damaged examples."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from nbfilter import Filter
from nbfilter.testing.sample_messages import generate_spam
from tests.support.state import assert_model_matches_log, read_examples, refit_model


@pytest.fixture
def log_path(trained_state_template, tmp_path):
    return shutil.copytree(trained_state_template, tmp_path / "state") / "ledger.sqlite"


def execute_statement(log_path, statement):
    with closing(sqlite3.connect(log_path, autocommit=True)) as connection:
        connection.execute(statement)


def run_doctor(cli, log_path):
    maildir = log_path.parent.with_name("Maildir")
    return cli("doctor", "--listen", "off", "--maildir", maildir, "--state", log_path.parent)


def overwrite_last_page(log_path):
    log_path.write_bytes(log_path.read_bytes()[:-4096] + b"\xff" * 4096)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: path.write_bytes(b""), id="empty"),
        pytest.param(lambda path: path.write_bytes(b"text" * 2000), id="not a database"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:20_000]), id="truncated"),
        pytest.param(overwrite_last_page, id="page"),
        pytest.param(lambda path: execute_statement(path, "DELETE FROM ledger"), id="metadata"),
        pytest.param(lambda path: execute_statement(path, "UPDATE ledger SET fit = '{'"), id="fit"),
    ],
)
def test_doctor_names_a_damaged_file_and_the_fix(cli, log_path, damage):
    damage(log_path)
    content = log_path.read_bytes()
    result = run_doctor(cli, log_path)
    assert result.status == 1
    assert str(log_path) in result.out
    assert "move it away, then restore a backup" in result.out
    assert log_path.read_bytes() == content


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE lessons SET excerpt = x'789c00' WHERE position = (SELECT min(position) FROM increments)",
        "UPDATE increments SET layers = '{' WHERE position = (SELECT min(position) FROM increments)",
    ],
    ids=["excerpt", "increments"],
)
def test_doctor_finds_a_damaged_example_and_its_fix_works(cli, log_path, tmp_path, statement):
    execute_statement(log_path, statement)
    result = run_doctor(cli, log_path)
    assert result.status == 1
    assert f"{log_path} has 1 damaged training example" in result.out
    assert cli("backup", tmp_path / "backup", "--state", log_path.parent).status == 0
    assert "Restored 29 " in cli("restore", tmp_path / "backup", "--state", log_path.parent).out
    assert run_doctor(cli, log_path).status == 0


def test_damaged_excerpts_stop_neither_forgetting_nor_a_refit(log_path, caplog):
    with Filter.open(log_path.parent) as mail_filter:
        mail_filter.defer_refits()
        first, second, *_ = [example for example in read_examples(mail_filter) if example.increments]
        numbers = first.sequence_number, second.sequence_number
        execute_statement(log_path, f"UPDATE lessons SET excerpt = x'00' WHERE position IN {numbers}")
        assert mail_filter.forget_label(first.content_hash)
        assert_model_matches_log(mail_filter)
        refit_model(mail_filter)
        assert_model_matches_log(mail_filter)
        assert mail_filter.classify(generate_spam(99)).verdict == "spam"
        assert mail_filter.count_damaged_examples() == 1
        assert mail_filter.learn_parsed(second.content_hash, second.parsed_message, second.label)
        assert mail_filter.count_damaged_examples() == 0
    assert f"skipping damaged training examples in {log_path}" in caplog.text


def test_new_log_ignores_the_write_ahead_log_of_one_that_was_moved_away(tmp_path):
    with Filter.open(tmp_path / "old") as mail_filter:
        mail_filter.learn(generate_spam(1), "spam")
        (tmp_path / "new").mkdir()
        shutil.copy(tmp_path / "old/ledger.sqlite-wal", tmp_path / "new")
    with Filter.open(tmp_path / "new") as mail_filter:
        assert mail_filter.get_status().is_new
