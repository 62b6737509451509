import logging
import threading

import pytest

from nbfilter.smtp.replies import ReplyReader
from tests.smtp.fakes import ALICE, BOB, MESSAGE
from tests.support.smtp import DROP, HANG, encode_smtp_data


def test_unreachable_next_hop_defers_until_it_recovers(start_sink, proxy, connect, sink, caplog):
    existing_client = connect(proxy)
    sink.close()
    assert existing_client.send_command("MAIL FROM:<>").code == 451
    assert connect(proxy).hello_reply.code == 421
    assert f"next hop {sink.relay} cannot be reached" in caplog.text
    start_sink(address=sink.address)
    assert existing_client.send_message(MESSAGE) == [250]


@pytest.mark.parametrize("reply", ["554 go away", "HTTP/1.1 400 Bad Request", DROP])
def test_invalid_greeting_defers(proxy, connect, sink, reply):
    sink.script_reply("CONNECT", reply)
    assert connect(proxy).hello_reply.code == 421


@pytest.mark.parametrize("reply", [DROP, "421 4.4.2 idle too long"])
def test_stale_connection_is_replaced(client, sink, reply):
    sink.script_reply("MAIL", reply, times=1)
    client.send_command("XFORWARD ADDR=192.0.2.1")
    assert client.send_message(MESSAGE) == [250]
    assert [received.xforward for received in sink.messages] == [["XFORWARD ADDR=192.0.2.1"]]


@pytest.mark.parametrize(
    ("step", "reply", "code"),
    [
        ("DATA", "554 no", 554),
        ("DATA", "250 but nothing was sent", 451),
        ("DATA", "354 go\r\n250 too early", 451),
        ("DATA", DROP, 451),
        ("END", "552 too big", 552),
        ("END", "354 more", 451),
        ("END", "421 closing", 451),
        ("END", "250-fine\r\n550 or not", 451),
        ("END", DROP, 451),
    ],
)
def test_unaccepted_message_is_neither_acknowledged_nor_resent(client, sink, step, reply, code):
    sink.script_reply(step, reply, times=1)
    assert client.send_message(MESSAGE) == [code]
    assert len(sink.messages) == (step == "END")
    assert client.send_message(MESSAGE) == [250]


def test_disconnect_during_rcpt_defers_all_recipients(client, sink):
    sink.script_reply(f"RCPT TO:<{BOB}>", DROP)
    client.write(
        f"MAIL FROM:<>\r\nRCPT TO:<{ALICE}>\r\nRCPT TO:<{BOB}>\r\nRCPT TO:<c@d>\r\nDATA\r\n".encode()
    )
    client.write(encode_smtp_data(MESSAGE))
    assert client.read_reply_codes(6) == [250, 250, 451, 451, 354, 451]


def test_lmtp_keeps_replies_received_before_failure(start_sink, start_proxy, connect):
    sink = start_sink(is_lmtp=True)
    sink.script_reply("END <alice+2", DROP)
    client = connect(start_proxy(relay=sink.relay), "LHLO")
    assert client.send_message(MESSAGE, recipients=[ALICE, "alice+2@example.test", BOB]) == [250, 451, 451]


def test_unresponsive_next_hop_times_out(start_proxy, connect, sink, caplog):
    sink.script_reply("END", HANG)
    proxy = start_proxy(relay=sink.relay, relay_delivery_timeout_seconds=0.5)
    assert connect(proxy).send_message(MESSAGE) == [451]
    assert "timed out after 0.5 s on the message" in caplog.text


