"""End to end: Postfix, the real daemon, Dovecot with its Sieve rule, and an IMAP client."""

import re
from contextlib import ExitStack
from types import SimpleNamespace

import dkim
import pytest

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot import Dovecot
from tests.servers.postfix import Postfix
from tests.servers.verifiers import generate_key
from tests.support.maildir import deliver_message, list_messages
from tests.support.smtp import SmtpClient

ALICE, BOB, NOBODY, SENDER = (f"{name}@example.test" for name in ("alice", "bob", "nobody", "carol"))
DATE = b"Date: Mon, 4 Jan 2027 10:00:00 +0000\n"
FORGED_HEADERS = b"X-Spam-Flag: YES\nx-spam-flag:\n\tYES\nX-NBFILTER-VERDICT: spam\nX-Spam-Status : Yes\n"
LONG_LINE = b"X-Long: " + b"x" * 4992 + b"\n"
NESTED_MESSAGE = """\
From: office@example.org
To: alice@example.test
Subject: Minutes of the meeting
Message-ID: <nested@example.org>
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary=outer

--outer
Content-Type: multipart/alternative; boundary=inner

--inner
Content-Type: text/plain; charset=utf-8
Content-Transfer-Encoding: 8bit

会议记录\x20\x20
.
..and a line of dots
--inner
Content-Type: text/html

<p>The minutes</p>
--inner--
--outer
Content-Type: message/rfc822

X-Spam-Flag: YES
Subject: attached

From the archive.
--outer--
""".encode()


@pytest.fixture
def start_servers(tmp_path, server_root, trained_filter):
    def start_servers(deployment):
        (server_root / "dovecot").mkdir()
        dovecot = stack.enter_context(Dovecot(server_root / "dovecot"))
        for user in ("alice", "bob"):
            dovecot.login(user).select_folder("INBOX")  # creates the maildir
        postfix = stack.enter_context(Postfix(server_root / "postfix", deployment, dovecot.lmtp_address))
        relay = (
            f"lmtp://{dovecot.root}/run/lmtp"
            if deployment == "lmtp"
            else f"smtp://{postfix.reinjection_address}"
        )
        options = ("--listen", postfix.filter_address, "--relay", relay, "--maildir", dovecot.maildir_pattern)
        daemon = stack.enter_context(DaemonProcess(tmp_path, *options, config="[proxy]\nworkers = 1"))
        return SimpleNamespace(dovecot=dovecot, postfix=postfix, daemon=daemon)

    with ExitStack() as stack:
        yield start_servers


def send_message(servers, raw, *recipients):
    with SmtpClient(servers.postfix.smtp_address) as client:
        assert client.send_message(raw, SENDER, recipients) == [250]
    servers.postfix.wait_until_empty()


def fetch_folder(servers, user, folder="INBOX"):
    imap = servers.dovecot.login(user)
    imap.select_folder(folder, readonly=True)
    return [response[b"BODY[]"] for response in imap.fetch(imap.search(), ["BODY.PEEK[]"]).values()]


def sign_message(raw):
    """Return `raw` with a DKIM signature, and a fake DNS function that returns the public key."""
    private_key, txt_record = generate_key()
    raw = raw.replace(b"\n", b"\r\n")
    signature = dkim.sign(raw, b"test", b"example.org", private_key, canonicalize=(b"simple", b"simple"))
    return signature + raw, lambda name, timeout: txt_record.encode()


@pytest.mark.parametrize("deployment", ["after the queue", "before the queue", "lmtp"])
def test_stored_mail_matches_what_was_sent_and_scored(start_servers, trained_filter, deployment):
    servers = start_servers(deployment)
    signed_message, resolve_txt = sign_message(DATE + NESTED_MESSAGE)
    for raw in (
        signed_message,
        FORGED_HEADERS + DATE + generate_ham(1),
        LONG_LINE + DATE + generate_ham(2),
        DATE + generate_spam(1),
    ):
        send_message(servers, raw, ALICE)

    # Once the watcher has tagged a later message, it has processed the earlier ones.
    maildir = servers.dovecot.get_maildir("alice")
    untagged = deliver_message(maildir, generate_ham(3))
    wait_until(lambda: not untagged.exists() and len(list_messages(maildir)) == 4, "the watcher to tag")
    nested, forged, long_line, _ = fetch_folder(servers, "alice")
    [junk] = fetch_folder(servers, "alice", "Junk")

    assert nested.endswith(signed_message)
    assert dkim.verify(nested, dnsfunc=resolve_txt)
    assert not dkim.verify(nested.replace(b"The minutes", b"The seconds"), dnsfunc=resolve_txt)
    assert re.findall(rb"(?im)^x-(?:spam-|nbfilter-v).*?:\s*\w+", forged) == [
        b"X-NBFilter-Verdict: ham",
        b"X-Spam-Status: No",
    ]
    assert LONG_LINE.replace(b"\n", b"\r\n") in long_line
    for stored in (nested, forged, long_line, junk):
        result, hash_prefix = trained_filter.classify(stored, "alice"), compute_content_hash(stored)[:6].hex()
        assert trained_filter.read_signed_verdict(stored).verdict == result.verdict
        [log_fields] = re.findall(f"message={hash_prefix} via=(.*)", servers.daemon.log)
        assert log_fields.endswith(f"tp user='alice' verdict={result.verdict} score={result.score:.4f}")


def test_each_recipient_gets_own_verdict_and_reply(start_servers, trained_filter):
    def generate_newsletter(index):
        text = f"This week in the garden: prune the roses, sow the beans, order seeds. Issue {index}."
        return DATE + compose_message("news@garden.example", "Garden weekly", text, index)

    servers = start_servers("lmtp")
    for index in range(3):
        trained_filter.learn(generate_newsletter(index), "ham", user="alice")
        trained_filter.learn(generate_newsletter(index), "spam", user="bob")
    send_message(servers, generate_newsletter(9), ALICE, NOBODY, BOB)

    [inbox_copy], [junk_copy], [bounce] = (
        fetch_folder(servers, "alice"),
        fetch_folder(servers, "bob", "Junk"),
        fetch_folder(servers, "carol"),
    )
    assert b"X-NBFilter-Verdict: spam" not in inbox_copy
    assert b"X-NBFilter-Verdict: spam" in junk_copy
    assert fetch_folder(servers, "alice", "Junk") == fetch_folder(servers, "bob") == []
    assert re.findall(rb"Final-Recipient: rfc822; (\S+)", bounce) == [NOBODY.encode()]


def test_mail_is_queued_while_dovecot_is_unreachable(start_servers):
    servers = start_servers("lmtp")
    socket_path = servers.dovecot.root / "run/lmtp"
    renamed_socket = socket_path.rename(socket_path.with_name("renamed_socket"))
    with SmtpClient(servers.postfix.smtp_address) as client:
        assert client.send_message(generate_ham(1), SENDER, [ALICE, BOB]) == [250]
    servers.postfix.wait_until_deferred()
    renamed_socket.rename(socket_path)
    servers.postfix.flush_queue()
    servers.postfix.wait_until_empty()
    assert [len(fetch_folder(servers, user)) for user in ("alice", "bob", "carol")] == [1, 1, 0]
