"""The daemon, with the proxy off, watching maildirs next to a real Dovecot."""

import os
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nbfilter import Filter
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot import Dovecot, fetch_messages
from tests.support.maildir import find_training_example, is_watcher_idle
from tests.support.samples import train_on_samples


@dataclass
class WatchedDovecot:
    """A running Dovecot and daemon, and a filter that shares the daemon's state."""

    dovecot: Dovecot
    daemon: DaemonProcess
    mail_filter: Filter
    maildir_pattern: str | Path

    def find_label(self, raw, user):
        """Return the label and label source of the training example of `user` for `raw`, if any."""
        return find_training_example(self.mail_filter, raw, user)

    def wait_for_user_label(self, raw, user, label):
        wait_until(lambda: self.find_label(raw, user) == (label, "person"), f"the user label {label}")

    def wait_until_idle(self):
        """Wait until no watcher action is due within 60 s, which covers the delay for untagged copies."""
        wait_until(
            lambda: is_watcher_idle(self.daemon.state, self.maildir_pattern, lambda: time.time() + 60),
            "the watcher to be idle",
        )

    def wait_for_tag(self, client, folder, raw):
        """Select `folder`, and return the UID of its only copy of `raw`, which must be tagged and intact."""
        self.wait_until_idle()
        body = raw.partition(b"\n\n")[2]
        messages = fetch_messages(client, folder)
        [uid] = [uid for uid, stored in messages.items() if stored.endswith(body)]
        assert messages[uid].count(b"X-NBFilter-Verdict") == 1
        return uid


@contextmanager
def run_watched_dovecot(root, maildir=None, owner=0, **options):
    """Yield a WatchedDovecot with a trained filter, whose state belongs to the user ID `owner`."""
    for name in ("dovecot", "nbfilter"):
        (root / name).mkdir(0o755)
    daemon_home = root / "nbfilter"
    with Filter.open(daemon_home / "state") as mail_filter:
        train_on_samples(mail_filter)
    for path in (daemon_home, *daemon_home.rglob("*")):
        os.chown(path, owner, owner)
    with Dovecot(root / "dovecot", sieve=False) as dovecot:
        maildir = maildir or dovecot.maildir_pattern
        with (
            DaemonProcess(daemon_home, "--listen", "off", "--maildir", maildir, **options) as daemon,
            Filter.open(daemon.state) as mail_filter,
        ):
            yield WatchedDovecot(dovecot, daemon, mail_filter, maildir)
    assert "Traceback" not in daemon.log
    assert "Error" not in dovecot.log
