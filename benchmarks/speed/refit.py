"""Benchmarks of the refit."""

import re
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice

from benchmarks.speed import mail
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.load import encode_smtp_data, measure_latency_during, open_smtp_client
from benchmarks.speed.table import Row, compare_cost, format_value, measure_alternately
from nbfilter import Filter
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.waiting import wait_until
from tests.support.state import refit_model

_DAEMON_EXAMPLE_COUNT = 10_000
_SCALING_EXAMPLE_COUNTS = (20_000, 200_000)
_TIMEOUT_SECONDS = 600


def measure_daemon_refit(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the duration of a refit of corpus mail in the daemon, and the proxy's latency meanwhile."""
    directory, count = context.allocate_path(), context.scale_count(_DAEMON_EXAMPLE_COUNT)
    with Filter.open(directory / "state") as mail_filter:
        mail_filter.defer_refits()
        mail_filter.learn_many(  # The added header gives each copy its own content hash.
            example._replace(raw=b"X-Copy: %d\n%b" % (index, example.raw))
            for index, example in enumerate(islice(cycle(context.training_examples), count))
        )
    with DaemonProcess(directory, "--relay", "smtp://{}:{}".format(*context.sink)) as daemon:

        def find_refit() -> re.Match[str] | None:
            return re.search(r"refitted=(\d+) seconds=([\d.]+)", daemon.log)

        def wait_for_refit() -> None:
            # Each poll reads the whole log, which must not compete with the load generator.
            wait_until(lambda: time.sleep(0.5) or find_refit(), "the refit", _TIMEOUT_SECONDS)

        measure_latency = partial(
            measure_latency_during,
            partial(open_smtp_client, (daemon.address.host, daemon.address.port)),
            encode_smtp_data(mail.generate_message(-1)),
        )
        refit_result, idle_result = measure_latency(wait_for_refit), measure_latency(partial(time.sleep, 2))
        match = find_refit()
    yield Row(f"A refit of {int(match[1]):,} examples in the daemon", format_value(float(match[2]), "s"))
    yield compare_cost(
        "Proxy latency during that refit: p99",
        refit_result.get_percentile(99),
        "afterwards",
        idle_result.get_percentile(99),
        "ms",
    )


def measure_refit_scaling(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the CPU time per example of a refit of many generated examples, compared with fewer."""
    small_count, large_count = map(context.scale_count, _SCALING_EXAMPLE_COUNTS)
    small, large = (_measure_refit_microseconds(context, count) for count in (small_count, large_count))
    description = f"Refit of {large_count:,} examples: CPU per example"
    yield compare_cost(description, large, f"of {small_count:,}", small, "µs")


def _measure_refit_microseconds(context: BenchmarkContext, example_count: int) -> float:
    with Filter.open(context.allocate_path()) as mail_filter:
        mail_filter.learn_many(mail.generate_examples(range(example_count)))

        def measure_refit() -> float:
            start = time.process_time()
            refit_model(mail_filter)
            return 1e6 * (time.process_time() - start) / example_count

        return measure_alternately(context.runs, measure_refit)[0]
