"""Measures the IMAP front end against Dovecot with mdbox: a large mailbox, or crashes. It needs root."""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import batched
from pathlib import Path

from benchmarks.processes import get_cpu_seconds, list_process_tree
from nbfilter import Filter
from nbfilter.imap.state_files import read_account_statuses
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot_mdbox import CuttingProxy, MdboxDovecot, list_contents
from tests.servers.imap_crashes import run_crash_rounds
from tests.support.imap import add_trace, create_account, get_label
from tests.support.samples import train_on_samples

_DISTINCT_MESSAGES = 1000


def fill_inbox(dovecot: MdboxDovecot, message_count: int) -> None:
    """Fill the Inbox by copying, with 200 read messages and the rest unread (not trained on)."""
    client = dovecot.login("ann")
    for seeds in batched(range(min(message_count, _DISTINCT_MESSAGES)), 100, strict=False):
        client.multiappend("INBOX", [add_trace(generate_ham(seed)) for seed in seeds])
    while (count := client.select_folder("INBOX")[b"EXISTS"]) < message_count:
        client.copy(f"1:{min(count, message_count - count)}", "INBOX")
    client.add_flags("1:200", ["\\Seen"], silent=True)
    client.logout()


def measure_mailbox(dovecot: MdboxDovecot, directory: Path, message_count: int, idle_seconds: float) -> None:
    """Print the elapsed time and the daemon's CPU time for each phase."""
    fill_inbox(dovecot, message_count)
    with Filter.open(directory / "state") as mail_filter:
        train_on_samples(mail_filter)
    start_time, start_cpu_seconds = time.monotonic(), 0.0

    def report_phase(name: str, condition: Callable[[], object] = lambda: True) -> None:
        nonlocal start_time, start_cpu_seconds
        wait_until(condition, name, 600)
        now, cpu_seconds = time.monotonic(), get_cpu_seconds(list_process_tree(daemon.process.pid))
        print(f"{name}: {now - start_time:.2f} s, {cpu_seconds - start_cpu_seconds:.2f} s of CPU", flush=True)
        start_time, start_cpu_seconds = now, cpu_seconds

    def is_idle() -> bool:
        time.sleep(0.05)
        return [status.state for status in read_account_statuses(daemon.state)] == ["watching"]

    with CuttingProxy(dovecot.port) as proxy:
        account = create_account(directory, f"imap://ann@127.0.0.1:{proxy.port}")
        options = "--listen", "off", "--imap", account.url, "--imap-password-file", account.password_file
        with DaemonProcess(directory, *options) as daemon:
            report_phase(f"First start with {message_count:,} messages", is_idle)
        client = dovecot.login("ann")
        client.append("INBOX", add_trace(generate_ham(5000)))
        proxy.commands.clear()
        start_time, start_cpu_seconds = time.monotonic(), 0.0
        with DaemonProcess(directory, *options) as daemon, Filter.open(daemon.state) as mail_filter:
            report_phase("Restart after one delivery", is_idle)
            print(
                "Fetched:",
                *(line.split(None, 3)[3].decode().strip() for line in proxy.commands if b"FETCH" in line),
            )
            time.sleep(5)
            report_phase("Settling")
            time.sleep(idle_seconds)
            report_phase("Idle")
            for index in range(3):
                client.append("INBOX", spam := add_trace(generate_spam(index)))
                report_phase("Filing new spam", lambda raw=spam: raw in list_contents(client, dovecot.junk))
                time.sleep(3)
                report_phase("Settling")
            client.select_folder(dovecot.junk)
            client.move([3], "INBOX")
            report_phase("Training on a move", lambda: get_label(mail_filter, spam))


def main() -> None:
    """Run the benchmark that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--idle-seconds", type=float, default=60)
    parser.add_argument("--kills", type=int, default=0, help="run this many crash rounds instead")
    parser.add_argument("--disable", nargs="*", default=[], metavar="CAPABILITY")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nbf-", dir="/tmp") as name:
        (root := Path(name)).chmod(0o755)
        with MdboxDovecot(root, options.disable) as dovecot:
            if options.kills:
                count = run_crash_rounds(dovecot, root / "daemon", options.kills)
                print(
                    f"{options.kills} kills and cuts, {count} messages: none lost, duplicated or trained on"
                )
            else:
                measure_mailbox(dovecot, root / "daemon", options.messages, options.idle_seconds)


if __name__ == "__main__":
    main()
