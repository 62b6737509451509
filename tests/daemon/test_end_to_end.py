"""The real daemon, in a process of its own, with real sockets and maildirs."""

import json
import os
import signal
import socket
import threading

import pytest

from nbfilter.errors import NBFilterError
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.crashes import list_child_pids
from tests.support.daemon import ONE_WORKER_CONFIG, send_message
from tests.support.maildir import create_maildir, deliver_message, list_messages, move_message, read_messages
from tests.support.smtp import SmtpClient, SmtpSink, encode_smtp_data


def generate_unfamiliar_spam(seed):
    text = f"Our agency puts your website on the first page of every search engine. Offer {seed}."
    return compose_message(f"seo{seed}@agency.example", "Your website", text, seed)


@pytest.fixture
def maildir(tmp_path):
    return create_maildir(tmp_path / "Maildir", ".Junk", ".Trash")


@pytest.mark.parametrize("greeting", ["EHLO", "LHLO"])
def test_moves_retrain_the_filter_while_running_and_after_a_restart(
    tmp_path, trained_filter, maildir, greeting
):
    with DaemonProcess(tmp_path, "--maildir", maildir) as daemon:
        send_message(daemon, generate_spam(1), greeting)
        [filed_spam] = read_messages(maildir, ".Junk")
        assert filed_spam.count(b"X-NBFilter-Verdict: spam") == 1
        assert filed_spam.endswith(generate_spam(1))

        send_message(daemon, generate_unfamiliar_spam(1), greeting)
        [missed_path] = list_messages(maildir)
        move_message(missed_path, maildir, ".Junk")
        wait_until(
            lambda: trained_filter.get_status().label_counts["spam"] == 16, "training on the move to Junk"
        )
        send_message(daemon, generate_unfamiliar_spam(2), greeting)
        assert (len(list_messages(maildir)), len(list_messages(maildir, ".Junk"))) == (0, 3)
    assert daemon.process.returncode == 0

    [relabeled_path] = [path for path in list_messages(maildir, ".Junk") if path.read_bytes() == filed_spam]
    move_message(relabeled_path, maildir, "")
    with DaemonProcess(tmp_path, "--maildir", maildir) as daemon:
        wait_until(
            lambda: trained_filter.get_status().label_counts == {"spam": 16, "ham": 16},
            "training on the move to the Inbox",
        )
        send_message(daemon, generate_spam(1), greeting)
    assert len(list_messages(maildir)) == 2


def test_first_start_trains_on_existing_mail_and_then_tags_new_mail(tmp_path, maildir, cli):
    def get_status():
        return json.loads(cli("status", "--json", "--state", daemon.state).out)

    for seed in range(12):
        deliver_message(maildir, generate_ham(seed), flags="S", age=5 * 86400)
        deliver_message(maildir, generate_spam(seed), ".Junk", flags="S", age=5 * 86400)
    with DaemonProcess(tmp_path, "--maildir", maildir, "--listen", "off") as daemon:
        wait_until(lambda: get_status()["learned"] == {"spam": 12, "ham": 12}, "the initial training")
        assert get_status()["daemon"]["pid"] == daemon.process.pid
        deliver_message(maildir, generate_spam(50))
        wait_until(lambda: len(list_messages(maildir, ".Junk")) == 13, "the spam to be filed")
    assert get_status()["daemon"] is None
    assert sorted(read_messages(maildir)) == sorted(map(generate_ham, range(12)))


def test_default_delivery_is_to_the_home_maildir(tmp_path, private_home):
    with DaemonProcess(tmp_path) as daemon:
        send_message(daemon, generate_ham(1))
    [delivered] = read_messages(private_home / "Maildir")
    assert b"X-NBFilter-Verdict: unsure" in delivered


@pytest.mark.parametrize("lmtp", [False, True])
def test_mail_is_deferred_while_the_next_hop_is_down(tmp_path, trained_filter, lmtp):
    with SmtpSink(lmtp) as closed_sink:
        pass
    with DaemonProcess(tmp_path, "--relay", closed_sink.relay, config=ONE_WORKER_CONFIG) as daemon:
        with SmtpClient(daemon.address) as client:
            assert client.hello_reply.code == 421
        with SmtpSink(lmtp, address=closed_sink.address) as sink:
            send_message(daemon, generate_spam(1))
    assert sink.messages[0].data.startswith(b"X-NBFilter-Verdict: spam\r\n")
    assert f"next hop {closed_sink.relay}" in daemon.log


