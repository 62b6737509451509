"""One worker's limits hold across the proxy, spamd and the milter of the real daemon."""

import socket
import struct
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham
from nbfilter.testing.waiting import wait_until
from tests.milter.client import MilterClient
from tests.spamd.client import send_request
from tests.support.maildir import create_maildir
from tests.support.smtp import SmtpClient

MEBIBYTE = 1024 * 1024
LISTENER_NAMES = ("proxy", "spamd", "milter")
# For each listener: a first request, and the start of the reply that only an admitted client gets.
HANDSHAKES = {
    "proxy": (b"", b"220 "),
    "spamd": (b"PING SPAMC/1.2\r\n", b"SPAMD/1.5 0 PONG"),
    "milter": (struct.pack("!IcIII", 13, b"O", 2, 0x3F, 0), b"\0\0\0\x0dO"),
}


@pytest.fixture
def listeners(tmp_path):
    """A daemon with one worker and max_connections = 3. Each value has an `address` and a `connect()`."""
    maildir = create_maildir(tmp_path / "Maildir")
    options = ("--maildir", maildir, "--spamd", "127.0.0.1:0", "--milter", "127.0.0.1:0")
    config = "[proxy]\nworkers = 1\nmax_connections = 3"
    with DaemonProcess(tmp_path, *options, config=config) as daemon, ExitStack() as stack:

        def create_listener(address):
            def connect():
                return stack.enter_context(socket.create_connection((address.host, address.port), 20))

            return SimpleNamespace(address=address, connect=connect)

        addresses = daemon.addresses | {"proxy": daemon.address}
        yield {name: create_listener(address) for name, address in addresses.items()}


def is_admitted(listeners, name):
    request, expected_prefix = HANDSHAKES[name]
    with listeners[name].connect() as client:
        try:
            client.sendall(request)
            return client.recv(1024).startswith(expected_prefix)
        except ConnectionError:
            return False


def test_max_connections_is_shared_by_all_listeners(listeners):
    clients = [listeners[name].connect() for name in ("spamd", "proxy")]
    assert clients[1].recv(1024).startswith(b"220 ")
    clients.append(MilterClient(listeners["milter"]).socket)
    # Rejected clients must not release a slot, so the second round is rejected too.
    assert [name for name in LISTENER_NAMES * 2 if is_admitted(listeners, name)] == []

    # The slot that each protocol releases is available to another.
    for client in clients:
        client.close()

        def occupy_slot():
            replacement = listeners["proxy"].connect()
            return replacement.recv(1024).startswith(b"220 ")

        wait_until(occupy_slot, "a free connection slot")
        assert not is_admitted(listeners, "milter")


def is_accepted_by_proxy(listener, raw):
    with SmtpClient(listener.address) as client:
        [code] = client.send_message(raw)
        client.send_command("QUIT")
        assert client.is_closed()
    assert code in (250, 452)
    return code == 250


def is_accepted_by_spamd(listener, raw):
    reply = send_request(listener, "CHECK", raw)
    assert reply.startswith((b"SPAMD/1.1 0 EX_OK", b"SPAMD/1.0 75 EX_TEMPFAIL: memory"))
    return b"EX_OK" in reply


@pytest.mark.parametrize(
    ("name", "is_accepted"), [("proxy", is_accepted_by_proxy), ("spamd", is_accepted_by_spamd)]
)
def test_memory_budget_is_shared_by_all_listeners(listeners, name, is_accepted):
    large_message = generate_ham(1) + (b"x" * 1023 + b"\n") * 2048
    milter_client = MilterClient(listeners["milter"])
    milter_client.send_message(generate_ham(2))
    for _ in range(127):  # Of the 128 MiB budget. Each reply confirms that the chunk is buffered.
        milter_client.send_and_expect_continue(b"B", b"x" * MEBIBYTE)
    assert not is_accepted(listeners[name], large_message)
    assert is_accepted(listeners[name], generate_ham(3))

    milter_client.write(b"A")
    milter_client.send_and_expect_continue(
        b"H", b"client.example\0"
    )  # The reply confirms that the abort was processed.
    assert is_accepted(listeners[name], large_message)


def test_spamd_and_milter_do_not_import_smtp():
    script = "import sys, nbfilter.milter, nbfilter.spamd; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "nbfilter.milter.server" in module_names
    assert not {"nbfilter.smtp", "aiosmtpd"} & set(module_names)
