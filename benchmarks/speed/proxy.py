"""Benchmarks of the SMTP proxy, which relays to smtp-sink."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.processes import get_cpu_seconds, get_memory_mb, list_process_tree, reset_peak_memory
from benchmarks.speed import mail
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.load import (
    ClientFactory,
    encode_http_request,
    encode_smtp_data,
    generate_load,
    measure_latency_during,
    open_http_client,
    open_reconnecting_smtp_client,
    open_smtp_client,
)
from benchmarks.speed.sink import run_threaded_sink
from benchmarks.speed.table import (
    Row,
    compare_cost,
    compare_speed,
    compute_medians,
    format_value,
    measure_alternately,
)

CONNECTION_COUNT = 20
ONE_WORKER_CONFIG = "[proxy]\nworkers = 1"
_LARGE_MESSAGE_MB = 25


class _Server(NamedTuple):
    client: ClientFactory
    requests: Sequence[bytes]
    list_pids: Callable[[], list[int]]

    def measure(self, connection_count: int) -> list[float]:
        """Return the CPU microseconds per message, and the messages per second."""
        cpu_before = get_cpu_seconds(self.list_pids())
        rate = generate_load(self.client, self.requests, connection_count).rate
        return [1e6 * (get_cpu_seconds(self.list_pids()) - cpu_before) / len(self.requests), rate]


def measure_throughput(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the CPU time and throughput of the proxy, Rspamd and spampd."""
    messages = context.sample_messages(context.scale_count(1000))
    encoded = [encode_smtp_data(raw) for raw in messages]
    with (
        context.run_proxy() as (daemon, address),
        context.spamassassin.run_spampd(context.sink) as (spampd_address, pid),
    ):
        nbfilter = _Server(
            partial(open_smtp_client, address), encoded, partial(list_process_tree, daemon.process.pid)
        )
        requests = [encode_http_request(raw) for raw in messages]
        rspamd = _Server(
            partial(open_http_client, context.rspamd.address), requests, context.rspamd.list_process_ids
        )
        spampd = _Server(
            partial(open_smtp_client, spampd_address),
            encoded[:CONNECTION_COUNT],
            partial(list_process_tree, pid),
        )
        servers = nbfilter, rspamd, spampd
        for server in servers:
            server.measure(CONNECTION_COUNT)  # Warm up lazy imports in every worker.
        for connection_count, title in (
            (1, "1 connection"),
            (CONNECTION_COUNT, f"{CONNECTION_COUNT} connections"),
        ):
            rounds = [
                [value for server in servers for value in server.measure(connection_count)]
                for _ in range(context.runs)
            ]
            cpu, rate, *peer_values = compute_medians(rounds)
            for peer, (peer_cpu, peer_rate) in ("Rspamd", peer_values[:2]), ("spampd", peer_values[2:]):
                yield compare_speed(f"Proxy, {title}: CPU per message", cpu, peer, peer_cpu, "µs")
                yield compare_speed(f"Proxy, {title}: messages", rate, peer, peer_rate, "/s")
        reconnecting = nbfilter._replace(client=partial(open_reconnecting_smtp_client, address))
        cpu, peer_cpu = measure_alternately(
            context.runs,
            lambda: reconnecting.measure(CONNECTION_COUNT)[0],
            lambda: rspamd.measure(CONNECTION_COUNT)[0],
        )
        yield compare_speed("Proxy, a new connection for each message: CPU", cpu, "Rspamd", peer_cpu, "µs")
    (max_rate,) = measure_alternately(
        context.runs,
        lambda: generate_load(partial(open_smtp_client, context.sink), encoded, CONNECTION_COUNT).rate,
    )
    yield Row(
        "Maximum throughput of the load generator", "", "direct to the sink", format_value(max_rate, "/s")
    )


def measure_latency(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the latency that the proxy adds at half its maximum throughput."""
    encoded = [encode_smtp_data(raw) for raw in context.sample_messages(context.scale_count(2000))]
    with context.run_proxy() as (_, address):
        clients = partial(open_smtp_client, address), partial(open_smtp_client, context.sink)
        rate = max(generate_load(clients[0], encoded, CONNECTION_COUNT).rate for _ in range(3)) / 2
        rounds = [
            [generate_load(client, encoded, CONNECTION_COUNT, rate) for client in clients]
            for _ in range(context.runs)
        ]
    for percent in 50, 99:
        proxy_ms, direct_ms = compute_medians(
            [[timing.get_percentile(percent) for timing in timings] for timings in rounds]
        )
        description = f"Latency at half the maximum throughput ({format_value(rate, '/s')}): p{percent}"
        added = f"adds {format_value(proxy_ms - direct_ms, 'ms')}"
        yield Row(
            description,
            format_value(proxy_ms, "ms"),
            "direct to the sink",
            format_value(direct_ms, "ms"),
            added,
        )


def measure_large_message(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the time and memory for one large message, and its effect on concurrent small messages."""
    large, small = (
        encode_smtp_data(mail.generate_message(-1, 200, _LARGE_MESSAGE_MB * 10**6)),
        encode_smtp_data(mail.generate_message(-2)),
    )
    with context.run_proxy(ONE_WORKER_CONFIG) as (daemon, address):
        proxy, pids = partial(open_smtp_client, address), list_process_tree(daemon.process.pid)
        generate_load(proxy, [small] * 100, 1)
        for pid in pids:
            reset_peak_memory(pid)
        initial_mb = sum(get_memory_mb(pid, "VmHWM") for pid in pids)

        def measure_milliseconds(client: ClientFactory) -> float:
            return generate_load(client, [large], 1).latencies[0]

        measurements = (
            partial(measure_milliseconds, proxy),
            partial(measure_milliseconds, partial(open_smtp_client, context.sink)),
        )
        proxy_ms, direct_ms = measure_alternately(context.runs + 2, *measurements)
        description = f"A {_LARGE_MESSAGE_MB} MB message"
        yield compare_cost(f"{description}: time", proxy_ms, "direct to the sink", direct_ms, "ms")
        growth_mb = sum(get_memory_mb(pid, "VmHWM") for pid in pids) - initial_mb
        yield compare_cost(f"{description}: memory", growth_mb, "its size", len(large) / 1e6, "MB")
    # With one worker, the small messages cannot bypass the large one.
    with run_threaded_sink() as sink, context.run_proxy(ONE_WORKER_CONFIG, sink) as (_, address):
        proxy = partial(open_smtp_client, address)
        send_large = partial(measure_milliseconds, proxy)
        (max_latency,) = measure_alternately(
            context.runs, lambda: measure_latency_during(proxy, small, send_large).latencies[-1]
        )
    yield Row(
        f"{description}: maximum latency of small messages on the same worker",
        format_value(max_latency, "ms"),
    )
