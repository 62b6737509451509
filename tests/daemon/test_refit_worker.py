"""Refits in real processes that are suspended or killed."""

import os
import signal
import subprocess
import sys

import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.waiting import wait_until
from tests.support.crashes import list_child_pids
from tests.support.daemon import ONE_WORKER_CONFIG, send_message
from tests.support.generated_mail import generate_example, generate_examples
from tests.support.maildir import create_maildir, list_messages, move_message
from tests.support.state import assert_model_matches_log, get_store

pytestmark = pytest.mark.slow

EXAMPLES = generate_examples(300, 300)


def read_fitted_counts(mail_filter):
    return list(get_store(mail_filter).training_log.read_fit().class_counts)


def test_killing_train_during_its_refit_loses_nothing(empty_filter, tmp_path):
    for index, example in enumerate(EXAMPLES):
        (tmp_path / str(index)).write_bytes(example.raw)
    (tmp_path / "index").write_text("".join(f"{item.label} {index}\n" for index, item in enumerate(EXAMPLES)))
    arguments = ["train", "--index", tmp_path / "index", "--state", empty_filter.state_directory]
    command = [sys.executable, "-m", "nbfilter", *arguments]  # it forks, which is unsafe in a test worker
    with subprocess.Popen(command, process_group=0) as process:
        wait_until(get_store(empty_filter).training_log.has_refit_lease, "the refit to start")
        os.killpg(process.pid, signal.SIGKILL)
    assert read_fitted_counts(empty_filter) == [0, 0, 0]
    assert_model_matches_log(empty_filter)
    assert empty_filter.get_example_counts() == {"spam": 300, "ham": 300}
    assert "Learned 0 new" in subprocess.check_output(command, text=True)
    assert read_fitted_counts(empty_filter) == [300, 300, 0]


def test_move_takes_effect_during_a_refit_and_survives_a_killed_worker(empty_filter, tmp_path):
    maildir, raw = create_maildir(tmp_path / "Maildir", ".Junk"), generate_example("ham", 1000).raw
    empty_filter.defer_refits()
    with DaemonProcess(tmp_path, "--maildir", maildir, config=ONE_WORKER_CONFIG) as daemon:
        worker_pid = max(
            list_child_pids(daemon.process.pid), key=lambda pid: os.getpriority(os.PRIO_PROCESS, pid)
        )
        os.kill(worker_pid, signal.SIGSTOP)
        try:
            empty_filter.learn_many(EXAMPLES)
            os.kill(worker_pid, signal.SIGCONT)
            wait_until(get_store(empty_filter).training_log.has_refit_lease, "the refit to start")
            os.kill(worker_pid, signal.SIGSTOP)
            send_message(daemon, raw)
            move_message(list_messages(maildir)[0], maildir, ".Junk")
            wait_until(lambda: empty_filter.classify(raw).verdict == "spam", "training on the move")
            send_message(daemon, raw)
            assert len(list_messages(maildir, ".Junk")) == 2
            assert read_fitted_counts(empty_filter) == [0, 0, 0]
        finally:
            os.kill(worker_pid, signal.SIGKILL)
        wait_until(lambda: read_fitted_counts(empty_filter) == [300, 301, 0], "a refit by the new worker", 90)
    assert "refit worker died" in daemon.log
    assert_model_matches_log(empty_filter)
