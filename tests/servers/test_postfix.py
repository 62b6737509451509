"""The real daemon as Postfix's filter, after the queue and before it. An LMTP sink receives the mail."""

import re
import ssl
from contextlib import ExitStack

import pytest
import trustme

from nbfilter.smtp.loop_detection import MAX_PASSES
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.postfix import Postfix
from tests.servers.recipes import read_recipe
from tests.support.maildir import create_maildir
from tests.support.smtp import SmtpClient, SmtpSink, encode_smtp_data

AFTER_QUEUE, BEFORE_QUEUE = "after the queue", "before the queue"
ALICE, BOB, NOBODY, SENDER = (f"{name}@example.test" for name in ("alice", "bob", "nobody", "sender"))
MANDATORY_TLS = "smtpd_tls_security_level=encrypt"
for_both_deployments = pytest.mark.parametrize("deployment", [AFTER_QUEUE, BEFORE_QUEUE])


@pytest.fixture
def sink():
    with SmtpSink(is_lmtp=True) as server:
        yield server


@pytest.fixture
def start_postfix(server_root, sink):
    with ExitStack() as stack:
        yield lambda deployment, **options: stack.enter_context(
            Postfix(server_root, deployment, sink.address, **options)
        )


def create_daemon(postfix, daemon_home, next_hop=None):
    relay = f"smtp://{next_hop or postfix.reinjection_address}"
    return DaemonProcess(
        daemon_home, "--listen", postfix.filter_address, "--relay", relay, config="[proxy]\nworkers = 1"
    )


def send_message(postfix, raw, **envelope):
    with SmtpClient(postfix.smtp_address) as client:
        assert client.send_message(raw, **envelope) == [250]


def get_rcpt_reply_code(postfix):
    with SmtpClient(postfix.smtp_address) as client:
        client.send_command(f"MAIL FROM:<{SENDER}>")
        return client.send_command(f"RCPT TO:<{ALICE}>").code


@for_both_deployments
def test_envelope_is_relayed_unchanged(tmp_path, trained_filter, start_postfix, sink, deployment):
    postfix = start_postfix(deployment)
    ham_raw = generate_ham(1, "zh")
    commands = [
        f"MAIL FROM:<张三@example.org> SIZE={len(ham_raw)} BODY=8BITMIME SMTPUTF8 RET=HDRS ENVID=note+2B1",
        "RCPT TO:<李四@example.test> NOTIFY=FAILURE,DELAY ORCPT=rfc822;li@example.test",
        "DATA",
    ]
    with (
        create_daemon(postfix, tmp_path),
        SmtpClient(postfix.smtp_address, source=("127.0.0.5", 0)) as client,
    ):
        client.write("".join(f"{command}\r\n" for command in commands).encode())
        assert client.read_reply_codes(3) == [250, 250, 354]
        client.write(encode_smtp_data(ham_raw))
        assert client.read_reply().code == 250
        postfix.wait_until_empty()
        assert client.send_message(generate_spam(1), sender="") == [250]
        postfix.wait_until_empty()

    delivered_ham, delivered_spam = sink.messages
    assert {"FROM:<张三@example.org>", "BODY=8BITMIME", "SMTPUTF8", "RET=HDRS", "ENVID=note+2B1"} <= set(
        delivered_ham.mail_command.split()
    )
    assert {"TO:<李四@example.test>", "ORCPT=rfc822;li@example.test"} <= set(
        delivered_ham.rcpt_commands[0].split()
    )
    assert set(re.search(r"NOTIFY=(\S+)", delivered_ham.rcpt_commands[0])[1].split(",")) == {
        "FAILURE",
        "DELAY",
    }
    assert delivered_ham.data.endswith(encode_smtp_data(ham_raw)[:-3])
    assert b"\r\nX-NBFilter-Verdict: " in delivered_ham.data
    assert delivered_spam.mail_command.startswith("MAIL FROM:<>")
    assert b"\r\nX-Spam-Flag: YES\r\n" in delivered_spam.data
    wait_until(lambda: postfix.log.count("orig_client=unknown[127.0.0.5]") == 2, "both XFORWARD log lines")


