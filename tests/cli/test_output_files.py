"""Commands that write a user-named file overwrite only a file of the same type."""

import os
import sqlite3
from contextlib import closing

import pytest
from matplotlib.figure import Figure

from nbfilter import Filter
from nbfilter.storage.model_store import TRAINING_LOG_FILENAME
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.util.plotting import check_plot_path, save_figure
from tests.support.samples import train_on_samples

MBOX = b"From ann@example.org Thu Jan  1 00:00:00 2026\n" + generate_spam(1)


@pytest.fixture
def run_backup(cli, trained_filter):
    return lambda path: cli("backup", path, "--state", trained_filter.state_directory)


@pytest.fixture(params=["evaluate", "sweep"])
def run_plot(request, cli, tmp_path):
    for label, make_message in (("spam", generate_spam), ("ham", generate_ham)):
        (tmp_path / "data" / label).mkdir(parents=True)
        for index in range(5):
            (tmp_path / "data" / label / str(index)).write_bytes(make_message(index))
    arguments = {
        "evaluate": ("evaluate", "--spam", tmp_path / "data/spam", "--ham", tmp_path / "data/ham"),
        "sweep": ("text", "sweep", tmp_path / "data", "--values", "0,1", "--repeats", "2"),
    }[request.param]
    return lambda path: cli(*arguments, "--plot", path)


def assert_refused(run_command, path):
    expected_content, expected_entries = path.read_bytes(), set(path.parent.iterdir())
    result = run_command(path)
    assert (result.status, result.out) == (1, "")
    assert f"refusing to overwrite {str(path)!r}" in result.err
    assert path.read_bytes() == expected_content
    assert set(path.parent.iterdir()) == expected_entries


@pytest.mark.parametrize("content", [MBOX, b""], ids=["mbox", "empty mbox"])
def test_backup_does_not_overwrite_mail(run_backup, tmp_path, content):
    (tmp_path / "junk.mbox").write_bytes(content)
    assert_refused(run_backup, tmp_path / "junk.mbox")


def test_backup_does_not_overwrite_an_unrelated_database(run_backup, tmp_path):
    with closing(sqlite3.connect(tmp_path / "accounts.sqlite")) as connection:
        connection.execute("CREATE TABLE ledger (amount)")
    assert_refused(run_backup, tmp_path / "accounts.sqlite")


def test_backup_does_not_overwrite_a_fifo(run_backup, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert run_backup(tmp_path / "fifo").status == 1
    assert (tmp_path / "fifo").is_fifo()


@pytest.mark.parametrize("examples_per_class", [0, 1])
def test_backup_does_not_overwrite_another_training_log(run_backup, tmp_path, examples_per_class):
    with Filter.open(tmp_path / "other") as other_filter:
        train_on_samples(other_filter, examples_per_class)
        assert_refused(run_backup, tmp_path / "other" / TRAINING_LOG_FILENAME)
    assert_refused(run_backup, tmp_path / "other" / TRAINING_LOG_FILENAME)


def test_backup_does_not_overwrite_a_restored_training_log(run_backup, cli, tmp_path):
    run_backup(tmp_path / "backup")
    assert cli("restore", tmp_path / "backup", "--state", tmp_path / "other").status == 0
    assert_refused(run_backup, tmp_path / "other" / TRAINING_LOG_FILENAME)


@pytest.mark.parametrize("name", ["daily #1?%41.bak", TRAINING_LOG_FILENAME])
def test_backup_overwrites_an_earlier_backup(run_backup, cli, trained_filter, tmp_path, name):
    path = tmp_path / "backups" / name
    path.parent.mkdir()
    run_backup(path)
    assert "Restored 30" in cli("restore", path, "--state", tmp_path / "other").out
    trained_filter.learn(generate_spam(1), "spam")
    assert run_backup(path).status == 0
    assert "Restored 31" in cli("restore", path, "--state", tmp_path / "other").out
    assert list(path.parent.iterdir()) == [path]


def test_restore_reads_the_wal_of_a_live_training_log(cli, tmp_path):
    with Filter.open(tmp_path / "live") as live_filter:
        train_on_samples(live_filter, 5)
    (tmp_path / "link").symlink_to(tmp_path / "live" / TRAINING_LOG_FILENAME)
    with Filter.open(tmp_path / "live") as live_filter:
        train_on_samples(live_filter, 20)
        for source_path in (tmp_path / "live" / TRAINING_LOG_FILENAME, tmp_path / "link"):
            assert (
                "Restored 40 training examples"
                in cli("restore", source_path, "--state", tmp_path / "other").out
            )
        assert live_filter.learn(generate_spam(1), "spam")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mail.svg", MBOX),
        ("logo.svg", b'<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg"/>'),
        ("photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
        ("thesis.pdf", b"%PDF-1.5\n1 0 obj\n<< /Creator (Matplotlib v3.8.0) >>"),
    ],
    ids=["mbox", "svg", "png", "pdf"],
)
def test_plot_does_not_overwrite_other_files(run_plot, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert_refused(run_plot, tmp_path / name)


@pytest.mark.parametrize("name", ["plot.png", "plot.svg", "plot.PDF"])
def test_plot_overwrites_an_earlier_plot_and_keeps_its_mode(run_plot, tmp_path, name):
    path = tmp_path / name
    save_figure(Figure(figsize=(1, 1)), path)
    path.chmod(0o640)
    earlier_size = path.stat().st_size
    assert run_plot(path).status == 0
    assert path.stat().st_size > earlier_size
    assert path.stat().st_mode & 0o777 == 0o640
    check_plot_path(path)  # Raises if the next run would refuse to overwrite it.
