"""Pipelined MAIL, RCPT and DATA commands are also pipelined to the next hop."""

import pytest

from tests.smtp.fakes import ALICE, BOB, MESSAGE
from tests.support.smtp import DROP, encode_smtp_data

ENVELOPE = f"MAIL FROM:<sender@example.org>\r\nRCPT TO:<{ALICE}>\r\nDATA\r\n".encode()


def send_envelope(client, envelope=ENVELOPE):
    client.write(envelope)
    return client.read_reply_codes(envelope.count(b"\n"))


def send_content(client):
    client.write(encode_smtp_data(MESSAGE))
    return client.read_reply().code


@pytest.mark.parametrize("extensions", [("PIPELINING",), ()])
@pytest.mark.parametrize("greeting", ["EHLO", "LHLO"])
def test_data_is_pipelined_only_if_next_hop_supports_it(
    start_sink, start_proxy, connect, extensions, greeting
):
    sink = start_sink(extensions=extensions)
    client = connect(start_proxy(relay=sink.relay), greeting)
    for sent_count in range(2):
        assert send_envelope(client) == [250, 250, 354]
        expected_count = sent_count + bool(extensions)
        sink.wait_until(lambda expected_count=expected_count: sink.commands.count("DATA") == expected_count)
        assert send_content(client) == 250
    assert [received.recipients for received in sink.messages] == [[ALICE], [ALICE]]
    assert sink.connection_count == 1


@pytest.mark.parametrize(("step", "codes"), [("MAIL", [550, 503, 503]), ("RCPT", [250, 550, 503])])
def test_rejection_is_returned_for_matching_command(client, sink, step, codes):
    sink.script_reply(step, "550 no", times=1)
    assert send_envelope(client) == codes
    client.send_command("RSET")
    assert client.send_message(MESSAGE, recipients=[BOB]) == [250]
    assert [received.recipients for received in sink.messages] == [[BOB]]


@pytest.mark.parametrize(("data_reply", "code"), [("554 no recipients", 250), ("354 go on anyway", 451)])
def test_recipient_after_rejection_does_not_get_data_reply(client, sink, data_reply, code):
    sink.script_reply("RCPT", "550 no", times=1)
    sink.script_reply("DATA", data_reply, times=1)
    assert send_envelope(client) == [250, 550, 503]
    assert client.send_command(f"RCPT TO:<{BOB}>").code == code
    if code == 250:
        assert client.send_command("DATA").code == 354
        assert send_content(client) == 250
    assert [received.recipients for received in sink.messages] == ([[BOB]] if code == 250 else [])


@pytest.mark.parametrize(
    ("reply", "code"), [("554 no", 554), ("250 but nothing was sent", 451), ("354 go\r\n250 too early", 451)]
)
def test_unaccepted_message_is_not_acknowledged(client, sink, reply, code):
    sink.script_reply("DATA", reply)
    assert send_envelope(client) == [250, 250, 354]
    assert send_content(client) == code
    assert not sink.messages


def test_stale_connection_is_replaced(client, sink):
    sink.script_reply("MAIL", DROP, times=1)
    assert send_envelope(client, b"XFORWARD ADDR=192.0.2.1\r\n" + ENVELOPE) == [250, 250, 250, 354]
    assert send_content(client) == 250
    assert [received.xforward for received in sink.messages] == [["XFORWARD ADDR=192.0.2.1"]]


def test_locally_rejected_recipient_is_not_pipelined(client, sink):
    assert send_envelope(client, ENVELOPE.replace(b"\r\nDATA", b" NEWS=1\r\nDATA")) == [250, 555, 503]
    assert not [command for command in sink.commands if command.startswith(("RCPT", "DATA"))]


def test_client_disconnect_delivers_no_message(client, sink):
    assert send_envelope(client) == [250, 250, 354]
    client.close()
    sink.wait_until(lambda: not sink.open_sockets)
    assert not sink.messages