@for_both_deployments
def test_rejected_recipient_does_not_affect_the_others(tmp_path, start_postfix, sink, deployment):
    reject_option = f"-o smtpd_recipient_restrictions=check_recipient_access,inline:{{{NOBODY}=reject}}"
    postfix = start_postfix(deployment, reinjection_options=f"{reject_option},permit_mynetworks,reject")
    with create_daemon(postfix, tmp_path), SmtpClient(postfix.smtp_address) as client:
        client.send_command(f"MAIL FROM:<{SENDER}>")
        codes = [client.send_command(f"RCPT TO:<{name}>").code for name in (ALICE, NOBODY, BOB)]
        client.send_command("DATA")
        client.write(encode_smtp_data(generate_ham(1)))
        assert client.read_reply().code == 250
        postfix.wait_until_empty()

    delivered = sorted(message.recipients for message in sink.messages)
    if deployment == BEFORE_QUEUE:
        assert (codes, delivered) == ([250, 554, 250], [[ALICE, BOB]])
    else:  # Postfix has already accepted the message, so the sender gets a bounce.
        assert (codes, delivered) == ([250, 250, 250], [[ALICE, BOB], [SENDER]])


@for_both_deployments
def test_reinjection_port_overrides_mynetworks_and_mandatory_tls(
    tmp_path, server_root, start_postfix, sink, cli, deployment
):
    authority = trustme.CA()
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(server_root / "tls.pem")
    authority.configure_trust(tls_context := ssl.create_default_context())
    main_cf = f"{MANDATORY_TLS}\nsmtpd_tls_chain_files = {server_root}/tls.pem\nmynetworks = 192.0.2.0/24"
    postfix = start_postfix(deployment, main_cf=main_cf)
    with create_daemon(postfix, tmp_path) as daemon, SmtpClient(postfix.smtp_address) as client:
        assert f"{postfix.reinjection_address} answers\n" in cli("doctor", "--state", daemon.state).out
        client.start_tls(tls_context)
        client.greet("EHLO")
        assert client.send_message(generate_ham(1)) == [250]
        postfix.wait_until_empty()
    assert [message.recipients for message in sink.messages] == [[ALICE]]


@pytest.mark.parametrize(
    ("option", "reply"),
    [("mynetworks=192.0.2.0/24", "554 5.7.1"), (MANDATORY_TLS, "530 5.7.0")],
)
def test_doctor_reports_a_reinjection_port_that_rejects_the_proxy(start_postfix, cli, option, reply):
    postfix = start_postfix(AFTER_QUEUE, reinjection_options=f"-o {option}")
    result = cli("doctor", "--listen", "off", "--relay", f"smtp://{postfix.reinjection_address}")
    assert re.search(f"^problem The next hop .* with {reply}", result.out, re.MULTILINE)


@pytest.mark.parametrize(("deployment", "user"), [(AFTER_QUEUE, ALICE), (BEFORE_QUEUE, "")])
def test_alias_is_expanded_and_gets_the_documented_verdict(tmp_path, start_postfix, sink, deployment, user):
    main_cf = f"virtual_alias_maps = inline:{{sales@example.test={ALICE}}}"
    postfix = start_postfix(deployment, main_cf=main_cf)
    create_maildir(tmp_path / "vmail/example.test/alice/Maildir")
    config = read_recipe(
        "config.toml: with a reinjection port",
        {"10026": postfix.reinjection_address.port, "/var/vmail": tmp_path / "vmail"},
    )
    with DaemonProcess(tmp_path, "--listen", postfix.filter_address, config=config) as daemon:
        send_message(postfix, generate_ham(1), recipients=["sales@example.test"])
        postfix.wait_until_empty()
    assert [message.recipients for message in sink.messages] == [[ALICE]]
    assert f"via=smtp user={user!r}" in daemon.log


def test_after_queue_mail_is_queued_until_filter_and_next_hop_are_up(tmp_path, start_postfix, sink):
    postfix = start_postfix(AFTER_QUEUE)
    send_message(postfix, generate_ham(1))
    postfix.wait_until_deferred()
    with create_daemon(postfix, tmp_path, next_hop=tmp_path / "nothing-listens"):
        postfix.flush_queue()
        wait_until(
            lambda: re.search("status=deferred.*The next hop is not available", postfix.log), "the deferral"
        )
        postfix.wait_until_deferred()
    with create_daemon(postfix, tmp_path):
        postfix.flush_queue()
        postfix.wait_until_empty()
    [delivered] = sink.messages
    assert delivered.data.count(b"X-NBFilter-Verdict") == 1


