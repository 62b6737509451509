import asyncio
import socket

import pytest

from nbfilter.config.addresses import SocketAddress
from nbfilter.smtp import connection_pool
from tests.smtp.fakes import ALICE, BOB, CAROL, MESSAGE, add_fake_tag
from tests.support.smtp import encode_smtp_data


@pytest.mark.parametrize(
    "message",
    [
        MESSAGE,
        b"",
        b"Subject: " + b"x" * 5000 + b"\r\n\r\n.\r\n..\r\n\0\xff a\rb\r\n",
        MESSAGE + (b".dot" * 250 + b"\r\n") * 8000,
        MESSAGE + b"x" * 2_000_000 + b"\r\n",
    ],
    ids=["plain", "empty", "odd bytes", "large", "one long line"],
)
def test_message_is_tagged_and_otherwise_unchanged(client, sink, message):
    assert client.send_message(message) == [250]
    assert [received.data for received in sink.messages] == [add_fake_tag(message)]


def test_relay_works_on_asyncio_event_loop(start_proxy, connect, sink):
    assert connect(start_proxy(relay=sink.relay, loop_factory=asyncio.new_event_loop)).send_message(
        MESSAGE
    ) == [250]


def test_unix_sockets_relay_and_socket_file_survives_stop(start_sink, start_proxy, connect, tmp_path):
    sink = start_sink(is_lmtp=True, address=SocketAddress(socket_path=str(tmp_path / "out")))
    proxy = start_proxy(relay=sink.relay, listen=SocketAddress(socket_path=str(tmp_path / "in")))
    assert connect(proxy, "LHLO").send_message(MESSAGE) == [250]
    proxy.run(proxy.server.stop()).result()
    assert (tmp_path / "in").is_socket()


def test_ipv6_listener_relays(start_proxy, connect, sink):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    assert connect(start_proxy(relay=sink.relay, listen=SocketAddress("::1"))).send_message(MESSAGE) == [250]


@pytest.mark.parametrize(
    ("mail", "rcpt"),
    [
        ("MAIL FROM:<>", "RCPT TO:<a@c.> NOTIFY=never ORCPT=rfc822;A+2Bb@c"),
        ('MAIL FROM:<"a >b"@c> size=5 BODY=8BITMIME RET=hdrs ENVID=xY', "RCPT TO:<=?utf-8?q?x?=@c>"),
        ("MAIL FROM:<张三@例子.测试> SMTPUTF8", "RCPT TO:<\udcff@[> ORCPT=rfc822;" + "x" * 900),
    ],
)
def test_arguments_are_relayed_unchanged(client, sink, mail, rcpt):
    assert [client.send_command(line).code for line in (mail, rcpt)] == [250, 250]
    assert sink.commands[-2:] == [mail, rcpt]


def test_only_supported_extensions_are_offered_and_forwarded(start_sink, start_proxy, connect):
    sink = start_sink(extensions=("8BITMIME", "CHUNKING"))
    client = connect(start_proxy(relay=sink.relay, max_message_mb=1))
    assert client.hello_reply.lines[1:] == ["PIPELINING", "SIZE 1048576", "8BITMIME", "XFORWARD HELO"]
    assert client.send_command("MAIL FROM:<a@b> REQUIRETLS").code == 555
    client.send_command("XFORWARD ADDR=192.0.2.1")
    client.send_command("MAIL FROM:<a@b> SIZE=5 BODY=8BITMIME SMTPUTF8 RET=FULL AUTH=<>")
    client.send_command("RCPT TO:<c@d> NOTIFY=NEVER")
    assert sink.commands[-2:] == ["MAIL FROM:<a@b> BODY=8BITMIME", "RCPT TO:<c@d>"]
    assert not any(command.startswith("XFORWARD") for command in sink.commands)


def test_smaller_size_limit_is_offered(start_sink, start_proxy, connect):
    sink = start_sink(extensions=("SIZE 1000", "DSN"))
    offered_extensions = connect(start_proxy(relay=sink.relay)).hello_reply.lines[1:]
    assert offered_extensions == ["PIPELINING", "SIZE 1000", "DSN", "XFORWARD HELO"]


def test_rejected_ehlo_falls_back_to_helo(start_proxy, connect, sink):
    sink.script_reply("EHLO", "502 what?")
    assert connect(start_proxy(relay=sink.relay), "HELO").send_message(MESSAGE) == [250]


def test_xforward_applies_to_one_transaction(client, sink):
    client.send_command("XFORWARD NAME=[UNAVAILABLE] ADDR=192.0.2.1")
    client.send_command("XFORWARD HELO=a+20b IDENT=unsupported")
    assert client.send_message(MESSAGE) + client.send_message(MESSAGE) == [250, 250]
    assert [received.xforward for received in sink.messages] == [
        ["XFORWARD NAME=[UNAVAILABLE] ADDR=192.0.2.1", "XFORWARD HELO=a+20b"],
        [],
    ]