def test_slow_delivery_outlasts_the_step_timeout(start_proxy, connect, sink):
    step_timed_out = threading.Event()
    sink.script_reply("END", lambda: step_timed_out.wait(20) and "250 delivered")
    sink.script_reply(f"RCPT TO:<{BOB}>", HANG)
    proxy = start_proxy(relay=sink.relay, relay_timeout_seconds=0.5)
    slow_client, other_client = connect(proxy), connect(proxy)
    slow_client.begin_transaction()
    slow_client.write(encode_smtp_data(MESSAGE))
    sink.wait_until(lambda: sink.messages)
    other_client.send_command("MAIL FROM:<>")
    assert other_client.send_command(f"RCPT TO:<{BOB}>").code == 451
    step_timed_out.set()
    assert slow_client.read_reply().code == 250
    slow_client.send_command("MAIL FROM:<>")  # The step timeout applies again on the reused connection.
    assert slow_client.send_command(f"RCPT TO:<{BOB}>").code == 451


def test_next_hop_that_stops_reading_times_out(start_proxy, connect, sink, exit_stack, monkeypatch):
    release_event = threading.Event()
    exit_stack.callback(release_event.set)
    monkeypatch.setattr("tests.support.smtp._SinkConnection.receive_message", lambda *_: release_event.wait())
    client = connect(start_proxy(relay=sink.relay, relay_timeout_seconds=0.5))
    assert client.send_message(MESSAGE + b"x" * 12_000_000) == [451]


@pytest.mark.parametrize("reply", ["550 no\r250 yes", "550 no\r\n250 yes", "550 no\n250 yes"])
def test_next_hop_cannot_inject_reply(client, sink, reply):
    sink.script_reply("END", reply)
    client.begin_transaction()
    client.write(encode_smtp_data(MESSAGE))
    final_reply = client.read_reply()
    assert final_reply.code == 550
    assert "\r" not in final_reply.lines[0]
    assert client.send_command("VRFY x").code == 252


def test_oversized_reply_is_rejected():
    with pytest.raises(ValueError, match="longer than 65536 bytes"):
        ReplyReader().feed(b"250-more\r\n" * 10_000)


def test_client_timeout_aborts_message(start_proxy, connect, sink, caplog):
    client = connect(start_proxy(relay=sink.relay, client_timeout_seconds=0.5))
    client.begin_transaction()
    client.write(MESSAGE)
    assert client.read_reply_codes(1) == [421]
    sink.wait_until(lambda: not sink.open_sockets)
    assert not sink.messages
    assert "client 127.0.0.1 stalled" in caplog.text


def test_client_timeout_excludes_wait_for_next_hop(start_proxy, connect, sink):
    sink.script_reply("END", HANG)
    proxy = start_proxy(relay=sink.relay, client_timeout_seconds=0.5, relay_delivery_timeout_seconds=0.7)
    assert connect(proxy).send_message(MESSAGE) == [451]


def test_client_disconnect_closes_relay_connection(proxy, client, connect, sink):
    sink.script_reply("END", HANG, times=1)
    client.begin_transaction()
    client.write(encode_smtp_data(MESSAGE))
    sink.wait_until(lambda: sink.messages)
    client.close()
    sink.wait_until(lambda: not sink.open_sockets)
    assert connect(proxy).send_message(MESSAGE) == [250]


def test_client_input_is_not_logged_and_cannot_inject_reply(client, caplog):
    caplog.set_level(logging.DEBUG)
    reply = client.send_command("SECRET\r250")
    assert reply.code == 500
    assert "\r" not in reply.lines[0]
    assert client.send_message(b"Subject: SECRET\r\n") == [250]
    assert "SECRET" not in caplog.text


def test_stop_closes_idle_clients_and_completes_transactions(proxy, connect, sink):
    idle_client, busy_client = connect(proxy), connect(proxy)
    busy_client.begin_transaction()
    stop_future = proxy.run(proxy.server.stop())
    assert idle_client.read_reply_codes(1) == [421]
    assert not stop_future.done()
    busy_client.write(encode_smtp_data(MESSAGE))
    assert busy_client.read_reply_codes(2) == [250, 421]
    stop_future.result(10)
    sink.wait_until(lambda: not sink.open_sockets)


def test_stop_aborts_transactions_after_timeout(proxy, client, sink):
    client.begin_transaction()
    proxy.run(proxy.server.stop(0.01)).result(10)
    assert client.read_reply_codes(1) == [421]
    assert not sink.messages
