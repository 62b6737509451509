"""Kills the real daemon at random moments under load, then checks all messages and training examples."""

import itertools
import os
import random
import re
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from nbfilter import Filter
from nbfilter.config.addresses import SocketAddress
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import (
    create_maildir,
    deliver_message,
    find_training_example,
    is_watcher_idle,
    list_messages,
    move_by_copy,
    move_message,
)
from tests.support.samples import train_on_samples
from tests.support.smtp import SmtpClient
from tests.support.state import assert_model_matches_log

USERS = ("alice", "bob")
_RESULT_HEADERS = re.compile(rb"(?:Return-Path: .*\n)?(?:X-(?:NBFilter|Spam)-.*\n(?:[ \t].*\n)*)+")


def list_child_pids(pid):
    """Return the IDs of the child processes of `pid`, oldest first."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class LoadGenerator:
    """Simulates senders, a mail server and a user. Each message is unique, so a duplicate is a fault."""

    def __init__(self, root, seed):
        self.address = SocketAddress(socket_path=str(root / "smtp"))
        self.maildirs = {user: create_maildir(root / "mail" / user, ".Junk") for user in USERS}
        self.attempted, self.accepted, self.moved = set(), set(), {}
        self.counts = Counter()
        self._seeds = itertools.count(10_000)
        self._rng = random.Random(seed)
        self._moved_names = set()

    @contextmanager
    def run_in_background(self):
        """Send, deliver and move messages in threads until the block ends."""
        stop = threading.Event()

        def repeat_action(action, interval_seconds):
            while not stop.wait(interval_seconds):
                action()

        with ThreadPoolExecutor() as pool:
            intervals = {self._send_message: 0.01, self._deliver_burst: 0.1, self._move_message: 0.1}
            futures = [pool.submit(repeat_action, *item) for item in intervals.items()]
            try:
                yield
            finally:
                stop.set()
        for future in futures:
            future.result()

    def _create_delivery(self):
        seed = next(self._seeds)
        delivery = USERS[seed // 2 % len(USERS)], (generate_ham, generate_spam)[seed % 2](seed)
        self.attempted.add(delivery)
        return delivery

    def _send_message(self):
        with suppress(OSError), SmtpClient(self.address) as client:
            user, raw = self._create_delivery()
            assert client.send_message(raw, recipients=[f"{user}@example.test"]) == [250]
            self.accepted.add((user, raw))
            self.counts["acknowledged over SMTP"] += 1

    def _deliver_burst(self):
        for _ in range(4):
            user, raw = self._create_delivery()
            deliver_message(self.maildirs[user], raw)
            self.accepted.add((user, raw))
            self.counts["delivered for the watcher to rewrite"] += 1

    def _move_message(self):
        """Move the newest tagged message, which the watcher is least likely to have recorded."""
        maildir = self.maildirs[USERS[0]]
        source, target, label = self._rng.choice([("", ".Junk", "spam"), (".Junk", "", "ham")])
        for path in reversed(list_messages(maildir, source)):
            if ",S=" in path.name and path.name not in self._moved_names:
                self._moved_names.add(path.name)
                self.moved[_read_untagged(path)] = target, label
                self._rng.choice([move_message, move_by_copy])(path, maildir, target)
                self.counts[f"moves that train {label}"] += 1
                return


def run_crash_test(kill_count, seed):
    """Kill a process `kill_count` times, and return event counts. Raise AssertionError on any loss."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory, Filter.open(Path(directory, "state")) as mail_filter:
        root = Path(directory)
        train_on_samples(mail_filter)
        load, pattern = LoadGenerator(root, seed), root / "mail/{user}"

        def start_daemon():
            options = ("--maildir", pattern, "--listen", load.address)
            return DaemonProcess(root, *options, config="[proxy]\nworkers = 1", start_new_session=True)

        daemon = start_daemon().__enter__()  # Mail that exists at the first start is never tagged.
        try:
            with load.run_in_background():
                for _ in range(kill_count):
                    target = rng.choice(["daemon", "daemon", "starting daemon", "worker", "worker"])
                    load.counts[f"kills of a {target}"] += 1
                    if target != "starting daemon":
                        daemon.__enter__()
                    time.sleep(rng.uniform(0, 0.4))
                    if target == "worker":
                        _kill_worker(daemon, rng)
                    else:
                        _kill_all(daemon)
                        daemon = start_daemon()
            daemon.__enter__()
            wait_until(lambda: _is_finished(daemon, pattern), "the watcher to finish", 60)
        finally:
            _kill_all(daemon)
        _check_mail(load)
        _check_training_examples(load, mail_filter, daemon.state)
        assert "Traceback" not in daemon.log
        load.counts["rewrites finished by recovery"] = daemon.log.count("Recovered")
        return load.counts


def _kill_worker(daemon, rng):
    pid = daemon.process.pid
    workers = list_child_pids(pid)
    os.kill(rng.choice(workers), signal.SIGKILL)
    wait_until(lambda: set(list_child_pids(pid)) - set(workers), "a replacement worker")


def _kill_all(daemon):
    os.killpg(daemon.process.pid, signal.SIGKILL)
    daemon.process.wait()


def _is_finished(daemon, pattern):
    rewrite_files = list(pattern.parent.glob("*/nbfilter-*"))
    return not rewrite_files and is_watcher_idle(daemon.state, pattern, lambda: time.time() + 60)


def _read_untagged(path):
    content = path.read_bytes()
    headers = _RESULT_HEADERS.match(content)
    assert headers and headers[0].count(b"X-NBFilter-Verdict") == 1, f"{path} is not tagged once"
    assert f",S={len(content)}," in path.name, f"{path} has the wrong size"
    return content[headers.end() :]


def _check_mail(load):
    copy_counts = Counter()
    for (user, maildir), folder in itertools.product(load.maildirs.items(), ("", ".Junk")):
        for raw in map(_read_untagged, list_messages(maildir, folder)):
            copy_counts[user, raw] += 1
            assert raw not in load.moved or load.moved[raw][0] == folder, "a move was undone"
    assert not load.accepted - copy_counts.keys(), "mail was lost"
    assert not copy_counts.keys() - load.attempted, "mail was damaged"
    assert max(copy_counts.values()) == 1, "mail was duplicated"


def _check_training_examples(load, mail_filter, state_directory):
    for user, raw in load.attempted:
        expected = (load.moved[raw][1], "person") if raw in load.moved else None
        actual = find_training_example(mail_filter, raw, user)
        assert actual == expected, f"{raw[:120]!r} was trained as {actual}, not {expected}"
    assert_model_matches_log(mail_filter)
    with Filter.open(state_directory) as reopened_filter:
        assert_model_matches_log(reopened_filter)
