"""Postfix with Rspamd as its milter, and the real daemon behind both."""

import re

import dkim
import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.servers.postfix import Postfix
from tests.servers.recipes import read_recipe
from tests.servers.rspamd import FLAGGED_CLIENT, REJECTED_CLIENT, run_rspamd
from tests.servers.verifiers import generate_key
from tests.support.smtp import SmtpClient, SmtpSink

OTHER_CLIENT = "192.0.2.1"
FORGED_HEADERS = (
    b"X-Spam: Yes\nx-spam:\n Yes\nX-Spam : Yes\nX-Spam: Yes\nX-Spam-Flag: YES\n"
    b"=?utf-8?q?X-Spam?=: Yes\n=?utf-8?q?X-Spam:_Yes?=\n"
)


def send_from(postfix, client_address, raw, sender="sender@example.org"):
    """Send `raw` over loopback, with XCLIENT making it appear to come from `client_address`."""
    with SmtpClient(postfix.smtp_address) as client:
        assert client.send_command(f"XCLIENT ADDR={client_address}").code == 220
        client.greet("EHLO")
        return client.send_message(raw, sender)


def get_points(raw):
    return float(re.search(rb"X-Spam-Status: \w+, score=(\S+)", raw)[1])


@pytest.mark.parametrize("deployment", ["lmtp", "after the queue"])
def test_rspamd_keeps_its_checks_and_signing_and_only_its_own_verdict_counts(
    server_root, tmp_path, trained_filter, deployment
):
    def deliver_from(*arguments):
        assert send_from(postfix, *arguments) == [250]
        postfix.wait_until_empty()
        return sink.messages.pop().data

    private_key, txt_record = generate_key()
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/rspamd.toml").write_text(read_recipe("/etc/nbfilter/rules/rspamd.toml"))
    with run_rspamd(server_root / "rspamd", private_key) as milter, SmtpSink(is_lmtp=True) as sink:
        main_cf = read_recipe("main.cf: Rspamd first", {"11332": milter.port})
        main_cf += "smtpd_authorized_xclient_hosts = 127.0.0.1"
        postfix = Postfix(server_root / "postfix", deployment, sink.address, main_cf)
        relay = sink.relay if deployment == "lmtp" else f"smtp://{postfix.reinjection_address}"
        options = ("--listen", postfix.filter_address, "--relay", relay)
        with postfix, DaemonProcess(tmp_path, *options, config="[proxy]\nworkers = 1"):
            plain = deliver_from(OTHER_CLIENT, generate_ham(1))
            flagged = deliver_from(FLAGGED_CLIENT, generate_ham(1))
            forged = deliver_from(OTHER_CLIENT, FORGED_HEADERS + generate_ham(1))
            spam = deliver_from(OTHER_CLIENT, generate_spam(1))
            outgoing = re.sub(rb"(?m)^From: .*", b"From: bob@example.test", generate_ham(2))
            signed = deliver_from("127.0.0.1", outgoing, "bob@example.test")
            assert send_from(postfix, REJECTED_CLIENT, generate_ham(1)) == [554]

    assert [b"RSPAMD_SPAM" in raw for raw in (plain, flagged, forged, spam)] == [False, True, False, False]
    assert get_points(flagged) == pytest.approx(get_points(plain) + 4, abs=0.5)
    assert [b"X-Spam-Flag: YES" in raw for raw in (plain, forged, spam)] == [False, False, True]
    assert dkim.verify(signed, dnsfunc=lambda name, timeout: txt_record.encode())
    assert trained_filter.read_signed_verdict(signed)
    # With its classifier enabled, Rspamd would log that it has no Redis server for BAYES_SPAM.
    assert "BAYES" not in (server_root / "rspamd/rspamd.log").read_text()
