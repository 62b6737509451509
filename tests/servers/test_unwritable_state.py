"""The daemon starts on a full or read-only state. Mounting one requires root."""

import errno
import os
import shutil
import socket
import sqlite3
import subprocess
import time

import pytest

from nbfilter import Filter
from nbfilter.config.addresses import SocketAddress
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.daemon import ONE_WORKER_CONFIG
from tests.support.maildir import create_maildir, is_watcher_idle, list_messages, move_message, read_messages
from tests.support.smtp import SmtpClient


def run_mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


def is_indexed(state, maildir):
    try:
        return is_watcher_idle(state, maildir, time.time)
    except sqlite3.OperationalError:  # the index does not exist yet
        return False


@pytest.fixture
def state(tmp_path, trained_state_template):
    """A trained state on a file system of its own, which a daemon has used before."""
    os.unshare(os.CLONE_NEWNS)
    run_mount("--make-rprivate", "/")
    (state := tmp_path / "state").mkdir()
    run_mount("-t", "tmpfs", "-o", "size=100m", "tmpfs", state)
    shutil.copytree(trained_state_template, state, dirs_exist_ok=True)
    (state / "daemon.lock").touch()
    yield state
    subprocess.run(["umount", "--lazy", state], check=True)


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_daemon_tags_at_once_and_trains_when_the_state_is_writable(tmp_path, state, fault):
    if fault == "full":
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (state / "filler").write_bytes(bytes(100 << 20))
    else:
        run_mount("-o", "remount,ro", state)
    maildir = create_maildir(tmp_path / "Maildir", ".Junk")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = SocketAddress(*probe.getsockname())
    # Not entered as a context, which waits for a status that the daemon cannot write.
    daemon = DaemonProcess(tmp_path, "--maildir", maildir, "--listen", address, config=ONE_WORKER_CONFIG)
    try:
        wait_until(lambda: "ready: " in daemon.log or daemon.process.poll() is not None, "startup", 120)
        assert "ready: " in daemon.log
        assert f"cannot use {state}/ledger.sqlite" in daemon.log
        with SmtpClient(address) as client:
            assert client.send_message(generate_spam(99)) == [250]
        [tagged] = read_messages(maildir, ".Junk")
        assert b"X-NBFilter-Verdict: spam" in tagged

        run_mount("-o", "remount,rw,size=300m", state)
        with Filter.open(state) as observer:
            assert observer.read_signed_verdict(tagged)
            wait_until(lambda: is_indexed(state, maildir), "the first scan", 60)
            move_message(list_messages(maildir, ".Junk")[0], maildir, "")
            wait_until(lambda: observer.get_status().label_counts["ham"] == 16, "training on the move", 60)
    finally:
        daemon.process.terminate()
    assert daemon.process.wait() == 0
    assert "died" not in daemon.log
