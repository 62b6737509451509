"""Debian's spamc as the client. It is built without -z."""

import os
import re
import subprocess
from contextlib import ExitStack, closing
from functools import partial

import pytest

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.spamd import SpamdServer
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.spamd.running import RunningServer


def run_spamc(port, raw, *options):
    command = ["spamc", "-F", "/dev/null", "-d", "127.0.0.1", "-p", str(port), "-s", "9000000", *options]
    process = subprocess.run(command, input=raw, capture_output=True, timeout=30)
    return process.returncode, process.stdout


@pytest.fixture
def start_spamd(trained_filter):
    def start_spamd(**settings):
        spamd = stack.enter_context(closing(RunningServer(SpamdServer, trained_filter, **settings)))
        return spamd.listener.getsockname()[1]

    with ExitStack() as stack:
        yield start_spamd


@pytest.fixture
def spamc(start_spamd):
    return partial(run_spamc, start_spamd())


def test_points_and_exit_status_match_the_verdict(spamc):
    for raw, verdict in (
        (generate_spam(1), b"SPAM"),
        (generate_ham(1), b"HAM"),
        (generate_spam(1, "zh"), b"UNSURE"),
    ):
        status, points = spamc(raw, "-c")
        assert status == (verdict == b"SPAM") == (float(points.removesuffix(b"/5.0\n")) >= 5)
        assert spamc(raw, "-E")[0] == status
        assert spamc(raw, "-y") == (0, b"NBFILTER_" + verdict)
    assert spamc(b"", "-K")[0] == 0


def test_report_options_explain_the_verdict(spamc):
    for raw, option, label in (
        (generate_spam(1), "-r", b"spam"),
        (generate_spam(1), "-R", b"spam"),
        (generate_ham(1), "-R", b"ham"),
    ):
        status, report = spamc(raw, option)
        assert status == 0
        assert re.match(rb"\S+/5.0\nnbfilter: %s, .*Most like %s:\n" % (label, label), report, re.DOTALL)
    assert spamc(generate_ham(1), "-r") == (0, b"")


@pytest.mark.parametrize("options", [(), ("--headers",)])
def test_message_is_returned_unchanged_after_the_tags(spamc, trained_filter, options):
    for raw in (
        generate_spam(1),
        generate_ham(1, "zh").replace(b"\n", b"\r\n"),
        generate_ham(2) + b"\1\xff" * 400_000,
        b"Subject: mixed line ends\n\r\nfirst\n\nsecond",
        b"\nno headers\n\nat all\n",
    ):
        status, tagged = spamc(raw, "-x", *options)
        assert status == 0
        assert re.fullmatch(rb"(X-(NBFilter|Spam)-.*\n){4,5}", tagged.removesuffix(raw))
        assert trained_filter.read_signed_verdict(tagged).verdict == trained_filter.classify(raw).verdict
    assert b"YES" not in spamc(b"x-spam-flag:\n YES\n" + generate_ham(1), *options)[1]


def test_body_with_nul_is_not_damaged(spamc):
    raw = generate_ham(1) + b"before\0after\n"
    assert spamc(raw, "-x")[1].endswith(b"NBFILTER_HAM\n" + raw)
    assert spamc(raw, "--headers") == (0, raw)


def test_learn_and_forget_change_the_verdict(spamc):
    changed_reply, unchanged_reply = (
        (0, b"Message successfully un/learned\n"),
        (0, b"Message was already un/learned\n"),
    )
    assert [spamc(generate_ham(1), "-L", "spam") for _ in range(2)] == [changed_reply, unchanged_reply]
    assert spamc(generate_ham(1), "-c")[0] == 1
    assert [spamc(generate_ham(1), "-L", "forget") for _ in range(2)] == [changed_reply, unchanged_reply]
    assert spamc(generate_ham(1), "-c")[0] == 0
    assert spamc(generate_spam(1), "-L", "ham") == changed_reply
    assert spamc(generate_spam(1), "-c")[0] == 0


def test_failure_loses_no_mail_and_trains_nothing(start_spamd, trained_filter):
    spamc = partial(run_spamc, start_spamd(learn=False, max_message_mb=1))
    large_message = generate_spam(1) + b"more\n" * 300_000
    assert spamc(large_message) == (0, large_message)
    assert spamc(large_message, "-x") == (os.EX_IOERR, b"")
    assert spamc(generate_ham(1), "-L", "spam") == (os.EX_IOERR, b"")
    assert trained_filter.get_user_label(compute_content_hash(generate_ham(1))) is None
