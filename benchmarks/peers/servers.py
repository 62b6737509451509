"""Postfix's smtp-sink and stock SpamAssassin, on loopback and with no network tests."""

import grp
import os
import pwd
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.peer import PeerError, stop_process
from nbfilter.testing.waiting import wait_until

_HOST = "127.0.0.1"


@contextmanager
def _run_server(*command: str) -> Iterator[tuple[tuple[str, int], int]]:
    """Run `command`, with a free address in place of "{address}". Yield the address and process id."""
    with socket.create_server((_HOST, 0)) as placeholder:
        address = placeholder.getsockname()
    arguments = [argument.replace("{address}", f"{_HOST}:{address[1]}") for argument in command]

    def is_listening() -> bool:
        if server.poll() is not None:
            raise PeerError(f"{command[0]} stopped: run `{' '.join(arguments)}` to see why")
        with socket.socket() as probe:
            return not probe.connect_ex(address)

    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_listening, f"{command[0]} to start")
            yield address, server.pid
        finally:
            stop_process(server)


@contextmanager
def run_smtp_sink() -> Iterator[tuple[str, int]]:
    """Run an SMTP server that discards all mail, and yield its address."""
    unprivileged = () if os.geteuid() else ("-u", "nobody")
    with _run_server("smtp-sink", *unprivileged, "-h", "sink.example", "{address}", "1024") as (address, _):
        yield address


@contextmanager
def _provide_syslog() -> Iterator[str]:
    """Yield spampd's syslog socket type. Without /dev/log, a local socket buffers its few lines."""
    if Path("/dev/log").exists():
        yield "unix"
        return
    with socket.create_server((_HOST, 514), backlog=1024):
        yield "inet"


class StockSpamAssassin:
    """SpamAssassin with all its local rules, trained on the given mail, with its state in `directory`."""

    def __init__(self, directory: Path, spam_directory: Path, ham_directory: Path) -> None:
        directory.mkdir()
        self._directory, self._settings_path = directory, directory / "user_prefs"
        lines = [f"bayes_path {directory}/bayes", "bayes_auto_learn 0", "dns_available no"]
        self._settings_path.write_text("\n".join(lines) + "\n")
        env_prefix = ["env", f"HOME={directory}"]
        options = ["--local", f"--prefspath={os.devnull}", *(f"--cf={line}" for line in lines)]
        self.command = [*env_prefix, "spamassassin", "--nocreate-prefs", *options]
        train_command = [
            *env_prefix,
            "sa-learn",
            *options,
            "--spam",
            str(spam_directory),
            "--ham",
            str(ham_directory),
        ]
        subprocess.run(train_command, check=True, capture_output=True)

    @contextmanager
    def run_spampd(self, relay: tuple[str, int]) -> Iterator[tuple[tuple[str, int], int]]:
        """Run spampd with `relay` as its next hop. Yield its address and process id."""
        # --homedir is omitted because it fails the taint check of spampd under SpamAssassin 4.
        with (
            _provide_syslog() as log_socket,
            _run_server(
                "spampd",
                f"--logsock={log_socket}",
                "--nodetach",
                "--local-only",
                "--tagall",
                "--host={address}",
                f"--relayhost={relay[0]}:{relay[1]}",
                f"--user={pwd.getpwuid(os.geteuid()).pw_name}",
                f"--group={grp.getgrgid(os.getegid()).gr_name}",
                f"--pid={self._directory}/spampd.pid",
                f"--saconfig={self._settings_path}",
            ) as server,
        ):
            yield server
