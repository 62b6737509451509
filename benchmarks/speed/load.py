"""The load generator. Requests are encoded in advance, so that it only sends and receives."""

import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from nbfilter.errors import NBFilterError

type Address = tuple[str, int]
type SendFunction = Callable[[bytes], None]
type ClientFactory = Callable[[], AbstractContextManager[SendFunction]]

_ENVELOPE = b"MAIL FROM:<me@test.example>\r\nRCPT TO:<you@test.example>\r\nDATA\r\n"


def encode_smtp_data(raw: bytes) -> bytes:
    """Return `raw` with CRLF line endings, dot-stuffing and the DATA terminator."""
    lines = re.sub(rb"\r?\n", b"\r\n", raw.removesuffix(b"\n") + b"\n")
    return (b"\n" + lines).replace(b"\n.", b"\n..")[1:] + b".\r\n"


def encode_http_request(raw: bytes) -> bytes:
    """Return an HTTP request that asks Rspamd to score `raw`."""
    return b"POST /checkv2 HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(raw), raw)


@contextmanager
def open_smtp_client(address: Address) -> Iterator[SendFunction]:
    """Yield a send function that reuses one connection and pipelines the envelope, as Postfix does."""
    with _connect(address) as connection, connection.makefile("rb") as replies:

        def send_command(encoded: bytes, *codes: bytes) -> None:
            connection.sendall(encoded)
            for code in codes:
                while (line := replies.readline())[3:4] == b"-":
                    pass
                if not line.startswith(code):
                    raise NBFilterError(f"port {address[1]} answered {line!r}")

        def send(message: bytes) -> None:
            send_command(_ENVELOPE, b"250", b"250", b"354")
            send_command(message, b"250")

        send_command(b"", b"220")
        send_command(b"EHLO test.example\r\n", b"250")
        yield send
        connection.sendall(b"QUIT\r\n")


@contextmanager
def open_reconnecting_smtp_client(address: Address) -> Iterator[SendFunction]:
    """Yield a send function that connects for each message, as Postfix's before-queue filter does."""

    def send(message: bytes) -> None:
        with open_smtp_client(address) as send_message:
            send_message(message)

    yield send


@contextmanager
def open_http_client(address: Address) -> Iterator[SendFunction]:
    """Yield a send function that connects for each request, as rspamc does."""

    def send(request: bytes) -> None:
        with _connect(address) as connection, connection.makefile("rb") as reply:
            connection.sendall(request)
            if b"BAYES_PROB" not in (response := reply.read()):
                raise NBFilterError(f"Rspamd did not score: {response[:300]!r}")

    yield send


def _connect(address: Address) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.connect(address)
    return connection


class LoadResult(NamedTuple):
    """The throughput and latencies of one run of the load generator."""

    rate: float  # messages a second
    latencies: list[float]  # in ms, sorted

    def get_percentile(self, percent: float) -> float:
        """Return the latency in milliseconds at the percentile `percent`."""
        return self.latencies[int(percent / 100 * (len(self.latencies) - 1))]


def generate_load(
    client: ClientFactory, requests: Sequence[bytes], connection_count: int, rate: float | None = None
) -> LoadResult:
    """Send `requests` over `connection_count` connections, at `rate` per second or as fast as possible.

    With a `rate`, latency is measured from when a request was due, not from when it was sent.
    """
    pending = enumerate(requests)
    latencies: list[float] = []
    start = time.perf_counter()

    def run_worker() -> None:
        with client() as send:
            for index, request in pending:
                due_time = start + index / rate if rate else time.perf_counter()
                if (delay_seconds := due_time - time.perf_counter()) > 0:
                    time.sleep(delay_seconds)
                send(request)
                latencies.append(1000 * (time.perf_counter() - due_time))

    if rate:
        start += 0.1  # Allow the connections to open.
    with ThreadPoolExecutor(connection_count) as threads:
        for worker in [threads.submit(run_worker) for _ in range(connection_count)]:
            worker.result()
    return LoadResult(len(requests) / (time.perf_counter() - start), sorted(latencies))


def measure_latency_during(
    client: ClientFactory, request: bytes, background_task: Callable[[], object]
) -> LoadResult:
    """Send `request` repeatedly, with 2 ms pauses, until `background_task` returns."""
    latencies = []
    with client() as send, ThreadPoolExecutor(1) as thread:
        send(request)
        future, start = thread.submit(background_task), time.perf_counter()
        while not (latencies and future.done()):
            sent = time.perf_counter()
            send(request)
            latencies.append(1000 * (time.perf_counter() - sent))
            time.sleep(0.002)
        future.result()
    return LoadResult(len(latencies) / (time.perf_counter() - start), sorted(latencies))