def test_before_queue_mail_is_deferred_until_filter_and_next_hop_are_up(tmp_path, start_postfix, sink):
    postfix = start_postfix(BEFORE_QUEUE)
    assert get_rcpt_reply_code(postfix) == 451
    with create_daemon(postfix, tmp_path, next_hop=tmp_path / "nothing-listens"):
        assert get_rcpt_reply_code(postfix) == 451
    with create_daemon(postfix, tmp_path):
        send_message(postfix, generate_ham(1))
        postfix.wait_until_empty()
    assert len(sink.messages) == 1


@for_both_deployments
def test_relay_to_the_filtered_port_is_detected_as_a_loop(tmp_path, start_postfix, sink, deployment):
    postfix = start_postfix(deployment)
    with create_daemon(postfix, tmp_path, next_hop=postfix.smtp_address) as daemon:
        if deployment == BEFORE_QUEUE:
            assert get_rcpt_reply_code(postfix) == 451
            wait_until(
                lambda: postfix.log.count(": connect from") == postfix.log.count(": disconnect") > 1,
                "all disconnects",
            )
        else:
            send_message(postfix, generate_ham(1))
            postfix.wait_until_deferred()
    assert daemon.log.count("it loops") == 1
    assert sink.messages == []


def test_loop_without_received_headers_ends_and_loses_no_mail(tmp_path, empty_filter, start_postfix, sink):
    strip_received_setting = "header_checks = regexp:{ {/^Received:/ IGNORE} }"
    refilter_options = "-o receive_override_options= -o content_filter=lmtp:inet:[127.0.0.1]:10025"
    postfix = start_postfix(AFTER_QUEUE, main_cf=strip_received_setting, reinjection_options=refilter_options)
    with create_daemon(postfix, tmp_path) as daemon:
        send_message(postfix, generate_ham(1))
        postfix.wait_until_deferred()
    assert daemon.log.count("verdict=") == MAX_PASSES
    assert "it loops" in daemon.log
    with DaemonProcess(tmp_path, "--listen", postfix.filter_address, "--relay", sink.relay):
        postfix.flush_queue()
        postfix.wait_until_empty()
    [delivered] = sink.messages
    assert empty_filter.read_signed_verdict(delivered.data)


def test_malformed_data_terminator_cannot_smuggle_a_message(tmp_path, start_postfix, sink):
    def send_smuggling_payload(address, terminator):
        smuggled_commands = (
            f"MAIL FROM:<boss@example.test>\r\nRCPT TO:<{BOB}>\r\nDATA\r\nSubject: pay\r\n\r\nNow."
        )
        with SmtpClient(address) as client:
            client.begin_transaction()
            client.write(
                b"X-Spam\0-Flag: YES\r\n\r\nHello" + terminator + smuggled_commands.encode() + b"\r\n.\r\n"
            )
            assert client.read_reply().code == 250
            client.send_command("QUIT")

    lenient_settings = "smtpd_forbid_bare_newline = no\nsmtpd_forbid_unauth_pipelining = no\n"
    postfix = start_postfix(AFTER_QUEUE, main_cf=lenient_settings + r"message_strip_characters = \0")
    send_smuggling_payload(postfix.reinjection_address, b"\n.\n")
    sink.wait_until(lambda: len(sink.messages) == 2)  # Without the filter, smuggling succeeds.
    sink.messages.clear()

    line_ends = (b"\r\n", b"\n", b"\r", b"\r\r\n")
    dots = (b".", b"\0.", b".\0")
    terminators = [before + dot + after for before in line_ends for dot in dots for after in line_ends]
    terminators = [terminator for terminator in terminators if b"\r\n.\r\n" not in terminator]
    with create_daemon(postfix, tmp_path):
        for terminator in terminators:
            send_smuggling_payload(postfix.filter_address, terminator)
        postfix.wait_until_empty()
    assert [message.recipients for message in sink.messages] == [[ALICE]] * len(terminators)
    for message in sink.messages:
        assert message.data.endswith(b"\r\nNow.\r\n")
        assert b"X-Spam-Flag" not in message.data