def test_sigterm_finishes_the_message_in_flight(tmp_path):
    with (
        SmtpSink() as sink,
        DaemonProcess(tmp_path, "--relay", sink.relay, config=ONE_WORKER_CONFIG) as daemon,
    ):
        with SmtpClient(daemon.address) as busy_client, SmtpClient(daemon.address) as idle_client:
            busy_client.begin_transaction()
            daemon.process.terminate()
            assert idle_client.read_reply().code == 421
            busy_client.write(encode_smtp_data(generate_ham(1)))
            assert busy_client.read_reply().code == 250
        assert daemon.process.wait() == 0
    assert len(sink.messages) == 1


def test_dead_workers_are_replaced(tmp_path, trained_filter, maildir):
    with DaemonProcess(tmp_path, "--maildir", maildir, config=ONE_WORKER_CONFIG) as daemon:
        for pid in list_child_pids(daemon.process.pid):
            os.kill(pid, signal.SIGKILL)
        send_message(daemon, generate_unfamiliar_spam(1))
        move_message(list_messages(maildir)[0], maildir, ".Junk")
        wait_until(
            lambda: trained_filter.get_status().label_counts["spam"] == 16, "training on the move to Junk"
        )
    assert "mail worker 1 died" in daemon.log


def test_a_second_daemon_is_refused_but_a_killed_one_can_be_replaced(tmp_path, maildir):
    with DaemonProcess(tmp_path, "--maildir", maildir) as first_daemon:
        with (
            pytest.raises(NBFilterError, match="another daemon"),
            DaemonProcess(tmp_path, "--maildir", maildir),
        ):
            pass
        first_daemon.process.kill()
        with DaemonProcess(tmp_path, "--maildir", maildir, "--listen", first_daemon.address) as second_daemon:
            send_message(second_daemon, generate_ham(1))


def test_error_names_the_address_in_use(tmp_path):
    with (
        SmtpSink() as other_server,
        pytest.raises(NBFilterError, match=f"cannot listen on {other_server.address}"),
    ):
        DaemonProcess(tmp_path, "--listen", other_server.address).__enter__()


def test_systemd_receives_ready_watchdog_and_stopping_notifications(tmp_path):
    notifications = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        name = f"nbfilter-test-{os.getpid()}"
        notify_socket.bind(f"\0{name}")
        notify_socket.settimeout(20)
        receiver_thread = threading.Thread(
            target=lambda: notifications.extend(iter(lambda: notify_socket.recv(99), b"STOPPING=1"))
        )
        receiver_thread.start()
        with DaemonProcess(
            tmp_path, env=os.environ | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "200000"}
        ):
            wait_until(lambda: len(notifications) > 3, "watchdog notifications")
        receiver_thread.join()
    assert notifications[:3] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_sighup_reloads_the_rules_and_a_bad_file_keeps_the_old_ones(tmp_path):
    (tmp_path / "rules").mkdir()
    rule_path = tmp_path / "rules/mine.toml"
    with (
        SmtpSink() as sink,
        DaemonProcess(tmp_path, "--relay", sink.relay, config=ONE_WORKER_CONFIG) as daemon,
    ):
        send_message(daemon, generate_ham(1))
        rule_path.write_text("[[rule]]\nname = 'NO'\ndomain = 'example.org'\nverdict = 'spam'\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "mail worker 1 has loaded" in daemon.log, "the reload")
        send_message(daemon, generate_ham(1))
        rule_path.write_text("[[rule]]\nname = 'NO'\nbody = '('\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "mine.toml, line 3" in daemon.log, "the rule error")
        os.kill(list_child_pids(daemon.process.pid)[-1], signal.SIGKILL)
        wait_until(lambda: "died" in daemon.log, "the worker restart")
        send_message(daemon, generate_ham(1))
    assert [b"tests=NBFILTER_SPAM,NO" in message.data for message in sink.messages] == [False, True, True]
