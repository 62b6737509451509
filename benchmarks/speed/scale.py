"""Benchmarks that compare nbfilter with itself: idle, after many messages, and after or during training."""

import subprocess
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.processes import get_cpu_seconds, get_memory_mb, list_process_tree, run_command
from benchmarks.speed import mail
from benchmarks.speed.commands import measure_classify_microseconds
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.load import encode_smtp_data, generate_load, measure_latency_during, open_smtp_client
from benchmarks.speed.proxy import CONNECTION_COUNT, ONE_WORKER_CONFIG
from benchmarks.speed.table import Row, compare_cost, format_value, measure_alternately
from nbfilter import Filter
from nbfilter.errors import NBFilterError
from tests.support.maildir import create_maildir

_CHINESE_MESSAGE = (
    "Subject: 会议\nContent-Type: text/plain; charset=utf-8\n\n明天下午三点在会议室讨论项目进度\n".encode()
)
_BASELINE_EXAMPLE_COUNT = 2000
_WARM_UP_SECONDS = 6
_IDLE_SECONDS = 5


def measure_memory(context: BenchmarkContext) -> Iterator[Row]:
    """Yield a proxy worker's peak memory, and its growth over many messages."""
    count = context.scale_count(context.options.messages)
    encoded = [
        encode_smtp_data(raw) for raw in (_CHINESE_MESSAGE, *context.sample_messages(min(count // 5, 10_000)))
    ]
    with context.run_proxy(ONE_WORKER_CONFIG) as (daemon, address):

        def measure_memory_after(message_count: int, field: str) -> float:
            generate_load(
                partial(open_smtp_client, address),
                mail.cycle_messages(encoded, message_count),
                CONNECTION_COUNT,
            )
            return max(get_memory_mb(pid, field) for pid in list_process_tree(daemon.process.pid))

        initial_mb, final_mb = (
            measure_memory_after(len(encoded), "VmRSS"),
            measure_memory_after(count - len(encoded), "VmRSS"),
        )
        yield Row(
            "A worker's peak memory, with jieba loaded", format_value(measure_memory_after(0, "VmHWM"), "MB")
        )
        yield compare_cost(
            f"A worker's memory after {count:,} messages",
            final_mb,
            f"after {len(encoded):,}",
            initial_mb,
            "MB",
        )


def measure_idle_cpu(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the CPU usage of an idle daemon with one maildir."""
    with context.run_daemon("--maildir", create_maildir(context.allocate_path())) as daemon:
        time.sleep(_WARM_UP_SECONDS)
        cpu_before = get_cpu_seconds(pids := list_process_tree(daemon.process.pid))
        time.sleep(_IDLE_SECONDS)
        cpu_fraction = (get_cpu_seconds(pids) - cpu_before) / _IDLE_SECONDS
    yield Row("The idle daemon, all processes", format_value(100 * cpu_fraction, "% of a core"))


def measure_model_growth(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the CPU time to classify after many training examples, compared with after few."""
    counts = context.scale_count(_BASELINE_EXAMPLE_COUNT), context.scale_count(context.options.examples)
    states = context.allocate_path(), context.allocate_path()
    for count, state in zip(counts, states, strict=True):
        with Filter.open(state) as mail_filter:
            mail_filter.learn_many(mail.generate_examples(range(count)))
    messages = [mail.generate_message(-index) for index in range(1, 2001)]
    with Filter.open(states[0]) as small_filter, Filter.open(states[1]) as large_filter:
        measurements = (
            partial(measure_classify_microseconds, mail_filter, messages)
            for mail_filter in (small_filter, large_filter)
        )
        small_microseconds, large_microseconds = measure_alternately(context.runs + 2, *measurements)
    yield compare_cost(
        f"Scoring after {counts[1]:,} examples",
        large_microseconds,
        f"after {counts[0]:,}",
        small_microseconds,
        "µs",
    )


def measure_training_latency(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the proxy's latency while another process trains and replaces the snapshot, or jieba loads."""
    small = encode_smtp_data(mail.generate_message(-1))
    directories = context.allocate_path(), context.allocate_path()
    burst = [raw for raw in context.sample_messages(context.scale_count(3000)) if raw.isascii()]
    for index, directory in enumerate(directories):
        mail.write_messages(directory, burst[index::2])
    with context.run_proxy(ONE_WORKER_CONFIG) as (daemon, address):
        client = partial(open_smtp_client, address)
        train = context.build_command(
            "train", daemon.state, "--spam", directories[0], "--ham", directories[1]
        )
        idle_result = measure_latency_during(client, small, partial(time.sleep, 2))
        training_result = measure_latency_during(client, small, lambda: (run_command(train), time.sleep(1)))
        jieba_result = measure_latency_during(
            client, small, partial(generate_load, client, [encode_smtp_data(_CHINESE_MESSAGE)], 1)
        )
    for name, percent in ("p99", 99), ("maximum", 100):
        description = f"Proxy latency while training on {len(burst):,} messages: {name}"
        yield compare_cost(
            description,
            training_result.get_percentile(percent),
            "without training",
            idle_result.get_percentile(percent),
            "ms",
        )
    yield Row(
        "Maximum proxy latency while a worker loads jieba", format_value(jieba_result.latencies[-1], "ms")
    )


def measure_mbox_memory(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the peak memory of `nbfilter train` on a large mbox, compared with one a fifth of its size."""
    size = context.scale_count(context.options.mbox_mb)
    small, large = _measure_training_peak_mb(context, size // 5), _measure_training_peak_mb(context, size)
    description = f"`nbfilter train`, peak memory on an mbox of {size:,} MB"
    yield compare_cost(description, large, f"on {size // 5:,} MB", small, "MB")


def _measure_training_peak_mb(context: BenchmarkContext, size_mb: int) -> float:
    messages = [mail.generate_message(index, 30, 100_000) for index in range(50)]
    with (path := context.allocate_path()).open("wb") as file:
        while (offset := file.tell()) < size_mb * 10**6:
            file.write(b"From me@test.example Mon Jan  1 00:00:00 2024\nX-Offset: %d\n" % offset)
            file.write(messages[offset % len(messages)] + b"\n")
    peak_mb = 0.0
    command = context.build_command("train", context.allocate_path(), "--ham", path)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as train:
        while train.poll() is None:
            peak_mb = max(peak_mb, sum(get_memory_mb(pid, "VmHWM") for pid in list_process_tree(train.pid)))
            time.sleep(0.01)
    path.unlink()
    if train.returncode:
        raise NBFilterError(f"nbfilter train failed on an mbox of {size_mb} MB")
    return peak_mb
