"""Measures the daemon's startup time, idle CPU and training delay with many maildirs."""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.processes import get_cpu_seconds, list_process_tree
from nbfilter import Filter
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import (
    create_maildir,
    find_training_example,
    is_watcher_idle,
    list_messages,
    move_message,
)

_MOVE_COUNT = 50


def create_maildirs(mail_directory: Path, user_count: int, messages_per_user: int) -> list[Path]:
    """Create a maildir for each user: one message in Junk, one read, and the rest unread (not trained on)."""
    maildirs = [
        create_maildir(mail_directory / f"user{user}", ".Junk", ".Trash", ".Sent")
        for user in range(user_count)
    ]
    for user, maildir in enumerate(maildirs):
        junk, read, *unread = range(user * messages_per_user, (user + 1) * messages_per_user)
        (maildir / f".Junk/cur/{junk}.bench:2,S").write_bytes(generate_spam(junk))
        (maildir / f"cur/{read}.bench:2,S").write_bytes(generate_ham(read))
        for index in unread:
            (maildir / f"cur/{index}.bench:2,").write_bytes(generate_ham(index))
    return maildirs


def measure_training_delay(mail_filter: Filter, maildir: Path) -> float:
    """Move a message of `maildir` to Junk, and return the seconds until it is a training example."""
    path = list_messages(maildir)[0]
    raw = path.read_bytes()
    os.utime(path, (0, path.stat().st_mtime))
    start = time.monotonic()
    moved = move_message(path, maildir, ".Junk")
    wait_until(
        lambda: find_training_example(mail_filter, raw, maildir.name) == ("spam", "person"),
        "the training example",
    )
    seconds = time.monotonic() - start
    if not moved.stat().st_atime:
        raise SystemExit("This file system keeps no access times, so rereading cannot be counted.")
    return seconds


def measure_daemon(root: Path, user_count: int, messages_per_user: int, idle_seconds: float) -> None:
    """Create the maildirs under `root`, run the daemon on them twice, and print the measurements."""
    maildirs, pattern = create_maildirs(root / "mail", user_count, messages_per_user), root / "mail/{user}"
    start = time.monotonic()
    with DaemonProcess(root, "--maildir", pattern) as daemon:
        print(f"first start: ready in {time.monotonic() - start:.1f} s")
        while not is_watcher_idle(daemon.state, pattern):
            time.sleep(5)  # Each poll lists every file.
        print(f"first start: history read within {time.monotonic() - start:.0f} s")

    files = list(root.glob("mail/**/cur/*"))
    for path in files:
        os.utime(path, ns=(0, path.stat().st_mtime_ns))
    start = time.monotonic()
    with DaemonProcess(root, "--maildir", pattern) as daemon, Filter.open(daemon.state) as mail_filter:
        print(f"restart: ready in {time.monotonic() - start:.1f} s")
        cpu_before = get_cpu_seconds(list_process_tree(daemon.process.pid))
        time.sleep(idle_seconds)
        cpu_fraction = (get_cpu_seconds(list_process_tree(daemon.process.pid)) - cpu_before) / idle_seconds
        print(f"idle for {idle_seconds:g} s: {cpu_fraction:.2%} of a core, all processes together")
        print(f"files reread: {sum(path.stat().st_atime > 0 for path in files)} of {len(files):,}")
        sample = random.Random(1).sample(maildirs, min(_MOVE_COUNT, user_count))
        delays = [measure_training_delay(mail_filter, maildir) for maildir in sample]
        print(f"{len(delays)} moves: median {statistics.median(delays):.3f} s, slowest {max(delays):.3f} s")


def main() -> None:
    """Run the benchmark in a temporary directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--messages", type=int, default=200, help="messages per user")
    parser.add_argument("--idle", type=float, default=310, help="seconds; the default includes one rescan")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        measure_daemon(Path(root), options.users, options.messages, options.idle)


if __name__ == "__main__":
    main()
