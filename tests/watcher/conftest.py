import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbfilter.config import MaildirSettings
from nbfilter.testing.waiting import wait_until
from nbfilter.watcher import service
from tests.support.maildir import create_maildir, find_training_example, is_watcher_idle


class WatcherFixture:
    """A real filter, and a real watcher in a thread, with an adjustable clock."""

    def __init__(self, maildir, mail_filter):
        self.state_directory, self.maildir, self.filter = mail_filter.state_directory, maildir, mail_filter
        self._clock_offset = 0
        self._future = None

    def get_time(self):
        return time.time() + self._clock_offset

    def set_clock_offset(self, seconds):
        """Set the watcher's clock to the real time plus `seconds`."""
        self._clock_offset = seconds

    def start(self, report_progress=None, **settings):
        """Start the watcher, and wait until it is idle."""
        self.start_thread(report_progress, **settings)
        self.wait_until_idle()

    def start_thread(self, report_progress=None, **settings):
        """Start the watcher, and wait only until it reports that it is ready."""
        self.settings = MaildirSettings(**{"path": self.maildir, **settings})
        self._stop, ready = threading.Event(), threading.Event()
        self._executor = ThreadPoolExecutor(1)
        watcher = service.MaildirWatcher(
            self.filter, self.settings, self.state_directory, report_progress, clock=self.get_time
        )
        self._future = self._executor.submit(watcher.run, self._stop, ready.set, lambda: None)
        self._wait_while_running(ready.is_set, "the watcher to be ready")

    def stop(self):
        """Stop the watcher, and raise the exception that terminated it, if any."""
        if future := self._future:
            self._future = None
            self._stop.set()
            self._executor.shutdown()
            future.result()

    def wait_for_crash(self):
        wait_until(self._future.done, "the watcher to crash")
        self.stop()

    def advance_clock(self, seconds):
        self.wait_until_idle()
        self._clock_offset += seconds
        self.wait_until_idle()

    def wait_until_idle(self):
        """Wait until the watcher has indexed every file, and has no action that is due."""
        self._wait_while_running(
            lambda: is_watcher_idle(self.state_directory, self.settings.path, self.get_time),
            "the watcher to be idle",
        )

    def find_label(self, raw, user=None):
        return find_training_example(self.filter, raw, user)

    def _wait_while_running(self, condition, description):
        wait_until(lambda: self._future.done() or condition(), description)
        if self._future.done():
            self._future.result()


@pytest.fixture
def maildir(tmp_path):
    return create_maildir(tmp_path / "Maildir", ".Junk", ".Trash", ".Archive", ".Work")


@pytest.fixture
def watcher(trained_filter, maildir, monkeypatch):
    monkeypatch.setattr(service, "POLL_SECONDS", 0.01)
    fixture = WatcherFixture(maildir, trained_filter)
    yield fixture
    fixture.stop()
