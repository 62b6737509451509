import ssl

import pytest
import trustme

from nbfilter.testing.waiting import wait_until
from tests.smtp.fakes import MESSAGE, add_fake_tag

LARGE_MESSAGE = MESSAGE + (b"x" * 998 + b"\r\n") * 3000


@pytest.fixture(scope="module")
def certificate_authority():
    return trustme.CA()


@pytest.fixture
def client_context(certificate_authority):
    return ssl.create_default_context(cadata=certificate_authority.cert_pem.bytes().decode())


@pytest.fixture
def tls_proxy(start_proxy, certificate_authority, tmp_path):
    certificate_authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "both.pem"
    )
    return start_proxy(tls_certificate=tmp_path / "both.pem")


@pytest.fixture
def start_tls_relay(start_sink, start_proxy, certificate_authority, tmp_path):
    def start_servers(certificate):
        context = None
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
        sink = start_sink(tls=context)
        certificate_authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        return sink, start_proxy(relay=sink.relay, relay_tls=True, relay_tls_ca=tmp_path / "ca.pem")

    return start_servers


def test_client_can_start_tls(tls_proxy, connect, client_context):
    client = connect(tls_proxy)
    assert "STARTTLS" in client.hello_reply.lines
    client.start_tls(client_context)
    assert client.send_command("MAIL FROM:<>").code == 503
    assert "STARTTLS" not in client.greet("EHLO").lines
    assert client.send_command("STARTTLS").code == 503
    assert client.send_message(LARGE_MESSAGE) == [250]
    assert tls_proxy.mailboxes.delivered[0][2] == add_fake_tag(LARGE_MESSAGE)


def test_plaintext_commands_after_starttls_are_discarded(tls_proxy, connect, client_context):
    client = connect(tls_proxy)
    assert client.send_command("STARTTLS\r\nEHLO injected").code == 220
    client.wrap_with_tls(client_context)
    assert client.send_command("MAIL FROM:<>").code == 503


def test_failed_handshake_closes_only_its_connection(tls_proxy, connect):
    with pytest.raises(ssl.SSLError):
        connect(tls_proxy).start_tls(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    assert connect(tls_proxy).send_message(MESSAGE) == [250]


@pytest.mark.parametrize("failure", ["invalid_record", "disconnect", "timeout"])
def test_incomplete_handshake_releases_connection_slot(
    start_proxy, connect, certificate_authority, tmp_path, failure
):
    certificate_authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "both.pem"
    )
    timeout_seconds = 0.5 if failure == "timeout" else 300
    proxy = start_proxy(
        tls_certificate=tmp_path / "both.pem", max_connections=1, client_timeout_seconds=timeout_seconds
    )
    client = connect(proxy)
    assert client.send_command("STARTTLS").code == 220
    if failure == "invalid_record":
        client.write(b"this is not a TLS record\r\n")
    elif failure == "disconnect":
        client.close()
    wait_until(lambda: connect(proxy, greeting=None).banner.code == 220, "a free connection slot")


def test_stop_closes_connection_during_handshake(tls_proxy, connect):
    client = connect(tls_proxy)
    assert client.send_command("STARTTLS").code == 220
    tls_proxy.run(tls_proxy.server.stop()).result(10)
    assert client.is_closed()


def test_relay_connection_is_encrypted(start_tls_relay, connect, certificate_authority):
    sink, proxy = start_tls_relay(certificate_authority.issue_cert("127.0.0.1"))
    assert connect(proxy).send_message(LARGE_MESSAGE) == [250]
    assert [(received.tls, received.data) for received in sink.messages] == [
        (True, add_fake_tag(LARGE_MESSAGE))
    ]


@pytest.mark.parametrize("tls_problem", ["no TLS", "wrong name", "wrong authority"])
def test_unverified_next_hop_defers_mail(
    start_tls_relay, connect, certificate_authority, tls_problem, caplog
):
    certificates = {
        "no TLS": None,
        "wrong name": certificate_authority.issue_cert("other.example"),
        "wrong authority": trustme.CA().issue_cert("127.0.0.1"),
    }
    _, proxy = start_tls_relay(certificates[tls_problem])
    assert connect(proxy).hello_reply.code == 421
    assert (
        "does not offer STARTTLS" if tls_problem == "no TLS" else "CERTIFICATE_VERIFY_FAILED"
    ) in caplog.text
