"""The milter under real Postfix. An LMTP sink receives the delivered mail."""

import re
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from nbfilter.milter import MilterServer
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.servers.postfix import Postfix
from tests.spamd.running import RunningServer
from tests.support.maildir import create_maildir
from tests.support.smtp import SmtpClient, SmtpSink

ALICE, BOB = "alice@example.test", "bob@example.test"
DATE = b"Date: Mon, 4 Jan 2027 10:00:00 +0000\n"
FORGED_HEADERS = (
    b"X-Spam-Flag: YES\nx-spam-flag:\n\tYES\nX-Kept: 1\nX-SPAM-FLAG:\nX-NBFILTER-VERDICT: spam\n"
    b"X-Spam-Status : Yes,\n score=99\nX-NBFilter-Other: 1\nX-Spam-Flag: YES\n"
)
UNUSUAL_HEADERS = b"X-Tight:a\nX-Wide:  \tb \nX-Empty:\nX-Folded:\n\tc\n  d\nX-Long: " + b"x" * 5000 + b"\n"


def convert_to_crlf(raw):
    return raw.replace(b"\n", b"\r\n")


def find_tags(stored):
    return re.findall(rb"(?im)^x-(?:spam-|nbfilter-[vo]).*?:\s*\w*", stored)


@pytest.fixture
def servers(server_root, tmp_path, trained_filter):
    """The milter runs in this process, so that a test can observe what it parsed."""
    for user in ("alice", "bob"):
        create_maildir(tmp_path / "mail" / user)
    with ExitStack() as stack:
        sink = stack.enter_context(SmtpSink(is_lmtp=True))
        milter = RunningServer(MilterServer, trained_filter, tmp_path / "mail/{user}", max_message_mb=1)
        stack.enter_context(closing(milter))
        postfix = Postfix(server_root, "milter", sink.address, filter_port=milter.listener.getsockname()[1])
        stack.enter_context(postfix)
        client = stack.enter_context(SmtpClient(postfix.smtp_address))

        def send_message(raw, *recipients):
            sink.messages.clear()
            assert client.send_message(raw, recipients=recipients or [ALICE]) == [250]
            sink.wait_until(lambda: sink.messages)
            return sink.messages[0].data

        yield SimpleNamespace(send_message=send_message, client=client)
        assert "warning: milter" not in postfix.log


def test_milter_changes_neither_the_message_nor_its_features(servers, trained_filter):
    events = []
    trained_filter.observers.append(events.append)
    for raw in (
        DATE + generate_spam(1),
        DATE + generate_ham(1, "zh"),
        DATE + generate_spam(2, "zh").decode().replace("utf-8", "gbk").encode("gbk"),
        UNUSUAL_HEADERS + DATE + generate_ham(2),
        b"Received: from far (far [192.0.2.7])\n\tby near with ESMTP\n" + DATE + generate_ham(3),
        DATE
        + generate_ham(4)
        + b".\n..dots\nX-Spam-Flag: YES\n\n"
        + b"y" * 3000
        + b"\nlong enough\n" * 30_000,
        DATE + generate_ham(5).partition(b"\n\n")[0] + b"\n",
        DATE + generate_ham(6).replace(b"\n\n", b"\n\n\n\n"),
    ):
        stored, event = servers.send_message(raw), events.pop()
        assert convert_to_crlf(raw) in stored
        trained_filter.classify_and_tag(convert_to_crlf(raw), "alice", "test")
        assert event.analyzed_message.parsed_message == events.pop().analyzed_message.parsed_message
        assert (
            event.result == trained_filter.classify(raw, "alice") == trained_filter.classify(stored, "alice")
        )
        assert trained_filter.read_signed_verdict(stored).verdict == event.result.verdict

    # Postfix repairs these messages before it passes them to the milter.
    for raw in (
        b"",
        b"no header at all\n",
        b"Subject: a\nstray line\n\ntext\n",
        b"Bcc: b\nTo : c\n\n\0\r.\n",
    ):
        assert trained_filter.read_signed_verdict(servers.send_message(raw)), raw


def test_forged_tags_are_removed(servers, trained_filter):
    stored = servers.send_message(FORGED_HEADERS + DATE + generate_ham(1))
    assert find_tags(stored) == [b"X-NBFilter-Verdict: ham", b"X-Spam-Status: No"]
    assert stored.endswith(convert_to_crlf(b"X-Kept: 1\n" + DATE + generate_ham(1)))
    assert trained_filter.read_signed_verdict(stored)
    for forged_header in (b"X-Spam-Flag: YES\n" * 1000, b"X-NBFilter-%s: 1\n" % (b"a" * 1100)):
        assert forged_header[:16] not in servers.send_message(forged_header + DATE + generate_ham(1))


def test_single_recipient_gets_user_verdict_and_several_get_global_verdict(servers, trained_filter):
    raw = DATE + generate_ham(1)
    trained_filter.learn(raw, "spam", "bob")
    aborted_transaction = ("MAIL FROM:<张三@example.org> SMTPUTF8", "RCPT TO:<李四@example.test>", "RSET")
    assert [servers.client.send_command(command).code for command in aborted_transaction] == [250, 250, 250]
    delivered = [
        servers.send_message(raw, *recipients) for recipients in ([BOB], [ALICE], [ALICE, BOB], [BOB, ALICE])
    ]
    assert [b"X-Spam-Flag: YES" in stored for stored in delivered] == [True, False, False, False]


def test_oversized_message_is_delivered_untagged(servers):
    raw = DATE + generate_spam(1) + b"and more\n" * 150_000
    stored = servers.send_message(FORGED_HEADERS + raw)
    assert stored.endswith(convert_to_crlf(raw))
    assert find_tags(stored) == []
    assert b"X-Spam-Flag: YES" in find_tags(servers.send_message(DATE + generate_spam(1)))


def test_mail_is_deferred_until_the_daemon_starts(server_root, tmp_path, trained_filter):
    with SmtpSink(is_lmtp=True) as sink, Postfix(server_root, "milter", sink.address) as postfix:
        with SmtpClient(postfix.smtp_address) as client:
            assert client.send_command("MAIL FROM:<>").code == 451
        daemon = DaemonProcess(tmp_path, "--milter", postfix.filter_address, config="[proxy]\nworkers = 1")
        with daemon, SmtpClient(postfix.smtp_address) as client:
            assert client.send_message(generate_spam(1)) == [250]
        postfix.wait_until_empty()
    assert trained_filter.read_signed_verdict(sink.messages[0].data).verdict == "spam"
    assert "via=milter" in daemon.log
