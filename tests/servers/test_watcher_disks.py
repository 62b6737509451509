"""Real full and read-only disks under the real daemon. Mounting them requires root."""

import errno
import os
import subprocess
from contextlib import ExitStack

import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from nbfilter.watcher.index import INDEX_FILENAME
from tests.support.maildir import (
    create_maildir,
    deliver_message,
    find_training_example,
    list_messages,
    move_message,
    read_messages,
)
from tests.support.smtp import SmtpClient


def run_mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


@pytest.fixture
def mount_at():
    """Return a function that mounts a file system for this process and its children only."""
    os.unshare(os.CLONE_NEWNS)
    run_mount("--make-rprivate", "/")
    with ExitStack() as stack:

        def mount_at(mount_point, *arguments):
            mount_point.mkdir()
            run_mount(*arguments, mount_point)
            stack.callback(subprocess.run, ["umount", "--lazy", mount_point], check=True)
            return mount_point

        yield mount_at


@pytest.fixture
def disk(mount_at, tmp_path):
    return mount_at(tmp_path / "disk", "-t", "tmpfs", "-o", "size=2m", "tmpfs")


def fill_disk(disk):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (disk / "filler").write_bytes(bytes(4 << 20))
    return disk / "filler"


def send_message(daemon, raw):
    with SmtpClient(daemon.address) as client:
        return client.send_message(raw)


def wait_for_spam_label(mail_filter, raw):
    wait_until(lambda: find_training_example(mail_filter, raw) == ("spam", "person"), "the user label spam")


def wait_for_filing(maildir, raw):
    wait_until(
        lambda: any(stored.endswith(raw) for stored in read_messages(maildir, ".Junk")),
        "the spam to be filed",
    )


def test_full_maildir_disk_defers_mail_and_delays_tagging(tmp_path, trained_filter, disk):
    maildir = create_maildir(disk / "Maildir", ".Junk")
    with DaemonProcess(tmp_path, "--maildir", maildir) as daemon:
        temporary_path = maildir / "tmp/1.test"
        temporary_path.write_bytes(generate_spam(1))
        filler_path = fill_disk(disk)
        temporary_path.rename(maildir / "new/1.test")
        wait_until(lambda: "No space left" in daemon.log, "ENOSPC to be logged")
        assert send_message(daemon, generate_ham(1)) == [451]
        assert read_messages(maildir) == [generate_spam(1)]

        filler_path.unlink()
        wait_for_filing(maildir, generate_spam(1))
        assert send_message(daemon, generate_ham(1)) == [250]
    assert len([path for path in maildir.rglob("*") if path.is_file()]) == 2


def test_read_only_maildir_defers_mail_but_moves_still_train(tmp_path, trained_filter, disk, mount_at):
    maildir = create_maildir(disk / "Maildir", ".Junk")
    ham_path = deliver_message(maildir, generate_ham(1))
    read_only_maildir = mount_at(tmp_path / "read_only_maildir", "-o", "bind,ro", maildir)
    with DaemonProcess(tmp_path, "--maildir", read_only_maildir) as daemon:
        move_message(ham_path, maildir, ".Junk")
        deliver_message(maildir, generate_spam(1))
        wait_until(lambda: "Read-only file system" in daemon.log, "EROFS to be logged")
        wait_for_spam_label(trained_filter, generate_ham(1))
        assert send_message(daemon, generate_ham(2)) == [451]
        assert read_messages(maildir) == [generate_spam(1)]

        run_mount("-o", "remount,bind,rw", read_only_maildir)
        wait_for_filing(maildir, generate_spam(1))
    assert not list_messages(maildir)


@pytest.mark.parametrize("is_full_at_startup", [False, True])
def test_full_index_disk_does_not_delay_mail(tmp_path, trained_filter, disk, is_full_at_startup):
    maildir = create_maildir(tmp_path / "Maildir", ".Junk")
    (tmp_path / "state" / INDEX_FILENAME).symlink_to(disk / INDEX_FILENAME)
    with DaemonProcess(tmp_path, "--maildir", maildir):
        pass
    filler_path = is_full_at_startup and fill_disk(disk)
    with DaemonProcess(tmp_path, "--maildir", maildir) as daemon:
        filler_path = filler_path or fill_disk(disk)
        assert send_message(daemon, generate_ham(1)) == [250]
        # SQLite reports "database or disk is full" or "disk I/O error".
        wait_until(lambda: f"{INDEX_FILENAME}: d" in daemon.log, "the index write error to be logged")
        move_message(list_messages(maildir)[0], maildir, ".Junk")
        deliver_message(maildir, generate_spam(1))

        filler_path.unlink()
        wait_for_filing(maildir, generate_spam(1))
        wait_for_spam_label(trained_filter, generate_ham(1))
    assert (len(list_messages(maildir)), len(list_messages(maildir, ".Junk"))) == (0, 2)
    assert "died" not in daemon.log
