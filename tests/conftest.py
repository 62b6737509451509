import io
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

from nbfilter import Filter
from nbfilter.cli import main
from nbfilter.storage.synchronizer import SNAPSHOT_FILENAME
from tests.support.samples import train_on_samples

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_configure(config):
    """If bytecode may not be written beside the source, let child processes cache it in pytest's directory.

    Otherwise each of the tests' many daemons and commands would compile the package again.
    """
    if hasattr(config, "cache") and os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(config.cache.mkdir("bytecode")))


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Isolate every test from the real user's configuration, state and mail."""
    home = tmp_path_factory.mktemp("home")
    (home / ".config/nbfilter").mkdir(parents=True)
    (home / ".config/nbfilter/config.toml").touch()
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "STATE_DIRECTORY", "MAILDIR", "NOTIFY_SOCKET"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def empty_filter(tmp_path):
    with Filter.open(tmp_path / "state") as mail_filter:
        yield mail_filter


@pytest.fixture(scope="session")
def trained_state_template(tmp_path_factory):
    """A state directory after `train_on_samples`. Tests use copies of it."""
    directory = tmp_path_factory.mktemp("template") / "state"
    with Filter.open(directory) as mail_filter:
        train_on_samples(mail_filter)
    return directory


@pytest.fixture
def trained_filter(trained_state_template, tmp_path):
    ignore_snapshot = shutil.ignore_patterns(SNAPSHOT_FILENAME)
    directory = shutil.copytree(trained_state_template, tmp_path / "state", ignore=ignore_snapshot)
    # A snapshot is large, and is only ever replaced as a whole.
    (directory / SNAPSHOT_FILENAME).hardlink_to(trained_state_template / SNAPSHOT_FILENAME)
    with Filter.open(directory) as mail_filter:
        yield mail_filter


@pytest.fixture
def cli(capsys, monkeypatch):
    """Return a function that runs a command in this process, and returns its `status`, `out` and `err`."""

    def run_command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command