def test_xforward_is_discarded_after_rejected_sender(client, sink):
    sink.script_reply("MAIL", "550 not you", times=1)
    client.send_command("XFORWARD ADDR=192.0.2.1")
    assert client.send_command("MAIL FROM:<a@b>").code == 550
    assert client.send_message(MESSAGE) == [250]
    assert sink.messages[0].xforward == []


def test_pipelined_transactions_are_answered_in_order(client, sink):
    sink.script_reply(f"RCPT TO:<{BOB}>", "550 5.1.1 who?")
    envelope = f"MAIL FROM:<>\r\nRCPT TO:<{ALICE}>\r\nRCPT TO:<{BOB}>\r\nRCPT TO:<{CAROL}>\r\nDATA\r\n"
    client.write((envelope.encode() + encode_smtp_data(MESSAGE)) * 2 + b"RSET\r\nQUIT\r\n")
    assert client.read_reply_codes(14) == [250, 250, 550, 250, 354, 250] * 2 + [250, 221]
    assert [(received.recipients, received.data) for received in sink.messages] == [
        ([ALICE, CAROL], add_fake_tag(MESSAGE, None))
    ] * 2


@pytest.mark.parametrize(
    "false_terminator", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r", b"\r.\n"]
)
def test_false_terminator_cannot_smuggle_second_message(client, sink, false_terminator):
    client.begin_transaction()
    client.write(
        MESSAGE + b"x" + false_terminator + b"MAIL FROM:<boss@b>\r\nRCPT TO:<c@d>\r\nDATA\r\nhi\r\n.\r\n"
    )
    assert client.read_reply_codes(1) == [250]
    (received,) = sink.messages
    assert received.data.endswith(b"DATA\r\nhi\r\n")


@pytest.mark.parametrize(
    "line", ["MAIL FROM:<a@b>\rRCPT TO:<c@d>", "XFORWARD NAME=a\rRSET", "MAIL <a@b>", "MAIL"]
)
def test_malformed_command_is_not_relayed(client, sink, line):
    assert client.send_command(line).code == 501
    assert sink.commands[-1].startswith("EHLO")


def test_relay_connection_is_reused_across_clients(proxy, connect, sink, monkeypatch):
    monkeypatch.setattr(connection_pool, "IDLE_TIMEOUT_SECONDS", 600)
    assert [connect(proxy).send_message(MESSAGE) for _ in range(3)] == [[250]] * 3
    assert sink.connection_count == 1


def test_idle_relay_connection_is_closed(proxy, connect, sink, monkeypatch):
    monkeypatch.setattr(connection_pool, "IDLE_TIMEOUT_SECONDS", 0.01)
    assert connect(proxy).send_message(MESSAGE) == [250]
    sink.wait_until(lambda: not sink.open_sockets)
    assert sink.commands[-1] == "QUIT"


def test_smtp_to_lmtp_accepts_one_recipient_per_transaction(start_sink, start_proxy, connect):
    client = connect(start_proxy(relay=start_sink(is_lmtp=True).relay))
    lines = ["MAIL FROM:<>", f"RCPT TO:<{ALICE}>", f"RCPT TO:<{BOB}>"]
    assert [client.send_command(line).code for line in lines] == [250, 250, 452]


@pytest.mark.parametrize("is_lmtp_relay", [True, False])
def test_lmtp_gives_verdict_and_reply_per_user(start_sink, start_proxy, connect, is_lmtp_relay):
    sink = start_sink(is_lmtp=is_lmtp_relay)
    sink.script_reply(f"END <{BOB}>", "452 4.2.2 full")
    client = connect(start_proxy(relay=sink.relay), "LHLO")
    assert client.send_message(MESSAGE, recipients=[ALICE, BOB, ALICE, CAROL]) == [250, 452, 250, 250]
    assert [(received.recipients, received.data) for received in sink.messages] == [
        ([ALICE, ALICE], add_fake_tag(MESSAGE, "alice", "lmtp")),
        ([BOB], add_fake_tag(MESSAGE, "bob", "lmtp")),
        ([CAROL], add_fake_tag(MESSAGE, "carol", "lmtp")),
    ]


def test_lmtp_reports_recipient_rejected_in_restarted_transaction(proxy, connect, sink):
    client = connect(proxy, "LHLO")
    client.begin_transaction(recipients=[ALICE, BOB])
    sink.script_reply(f"RCPT TO:<{ALICE}>", "450 not now")
    client.write(encode_smtp_data(MESSAGE))
    assert client.read_reply_codes(2) == [450, 250]
