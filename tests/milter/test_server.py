"""Milter cases that Postfix cannot produce. The tests with Postfix are in tests/servers."""

from contextlib import ExitStack, closing

import pytest

from nbfilter.milter import MilterServer
from nbfilter.milter.transaction import MAX_REMOVALS
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.milter.client import MilterClient
from tests.spamd.running import RunningServer


def encode_verdict_header(name):
    return b"i\0\0\0\0X-NBFilter-Verdict\0%s\0" % name


@pytest.fixture
def start_server(trained_filter):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            closing(RunningServer(MilterServer, trained_filter, **settings))
        )


def test_aborted_message_does_not_affect_next_message(start_server, trained_filter):
    events = []
    trained_filter.observers.append(events.append)
    client = MilterClient(start_server())
    client.send_and_expect_continue(b"H", b"\xd6\xd0\0")
    client.send_message(b"X-Spam-Flag: YES\n" + generate_spam(1))
    client.write(b"A")
    client.send_message(generate_ham(1))
    replies = client.end_message()
    assert replies[-2:] == [encode_verdict_header(b"ham"), b"c"]
    assert not any(reply.startswith(b"m") for reply in replies)
    assert [event.result for event in events] == [trained_filter.classify(generate_ham(1))]


def test_header_removals_are_in_reverse_order_and_limited(start_server):
    client = MilterClient(start_server())
    client.send_message(b"X-Spam-Flag: YES\n" * (MAX_REMOVALS + 1) + generate_ham(1))
    removed_indices = [int.from_bytes(reply[1:5]) for reply in client.end_message() if reply.startswith(b"m")]
    assert removed_indices == list(range(MAX_REMOVALS, 0, -1))


def test_large_message_is_deferred_while_memory_budget_is_exhausted(start_server, monkeypatch):
    monkeypatch.setattr("nbfilter.net.memory_budget.MIN_BUDGET_BYTES", 0)
    milter, large_message = start_server(max_message_mb=1), generate_ham(1) + b"x" * 900_000
    first_client, second_client = MilterClient(milter), MilterClient(milter)
    first_client.send_message(large_message)
    second_client.send_message(large_message)
    assert second_client.end_message() == [b"t"]
    assert first_client.end_message()[-1] == b"c"
    second_client.send_message(large_message)
    assert second_client.end_message()[-1] == b"c"


def test_client_timeout_closes_connection(start_server, caplog):
    client = MilterClient(start_server(client_timeout_seconds=0.5))
    client.send_message(generate_ham(1))
    assert client.read() == b""
    assert "stalled" in caplog.text


def test_invalid_packet_closes_only_its_connection(start_server, caplog):
    milter = start_server()
    for invalid_packet in (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\0\0\0\1?"):
        client = MilterClient(milter)
        client.socket.sendall(invalid_packet)
        assert client.read() == b""
    assert caplog.text.count("violated the protocol") == 3


def test_stop_closes_idle_clients_and_completes_messages(start_server):
    milter = start_server()
    idle_client, busy_client = MilterClient(milter), MilterClient(milter)
    busy_client.send_message(generate_spam(1))
    stop_future = milter.run(milter.server.stop())
    assert idle_client.read() == b""
    assert busy_client.end_message()[-2:] == [encode_verdict_header(b"spam"), b"c"]
    stop_future.result(10)
