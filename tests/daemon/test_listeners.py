"""The real daemon on each kind of socket, and with peers that stall."""

import socket
from contextlib import contextmanager

import pytest
import trustme

from nbfilter.config.addresses import SocketAddress
from nbfilter.errors import NBFilterError
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham
from tests.support.daemon import ONE_WORKER_CONFIG
from tests.support.maildir import create_maildir, read_messages
from tests.support.smtp import HANG, SmtpClient, SmtpSink


@contextmanager
def start_with_socket_activation(directory, listener, *options):
    """Start the daemon as systemd does: `listener` is descriptor 3, and LISTEN_PID names the daemon."""
    descriptor = listener.fileno()
    script = f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{descriptor}'
    wrapper = ["bash", "-c", script, "bash"]
    with DaemonProcess(
        directory, *options, config=ONE_WORKER_CONFIG, wrapper=wrapper, pass_fds=[descriptor]
    ) as daemon:
        yield daemon


def test_proxy_listens_and_relays_on_unix_sockets(tmp_path):
    with (
        SmtpSink(is_lmtp=True, address=SocketAddress(socket_path=str(tmp_path / "out"))) as sink,
        DaemonProcess(
            tmp_path, "--listen", tmp_path / "in", "--relay", sink.relay, config=ONE_WORKER_CONFIG
        ) as daemon,
        SmtpClient(daemon.address, "LHLO") as client,
    ):
        assert client.send_message(generate_ham(1), recipients=["a@example.test", "b@example.test"]) == [
            250,
            250,
        ]
    assert daemon.address.socket_path == str(tmp_path / "in")
    assert sink.messages[0].data.startswith(b"X-NBFilter-Verdict")


def test_chained_proxies_deliver_over_ipv6_and_starttls_to_a_path_template(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("::1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    alice_maildir = create_maildir(tmp_path / "mail/example.test/alice/Maildir")
    outside_maildir = create_maildir(tmp_path / "Maildir")
    (tmp_path / "mail/example.test/link").symlink_to(tmp_path)
    invalid_recipients = [
        "bob@example.test",
        "alice@other.test",
        "..@..",
        "../..@example.test",
        "link@example.test",
    ]
    invalid_recipients += ['"../.."@example.test', "alice@example.test/../example.test", "alice", ""]

    inner_options = ("--listen", "[::1]:0", "--maildir", tmp_path / "mail/{domain}/{user}/Maildir")
    inner_config = f'{ONE_WORKER_CONFIG}tls_certificate = "../both.pem"'
    outer_config = f'{ONE_WORKER_CONFIG}relay_tls = true\nrelay_tls_ca = "../ca.pem"'
    with (
        DaemonProcess(tmp_path / "inner", *inner_options, config=inner_config) as inner,
        DaemonProcess(tmp_path / "outer", "--relay", f"smtp://{inner.address}", config=outer_config) as outer,
        SmtpClient(outer.address) as client,
    ):
        client.send_command("MAIL FROM:<>")
        assert {client.send_command(f"RCPT TO:<{name}>").code for name in invalid_recipients} == {550}
        client.send_command("RSET")
        assert client.send_message(generate_ham(1), recipients=["Alice+list@example.test"]) == [250]
    [delivered] = read_messages(alice_maildir)
    assert delivered.endswith(generate_ham(1))
    assert delivered.count(b"X-NBFilter-Verdict") == 1
    assert read_messages(outside_maildir) == []


def test_a_socket_from_systemd_replaces_the_listen_setting(tmp_path):
    with (
        SmtpSink() as sink,
        socket.create_server(("127.0.0.1", 0)) as listener,
        start_with_socket_activation(tmp_path, listener, "--listen", sink.address, "--relay", sink.relay),
        SmtpClient(SocketAddress(*listener.getsockname())) as client,
    ):
        assert client.send_message(generate_ham(1)) == [250]
    assert len(sink.messages) == 1


def test_a_relay_to_the_socket_from_systemd_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = f"smtp://localhost:{listener.getsockname()[1]}"
        with (
            pytest.raises(NBFilterError, match="would loop"),
            start_with_socket_activation(tmp_path, listener, "--relay", relay),
        ):
            pass


def test_two_proxies_that_relay_to_each_other_accept_no_mail(tmp_path):
    def create_proxy(name, relay_name):
        options = ("--listen", tmp_path / f"{name}.sock", "--relay", f"smtp://{tmp_path}/{relay_name}.sock")
        return DaemonProcess(tmp_path / name, *options, config=ONE_WORKER_CONFIG)

    with (
        create_proxy("a", "b") as first_proxy,
        create_proxy("b", "a"),
        SmtpClient(first_proxy.address) as client,
    ):
        assert client.hello_reply.code == 421
    assert "max_connections" in first_proxy.log


def test_hung_next_hop_and_stalled_client_time_out(tmp_path):
    config = f"{ONE_WORKER_CONFIG}relay_delivery_timeout_seconds = 0.5\nclient_timeout_seconds = 0.5"
    with SmtpSink() as sink, DaemonProcess(tmp_path, "--relay", sink.relay, config=config) as daemon:
        sink.script_reply("END", HANG, times=1)
        with SmtpClient(daemon.address) as client:
            assert client.send_message(generate_ham(1)) == [451]
            client.begin_transaction()
            client.write(b"Subject: half a message")
            assert client.read_reply().code == 421
        with SmtpClient(daemon.address) as client:
            assert client.send_message(generate_ham(2)) == [250]
    assert len(sink.messages) == 2
    assert "timed out after 0.5 s on the message" in daemon.log
    assert "stalled" in daemon.log


@pytest.mark.parametrize("option", ["--web", "--spamd", "--milter"])
def test_non_loopback_listener_is_refused_by_default(cli, option):
    result = cli("run", option, "0.0.0.0:0")
    assert result.status == 1
    assert "127.0.0.1" in result.err
