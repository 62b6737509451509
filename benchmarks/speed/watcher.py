"""Benchmark of the maildir watcher."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from email.utils import formatdate
from pathlib import Path

from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.table import Row, compare_speed, measure_alternately
from nbfilter.errors import NBFilterError
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import create_maildir


def measure_delivery_burst(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the watcher's throughput, compared with a loop that only writes files durably."""
    mixed = context.sample_messages(context.scale_count(10_000))
    # Without a recent trace header, the watcher would treat old mail as history and not tag it.
    trace = b"Received: by test.example id %%d; %b\n" % formatdate().encode()
    messages = [trace % index + raw for index, raw in enumerate(mixed)]
    sample = messages[: len(messages) // 2]
    rate, baseline_rate = measure_alternately(
        context.runs,
        lambda: _measure_watcher_rate(context, messages),
        lambda: _measure_baseline_rate(context, sample),
    )
    yield compare_speed(
        f"The watcher, {len(messages):,} deliveries", rate, "write, fsync, rename", baseline_rate, "/s"
    )


def _measure_watcher_rate(context: BenchmarkContext, messages: Sequence[bytes]) -> float:
    """Return messages per second, from the first rename into new/ until all are tagged and filed."""
    maildir = create_maildir(context.allocate_path(), ".Junk")
    names = [f"{index}.bench" for index in range(len(messages))]
    for name, raw in zip(names, messages, strict=True):
        (maildir / "tmp" / name).write_bytes(raw)
    with context.run_daemon("--listen", "off", "--maildir", maildir):
        os.sync()
        start = time.perf_counter()
        for name in names:
            (maildir / "tmp" / name).rename(maildir / "new" / name)
        for name in names:
            wait_until(lambda name=name: not (maildir / "new" / name).exists(), "the watcher", 90)
        wait_until(lambda: not any(maildir.glob("nbfilter-*")), "the last batch")
        seconds = time.perf_counter() - start
    if sum(map(_is_tagged, maildir.glob("**/new/*"))) != len(messages):
        raise NBFilterError("the watcher did not tag each message once")
    shutil.rmtree(maildir)
    return len(messages) / seconds


def _is_tagged(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline().startswith(b"X-NBFilter-Verdict:")


def _measure_baseline_rate(context: BenchmarkContext, messages: Sequence[bytes]) -> float:
    maildir = create_maildir(context.allocate_path())
    os.sync()
    start = time.perf_counter()
    for index, raw in enumerate(messages):
        descriptor = os.open(temporary_path := f"{maildir}/tmp/{index}", os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(descriptor, raw)
        os.fsync(descriptor)
        os.close(descriptor)
        os.rename(temporary_path, f"{maildir}/new/{index}")  # noqa: PTH104 (pathlib would slow the loop)
    seconds = time.perf_counter() - start
    shutil.rmtree(maildir)
    return len(messages) / seconds
