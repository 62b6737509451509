import threading
from ipaddress import ip_network

import pytest

from nbfilter.config import ProxySettings
from nbfilter.net import admission, memory_budget
from tests.smtp.fakes import ALICE, BOB, MESSAGE
from tests.support.smtp import HANG, TIMEOUT_SECONDS, encode_smtp_data

LAN = (ip_network("192.0.2.0/24"),)


def test_oversized_message_is_rejected_at_mail_or_per_recipient(start_proxy, connect):
    client = connect(start_proxy(max_message_mb=1), "LHLO")
    assert client.send_command("MAIL FROM:<> SIZE=1048577").code == 552
    assert client.send_message(MESSAGE + b"x" * 2**20, recipients=[ALICE, BOB]) == [552, 552]
    assert client.send_message(MESSAGE) == [250]


def test_max_recipients_is_enforced(start_proxy, connect):
    client = connect(start_proxy(max_recipients=2))
    client.send_command("MAIL FROM:<>")
    assert [client.send_command(f"RCPT TO:<{ALICE}>").code for _ in range(3)] == [250, 250, 452]


def test_max_connections_is_enforced(start_proxy, connect):
    proxy = start_proxy(max_connections=1)
    first_client = connect(proxy)
    assert connect(proxy).banner.code == 421
    assert first_client.send_command("QUIT").code == 221
    assert first_client.is_closed()
    assert connect(proxy).banner.code == 220


def test_out_of_sequence_commands_are_rejected(proxy, connect):
    client = connect(proxy, greeting=None)
    script = [
        ("MAIL FROM:<>", 503),
        ("EHLO", 501),
        ("EHLO a", 250),
        ("RCPT TO:<a@b>", 503),
        ("DATA", 503),
        ("AUTH PLAIN", 500),
        ("STARTTLS", 454),
        ("NOOP " + "x" * 5000, 500),
        ("MAIL FROM:<>", 250),
        ("MAIL FROM:<>", 503),
        ("XFORWARD NAME=a", 503),
        ("RSET", 250),
        ("RCPT TO:<a@b>", 503),
    ]
    assert [(line, client.send_command(line).code) for line, _ in script] == script


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        ("127.0.0.2", True),
        ("::1", True),
        ("::ffff:127.0.0.1", True),
        ("::ffff:192.0.2.7", True),
        ("192.0.2.7", True),
        ("198.51.100.7", False),
        ("2001:db8::1", False),
        ("unknown", False),
    ],
)
def test_only_loopback_and_listed_clients_are_allowed(host, allowed):
    assert admission.is_allowed(host, ProxySettings(allow=LAN)) == allowed


def test_disallowed_client_gets_421(proxy, connect, monkeypatch):
    monkeypatch.setattr(admission, "is_allowed", lambda host, settings: host != "127.0.0.1")
    client = connect(proxy)
    assert client.banner.code == 421
    assert client.is_closed()


def test_large_message_is_deferred_while_memory_budget_is_exhausted(
    start_sink, start_proxy, connect, monkeypatch
):
    monkeypatch.setattr(memory_budget, "MIN_BUDGET_BYTES", 0)
    large_message = MESSAGE + (b"x" * 998 + b"\r\n") * 1000
    sink, reply_event = start_sink(), threading.Event()
    sink.script_reply("END", lambda: reply_event.wait(TIMEOUT_SECONDS) and "250 queued", times=1)
    proxy = start_proxy(relay=sink.relay, max_message_mb=1)
    first_client, second_client = connect(proxy), connect(proxy)
    first_client.begin_transaction()
    first_client.write(encode_smtp_data(large_message))
    sink.wait_until(lambda: f"END <{ALICE}>" in sink.commands)
    assert second_client.send_message(large_message) == [452]
    assert second_client.send_message(MESSAGE) == [250]
    reply_event.set()
    assert first_client.read_reply().code == 250
    assert second_client.send_message(large_message) == [250]


def test_client_disconnect_releases_memory_reservation(start_sink, start_proxy, connect, monkeypatch):
    monkeypatch.setattr(memory_budget, "MIN_BUDGET_BYTES", 0)
    large_message = MESSAGE + (b"x" * 998 + b"\r\n") * 1000
    sink = start_sink()
    sink.script_reply("END", HANG, times=1)
    proxy = start_proxy(relay=sink.relay, max_message_mb=1)
    disconnecting_client = connect(proxy)
    disconnecting_client.begin_transaction()
    disconnecting_client.write(encode_smtp_data(large_message))
    sink.wait_until(lambda: f"END <{ALICE}>" in sink.commands)
    disconnecting_client.close()
    sink.wait_until(lambda: not sink.open_sockets)
    assert connect(proxy).send_message(large_message) == [250]


def test_overlong_size_value_of_next_hop_is_ignored(start_sink, start_proxy, connect):
    sink = start_sink(extensions=["SIZE " + "9" * 5000])
    assert "SIZE 1048576" in connect(start_proxy(relay=sink.relay, max_message_mb=1)).hello_reply.lines
