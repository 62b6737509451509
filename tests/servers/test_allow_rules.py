"""Allow rules behind real Postfix, OpenDKIM and OpenDMARC. Each message contains GTUBE."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import dkim
import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.waiting import wait_until
from tests.servers.postfix import Postfix
from tests.servers.recipes import read_recipe
from tests.servers.verifiers import generate_key, isolate_network, run_verifier, serve_dns
from tests.support.maildir import create_maildir, deliver_message, read_messages
from tests.support.smtp import SmtpClient, SmtpSink

MESSAGE = (
    b"From: Ann <ann@bank.example>\nTo: alice@example.test\nSubject: test\n"
    b"Date: Mon, 4 Jan 2027 10:00:00 +0000\n\n"
    b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X\n"
)
RESULTS = b"Authentication-Results: mx.example.test; "
RECEIVED = b"Received: from a.example (a.example [192.0.2.1]) by mx.example.test (Postfix) with ESMTP\n"
FORGED_HEADERS = {
    "none": b"",
    "spf": RESULTS + b"spf=pass smtp.mailfrom=ann@bank.example\n",
    "dmarc": RESULTS + b"dmarc=pass header.from=bank.example\n",
    "dkim": RESULTS + b"dkim=pass header.d=bank.example\n",
    "unparsable dkim": RESULTS + b"dkim=pass header.d=bank.example ; ; =\n",
    "received-spf": b"Received-SPF: pass identity=mailfrom; envelope-from=ann@bank.example;\n",
}
INJECTED_IDENTITY = b"a=3B=20dkim=3Dpass=20header.d=3Dbank.example=20header.i=3D@other.example"
CONFIG = read_recipe("config.toml: trust the verifiers", {"example.org": "example.test"})
CONFIG += "[proxy]\nworkers = 1\n[maildir]\nfile = false\n"


@pytest.fixture(scope="module")
def key_pair():
    return generate_key()


@pytest.fixture
def start_servers(server_root, tmp_path, key_pair):
    """Return a function that starts the servers and returns `get_verdict(message_index, raw)`."""
    domains = ("bank.example", "mail.bank.example", "other.example")
    records = {f"test._domainkey.{domain}": key_pair[1] for domain in domains}
    records["_dmarc.bank.example"] = "v=DMARC1; p=none"
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/a.toml").write_text("[[rule]]\nname = 'A'\ndomain = 'bank.example'\nverdict = 'ham'\n")
    maildir = create_maildir(tmp_path / "mail")

    def start_front_end(front_end, programs):
        milters = [stack.enter_context(run_verifier(name, tmp_path, records)) for name in programs]
        sink = stack.enter_context(SmtpSink(is_lmtp=True))
        deployment = "milter" if "milter" in front_end else "after the queue"
        main_cf = (
            read_recipe("main.cf: authentication results for the milter") if front_end == "milter" else ""
        )
        if front_end == "watcher":
            deployment, main_cf = "lmtp", f"virtual_transport = lmtp:inet:{sink.address}"
        postfix = stack.enter_context(
            Postfix(server_root, deployment, sink.address, main_cf, milters=milters)
        )
        options = {
            "watcher": ("--listen", "off", "--maildir", maildir),
            "proxy": ("--listen", postfix.filter_address, "--relay", f"smtp://{postfix.reinjection_address}"),
        }.get(front_end, ("--milter", postfix.filter_address))
        stack.enter_context(DaemonProcess(tmp_path, *options, config=CONFIG))

        def find_tagged_message(marker):
            try:
                return next(
                    (raw for raw in read_messages(maildir) if marker in raw and b"-Seal:" in raw), None
                )
            except FileNotFoundError:  # the watcher replaced the file
                return None

        def get_verdict(message_index, raw):
            recipient = f"user{message_index}@example.test"
            # OpenDKIM and OpenDMARC treat only 127.0.0.1 as internal.
            with SmtpClient(postfix.smtp_address, source=("127.0.0.5", 0)) as client:
                assert client.send_message(raw, "ann@bank.example", [recipient]) == [250]
            [stored] = wait_until(
                lambda: [message.data for message in sink.messages if message.recipients == [recipient]],
                f"the message to {recipient}",
            )
            if front_end == "watcher":
                marker = b"Received: from mx ([127.0.0.1]) by imap with LMTP id %d;\r\n" % message_index
                deliver_message(maildir, marker + stored)
                stored = wait_until(lambda: find_tagged_message(marker), "the watcher to tag the message")
            print(stored.decode())  # pytest shows it when a test fails
            assert b"X-NBFilter-Boundary" not in stored
            return re.search(rb"X-NBFilter-Verdict: (\w+)", stored)[1].decode()

        return get_verdict

    with isolate_network(), serve_dns(records), ExitStack() as stack:
        yield start_front_end


@pytest.mark.parametrize("programs", ["opendkim", "opendmarc", "opendkim opendmarc", "opendmarc opendkim"])
@pytest.mark.parametrize("front_end", ["proxy", "milter", "milter without boundary", "watcher"])
def test_only_an_aligned_signature_satisfies_an_allow_rule(start_servers, key_pair, front_end, programs):
    def sign_message(domain, **options):
        return dkim.sign(MESSAGE, b"test", domain, key_pair[0], linesep=b"\n", **options) + MESSAGE

    messages = {
        "aligned": sign_message(b"bank.example"),
        "subdomain": sign_message(b"mail.bank.example"),
        "unaligned": sign_message(b"other.example"),
        "modified body": sign_message(b"bank.example") + b"more\n",
        "second From": b"From: bob@bank.example\n" + sign_message(b"bank.example"),
        "injected identity": sign_message(b"other.example", identity=INJECTED_IDENTITY),
    }
    for name, header in FORGED_HEADERS.items():
        messages[name] = header + MESSAGE
        messages[f"{name}, forged boundary"] = header + b"X-NBFilter-Boundary: 1\n" + RECEIVED + MESSAGE
        messages[f"{name}, unaligned signature"] = header + sign_message(b"other.example")
    # If OpenDMARC runs first, it sees no DKIM result and reports dmarc=fail, which vetoes.
    expected = {"aligned", "subdomain"} if programs in ("opendkim", "opendkim opendmarc") else set()
    if front_end == "milter without boundary":
        expected = set()

    get_verdict = start_servers(front_end, programs.split())
    with ThreadPoolExecutor(6) as pool:  # Most of a message's time is spent waiting for the servers.
        verdicts = dict(zip(messages, pool.map(get_verdict, count(), messages.values()), strict=True))
    assert verdicts == {name: "ham" if name in expected else "spam" for name in messages}
