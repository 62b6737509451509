"""Prints the time and memory of one proxy worker up to its default limits, with a capped address space."""

import resource
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.processes import get_memory_mb, list_process_tree
from nbfilter.config import ProxySettings
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham
from tests.support.smtp import SmtpClient

MIB = 1024 * 1024
ADDRESS_SPACE_BYTES = 2048 * MIB
LIMITS = ProxySettings()
TEXT = (
    b"Subject: report\r\n\r\n",
    b"The quarterly figures are attached, with the minutes of the last meeting.\r\n",
)
# The prefix of each message, and the filler that is repeated after it.
MESSAGE_PATTERNS = {
    "text": TEXT,
    "one line": (TEXT[0], b"x"),
    "headers only": (b"", b"X-Note: one of very many lines in a header that never ends\r\n"),
    "one folded header": (b"Received: x", b"\r\n "),
    "bare line ends and NULs": (TEXT[0], b"a line with a false ending\n\0.\r"),
}


def generate_data(prefix: bytes, filler: bytes, size: int) -> bytes:
    """Return SMTP data of 95% of `size` bytes. The rest allows for bare line endings becoming CRLF."""
    return prefix + filler * int(size * 0.95 / len(filler)) + b"\r\n.\r\n"


def get_peak_mib(daemon: DaemonProcess) -> int:
    """Return the largest peak resident memory among the workers of `daemon`."""
    return int(
        max(get_memory_mb(pid, "VmHWM") for pid in list_process_tree(daemon.process.pid)[1:]) * 1e6 / MIB
    )


@contextmanager
def measure_case(case: str) -> Iterator[tuple[DaemonProcess, Counter[int]]]:
    """Yield a new daemon that delivers to a maildir, and a counter for reply codes. Then print a row."""

    def limit_address_space() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))

    with tempfile.TemporaryDirectory() as directory:
        options = ("--maildir", Path(directory, "Maildir"))
        with DaemonProcess(
            Path(directory), *options, config="[proxy]\nworkers = 1", preexec_fn=limit_address_space
        ) as daemon:
            reply_counts: Counter[int] = Counter()
            start = time.perf_counter()
            yield daemon, reply_counts
            seconds = time.perf_counter() - start
            counts = ", ".join(f"{count} × {code}" for code, count in sorted(reply_counts.items()))
            print(f"| {case} | {seconds:.2f} | {get_peak_mib(daemon)} | {counts} |", flush=True)


def send_data(daemon: DaemonProcess, encoded: bytes) -> int:
    """Send the SMTP data `encoded` to `daemon`, and return the reply code."""
    with SmtpClient(daemon.address) as client:
        client.socket.settimeout(300)
        client.begin_transaction()
        client.write(encoded)
        return client.read_reply().code


def main() -> None:
    """Print the table."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="send no message over 1 MiB")
    is_quick = parser.parse_args().quick
    print("| Case | Seconds | Peak MiB | Replies |\n|---|---|---|---|")
    for pattern_name, parts in MESSAGE_PATTERNS.items():
        for size_mib in (1,) if is_quick else (1, 10, LIMITS.max_message_mb):
            encoded = generate_data(*parts, size_mib * MIB)
            with measure_case(f"{size_mib} MiB, {pattern_name}") as (daemon, reply_counts):
                reply_counts[send_data(daemon, encoded)] += 1
    for client_count, size_mib in ((4, 1),) if is_quick else ((1, 2 * LIMITS.max_message_mb), (40, 100)):
        encoded = generate_data(*TEXT, size_mib * MIB)
        with (
            measure_case(f"{client_count} × {size_mib} MiB") as (daemon, reply_counts),
            ThreadPoolExecutor(client_count) as pool,
        ):
            reply_counts.update(pool.map(send_data, [daemon] * client_count, [encoded] * client_count))
    for count in (LIMITS.max_recipients // 10, LIMITS.max_recipients):
        with (
            measure_case(f"{count} recipients") as (daemon, reply_counts),
            SmtpClient(daemon.address, "LHLO") as client,
        ):
            reply_counts.update(
                client.send_message(
                    generate_ham(1), recipients=[f"{index}@example.test" for index in range(count)]
                )
            )
    for count in (LIMITS.max_connections // 10, LIMITS.max_connections + 1):
        with measure_case(f"{count} connections") as (daemon, reply_counts), ExitStack() as stack:
            for client in [stack.enter_context(SmtpClient(daemon.address)) for _ in range(count)]:
                reply_counts.update(
                    client.send_message(generate_ham(1)) if client.hello_reply else [client.banner.code]
                )


if __name__ == "__main__":
    main()
