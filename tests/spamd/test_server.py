"""The spamd wire format, and requests that spamc cannot send. Real clients are in tests/servers."""

import re
import zlib
from contextlib import ExitStack, closing

import pytest

from nbfilter.errors import StateError
from nbfilter.spamd import SpamdServer
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.spamd.client import encode_request, read_response, send_raw_request, send_request
from tests.spamd.running import RunningServer
from tests.support.maildir import create_maildir

SET_SPAM_HEADERS = ("Message-class: spam", "Set: local")


@pytest.fixture
def start_server(trained_filter):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            closing(RunningServer(SpamdServer, trained_filter, **settings))
        )


def is_spam(spamd, raw, user):
    return b"Spam: True" in send_request(spamd, "CHECK", raw, f"User: {user}")


def test_legacy_client_gets_only_spam_header_and_report(start_server):
    raw = b"From MAILER-DAEMON Mon Jan  4 10:00:00 2027\nX-Envelope-To: a@example.test\n" + generate_spam(1)
    reply = send_request(start_server(), "REPORT", raw, "User: nobody", version="1.2")
    match = re.match(rb"SPAMD/1.1 0 EX_OK\r\nSpam: True ; (\S+) / 5.0\r\n\r\nnbfilter: spam", reply)
    assert float(match[1]) >= 5
    assert b"\nMost like spam:\n" in reply


def test_report_contains_no_control_characters(start_server, trained_filter):
    raw = compose_message("a@example.org", "hi", "win\x1bcash\x07now", 1)
    trained_filter.learn(raw, "spam")
    report = send_request(start_server(), "REPORT", raw.replace(b"Mailer 1.0", b"\x1b[2J")).partition(
        b"\r\n\r\n"
    )[2]
    assert b"Most like spam" in report
    assert report.decode().replace("\n", "").isprintable()


def test_explain_failure_still_returns_verdict(start_server, trained_filter, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("injected failure")

    monkeypatch.setattr(trained_filter, "explain", raise_error)
    assert b"\r\n\r\nnbfilter: spam" in send_request(start_server(), "REPORT", generate_spam(1))


def test_ping_skip_and_missing_content_length_on_unix_socket(start_server, tmp_path_factory):
    spamd = start_server(socket_path=str(tmp_path_factory.mktemp("s") / "s"))
    assert send_raw_request(spamd, b"PING SPAMC/1.2\r\n") == b"SPAMD/1.5 0 PONG\r\n"
    assert send_raw_request(spamd, b"SKIP SPAMC/1.5\r\n\r\n") == b""
    assert b"Spam: True" in send_raw_request(spamd, b"CHECK SPAMC/1.0\r\n\r\n" + generate_spam(1))


def test_malformed_requests_are_rejected_and_not_quoted(start_server, caplog):
    spamd = start_server()
    for request_bytes in (
        b"SECRET SPAMC/1.5\r\n\r\n",
        b"CHECK SPAMC/1.5\r\nSECRET\r\n\r\n",
        b"CHECK SPAMC/1.5\r\n" + b"SECRET: 1\r\n" * 100,
        b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n",
        encode_request("PROCESS", b"SECRET")[:-1],
        encode_request("CHECK", b"SECRET", "Compress: zlib"),
        encode_request("CHECK", zlib.compress(generate_ham(1))[:-9], "Compress: zlib"),
        encode_request("CHECK", b"", "Compress: SECRET"),
        encode_request("TELL", generate_ham(1), "Set: local", "Message-class: SECRET"),
        encode_request("TELL", generate_ham(1), *SET_SPAM_HEADERS, "Remove: local"),
    ):
        assert re.fullmatch(
            rb"SPAMD/1.0 76 EX_PROTOCOL: [\w ,-]+\r\n", send_raw_request(spamd, request_bytes)
        ), request_bytes
    assert "violated the protocol" in caplog.text
    assert "SECRET" not in caplog.text


def test_size_limit_applies_to_decompressed_message(start_server):
    spamd, max_size_message = start_server(max_message_mb=1), generate_ham(1).ljust(1 << 20, b"\n")
    assert send_request(spamd, "PROCESS", zlib.compress(max_size_message), "Compress: zlib").endswith(
        max_size_message
    )
    assert send_request(spamd, "CHECK", zlib.compress(max_size_message * 8), "Compress: zlib").startswith(
        b"SPAMD/1.0 75 "
    )
    assert send_request(spamd, "CHECK", max_size_message + b"\n").startswith(b"SPAMD/1.0 75 ")


def test_tell_storage_error_is_temporary_failure(start_server, trained_filter, monkeypatch):
    def raise_state_error(*_):
        raise StateError("the training log is locked")

    monkeypatch.setattr(trained_filter, "learn", raise_state_error)
    assert send_request(start_server(), "TELL", generate_ham(1), *SET_SPAM_HEADERS).startswith(
        b"SPAMD/1.0 75 "
    )


@pytest.mark.parametrize("path", [None, "alice", "{user}"])
def test_service_accounts_use_global_model(start_server, trained_filter, tmp_path, path):
    create_maildir(tmp_path / "alice")
    spamd = start_server(maildir=path and tmp_path / path)
    assert not is_spam(spamd, generate_ham(1), "nobody")
    assert b"DidSet: local" in send_request(spamd, "TELL", generate_ham(1), *SET_SPAM_HEADERS, "User: vmail")
    assert is_spam(spamd, generate_ham(1), "nobody")
    assert trained_filter.classify(generate_ham(1)).verdict == "spam"


@pytest.mark.parametrize(("path", "is_global"), [(None, False), ("{user}", False), ("alice", True)])
def test_users_get_own_verdicts_unless_there_is_one_maildir(start_server, tmp_path, path, is_global):
    for user in ("alice", "bob"):
        create_maildir(tmp_path / user)
    spamd = start_server(maildir=path and tmp_path / path)
    send_request(spamd, "TELL", generate_ham(1), *SET_SPAM_HEADERS, "User: Alice")
    assert is_spam(spamd, generate_ham(1), "alice")
    assert is_spam(spamd, generate_ham(1), "bob") == is_global


def test_client_timeout_closes_connection(start_server):
    client = start_server(client_timeout_seconds=0.05).connect()
    client.sendall(encode_request("CHECK", generate_ham(1))[:-5])
    assert read_response(client) == b""


def test_excess_and_disallowed_clients_are_rejected(start_server, monkeypatch):
    full_server = start_server(max_connections=1)
    full_server.connect()
    assert read_response(full_server.connect()).startswith(b"SPAMD/1.0 75 ")
    monkeypatch.setattr("nbfilter.net.admission.is_allowed", lambda host, settings: host != "127.0.0.1")
    assert read_response(start_server().connect()).startswith(b"SPAMD/1.0 75 ")


def test_stop_closes_idle_clients_and_completes_requests(start_server):
    spamd, request_bytes = start_server(), encode_request("CHECK", generate_spam(1))
    idle_client, busy_client = spamd.connect(), spamd.connect()
    busy_client.sendall(request_bytes[:-5])
    wait_until(spamd.has_message_in_flight, "a request in flight")
    stop_future = spamd.run(spamd.server.stop())
    assert read_response(idle_client) == b""
    busy_client.sendall(request_bytes[-5:])
    assert b"Spam: True" in read_response(busy_client)
    stop_future.result(10)
