"""Blank and mistyped paths on the command line."""

import json

import pytest

from nbfilter.testing.sample_messages import generate_spam

READ_ONLY_COMMANDS = [("classify", "message"), ("explain", "message"), ("status",), ("backup", "new.bak")]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    (tmp_path / "work/message").write_bytes(generate_spam(1))
    return tmp_path / "work"


@pytest.mark.parametrize("command", READ_ONLY_COMMANDS)
def test_a_missing_state_is_reported_and_not_created(cli, tmp_path, command):
    result = cli(*command, "--state", tmp_path / "typo")
    assert result.status == 0
    assert result.err.count(f"the state {tmp_path / 'typo'} is empty") == 1
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("command", READ_ONLY_COMMANDS)
def test_an_existing_state_is_reported_only_while_empty(cli, empty_filter, command):
    assert "is empty" in cli(*command, "--state", empty_filter.state_directory).err
    empty_filter.learn(generate_spam(1), "spam")
    assert cli(*command, "--state", empty_filter.state_directory).err == ""


def test_status_names_the_configured_training_log_of_a_missing_state(cli, tmp_path):
    report = json.loads(cli("status", "--json", "--state", tmp_path / "typo").out)
    assert report["ledger"] == str(tmp_path / "typo/ledger.sqlite")


def test_an_unusable_state_is_an_error(cli):
    result = cli("classify", "message", "--state", "message/state")
    assert (result.status, result.out) == (1, "")


@pytest.mark.parametrize("value", ["", " ", "~no-such-user/state"])
def test_an_invalid_path_option_is_a_usage_error(cli, capsys, working_directory, value):
    with pytest.raises(SystemExit, match="2"):
        cli("train", "--spam", "message", "--state", value)
    assert f"argument --state: the path {value!r}" in capsys.readouterr().err
    assert [path.name for path in working_directory.iterdir()] == ["message"]


@pytest.mark.parametrize("command", [("train", "--spam"), ("classify",), ("forget",)])
def test_a_blank_message_path_is_an_error(cli, command):
    result = cli(*command, "")
    assert (result.status, result.err) == (1, "nbfilter: the path '' is blank\n")
