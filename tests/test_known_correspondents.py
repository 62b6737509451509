"""Mail that relates to a user's sent mail is never spam, and forgeries gain nothing."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from nbfilter import Filter
from nbfilter.config import FilterSettings
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from nbfilter.training import retention
from nbfilter.watcher.index import INDEX_FILENAME
from tests.support.maildir import (
    create_maildir,
    deliver_message,
    is_watcher_idle,
    list_messages,
    move_message,
    read_messages,
)
from tests.support.samples import train_on_samples
from tests.support.smtp import SmtpClient
from tests.support.state import assert_model_matches_log, get_model, refit_model

USER, OWN_ADDRESS, FRIEND = "robin", "robin@example.test", "jo@example.net"
REPLY_HEADER = "In-Reply-To: <sent-1@example.test>\n"
INBOUND_HOP = "Received: from a.example (a.example [203.0.113.5])\n\tby mx.example.test with ESMTPS id 1\n"
SUBMISSION_HOP = INBOUND_HOP.replace("ESMTPS", "ESMTPSA")


def compose_sent(recipient=FRIEND, index=1, headers="", sender=OWN_ADDRESS):
    return (
        f"{headers}From: Robin <{sender}>\nTo: {recipient}\nMessage-ID: <sent-{index}@example.test>\n"
        "Subject: Saturday\n\nShall we walk along the river?\n"
    ).encode()


def compose_spam(sender=FRIEND, headers="", seed=1):
    """Return a message from `sender` that scores as spam."""
    more_text = b"".join(generate_spam(index).partition(b"\n\n")[2] for index in range(5))
    return f"{headers}From: {sender}\n".encode() + generate_spam(seed).partition(b"\n")[2] + more_text


def compose_bounce(message_id):
    return compose_spam("MAILER-DAEMON@mx.example.net") + f"\nMessage-ID:\n <{message_id}>\n".encode()


def get_verdict(mail_filter, raw, user=USER):
    return mail_filter.classify(raw, user).verdict


@pytest.fixture(scope="module")
def trained_state(tmp_path_factory):
    with Filter.open(tmp_path_factory.mktemp("trained")) as opened:
        train_on_samples(opened)
    return opened.state_directory


@pytest.fixture
def mail_filter(tmp_path, trained_state):
    shutil.copytree(trained_state, tmp_path / "state")
    with Filter.open(tmp_path / "state", FilterSettings(trusted_servers=("mx.example.test",))) as opened:
        assert opened.learn_sent(
            compose_sent(headers='Cc: "Lee, A" <Lee@example.net>\nBcc: b@x.example\n'), USER
        )
        yield opened


@pytest.mark.parametrize(
    ("raw", "expected_reason"),
    [
        (compose_spam(), "known correspondent"),
        (compose_spam("lee@example.net"), "known correspondent"),
        (compose_spam("b@x.example"), "known correspondent"),
        (compose_spam("other@example.net", REPLY_HEADER), "reply"),
        (compose_spam("other@example.net", "References: <a@b>\n\t<sent-1@example.test> <c@d>\n"), "reply"),
        (compose_bounce("sent-1@example.test"), "bounce"),
        (compose_bounce("sent-1@example.test").replace(b"\n", b"\r\n"), "bounce"),
    ],
)
def test_related_mail_is_ham_for_only_that_user(mail_filter, raw, expected_reason):
    result = mail_filter.explain(raw, USER).result
    assert result.verdict == "ham"
    assert expected_reason in result.reason
    assert mail_filter.classify_and_tag(raw, USER, "pipe").result == result
    assert get_verdict(mail_filter, raw, "ann") == "spam"


@pytest.mark.parametrize(
    "raw",
    [
        compose_spam(OWN_ADDRESS),
        compose_spam(OWN_ADDRESS, REPLY_HEADER),
        compose_spam("robin+notes@example.test"),
        compose_spam("alias@example.test", "Delivered-To: alias@example.test\n"),
        compose_spam("other@example.net", "In-Reply-To: <unknown@example.test>\n"),
        compose_spam("other@example.net") + b"Message-ID: <sent-1@example.test>\n",
        compose_spam(f'"{FRIEND}" <other@example.net>'),
        compose_bounce("unknown@example.test"),
    ],
)
def test_forgeries_gain_nothing(mail_filter, raw):
    recipients = f"{OWN_ADDRESS}, robin+notes@example.test, alias@example.test"
    assert mail_filter.learn_sent(compose_sent(recipients, 2), USER)
    assert get_verdict(mail_filter, raw) == "spam"


def test_correspondent_that_becomes_an_own_address_stops_counting(mail_filter):
    mail_filter.learn_sent(compose_sent("lee@example.net", 2, sender=FRIEND), USER)
    assert get_verdict(mail_filter, compose_spam()) == "spam"


@pytest.mark.parametrize(
    ("raw", "is_recorded"),
    [
        (compose_sent(index=2, headers=SUBMISSION_HOP), True),
        (compose_sent(index=2, headers=INBOUND_HOP), False),
        (compose_sent(index=2, headers=INBOUND_HOP + SUBMISSION_HOP), False),
        (compose_sent(index=2, headers="Auto-Submitted: auto-replied\n"), False),
        (compose_sent(index=2, headers="X-NBFilter-Verdict: spam\n"), False),
        (compose_sent(OWN_ADDRESS, 2, sender="promo@example.net"), False),
        (b"\xff\0", False),
    ],
)
def test_only_mail_that_the_user_wrote_is_recorded(mail_filter, raw, is_recorded):
    assert mail_filter.learn_sent(raw, USER) == is_recorded
    reply = compose_spam("other@example.net", "In-Reply-To: <sent-2@example.test>\n")
    assert get_verdict(mail_filter, reply) == ("ham" if is_recorded else "spam")


def test_junking_a_sender_ends_protection_until_it_is_undone(mail_filter):
    junked = [compose_spam(seed=seed) for seed in (2, 3)]
    for raw in junked:
        mail_filter.learn(raw, "spam", USER)
    for raw in junked:
        assert get_verdict(mail_filter, compose_spam()) == "spam"
        assert get_verdict(mail_filter, compose_spam(headers=REPLY_HEADER)) == "spam"
        mail_filter.forget(raw, USER)
    assert get_verdict(mail_filter, compose_spam()) == "ham"


def test_junked_backscatter_does_not_affect_real_bounces(mail_filter):
    for index in range(30):
        mail_filter.learn(compose_bounce(f"{index}@bulk.example"), "spam", USER)
    assert get_verdict(mail_filter, compose_bounce("30@bulk.example")) == "spam"
    assert get_verdict(mail_filter, compose_bounce("sent-1@example.test")) == "ham"


def test_only_a_trusted_dmarc_failure_ends_protection(mail_filter):
    header = "Authentication-Results: mx.example.test; dmarc=fail header.from=example.net\n"
    forged = compose_spam(headers=header + INBOUND_HOP + REPLY_HEADER)
    assert get_verdict(mail_filter, forged) == "spam"
    mail_filter.learn(forged, "spam", USER)
    assert get_verdict(mail_filter, compose_spam(headers=INBOUND_HOP + header)) == "ham"


def test_labels_and_rules_take_precedence(mail_filter):
    gtube = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X\n"
    assert get_verdict(mail_filter, compose_spam() + gtube) == "spam"
    mail_filter.learn(bounce := compose_bounce("sent-1@example.test"), "spam", USER)
    assert get_verdict(mail_filter, bounce) == "spam"


def test_entries_survive_refit_and_restore_and_are_erased_with_the_user(mail_filter, tmp_path):
    refit_model(mail_filter)
    assert_model_matches_log(mail_filter)
    assert mail_filter.create_backup(tmp_path / "backup") == sum(mail_filter.get_example_counts().values())
    with Filter.open(mail_filter.state_directory) as other_filter:
        assert get_verdict(other_filter, compose_spam()) == "ham"
        assert mail_filter.forget_user(USER) == 0
        other_filter.refresh()
        assert get_verdict(other_filter, compose_spam()) == "spam"
    mail_filter.restore_backup(tmp_path / "backup")
    assert get_verdict(mail_filter, compose_spam()) == "ham"


def test_entries_are_bounded_and_do_not_displace_examples_or_cause_refits(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "MAX_SENT_ENTRIES_PER_TASK", 100)
    with Filter.open(tmp_path / "state", FilterSettings(max_lessons=150)) as mail_filter:
        train_on_samples(mail_filter)
        refit_model(mail_filter)
        mail_filter.refit_if_due()
        example_count, fit = mail_filter.get_status().example_count, get_model(mail_filter).fit
        for start in (0, 100):
            indices = range(start, start + 100)
            mail_filter.learn_sent_many(
                [compose_sent(f"{index}@example.net", index) for index in indices], USER
            )
            mail_filter.refit_if_due()
            mail_filter.refit_if_due()
        assert get_model(mail_filter).fit.sequence_number == fit.sequence_number
        mail_filter.learn(generate_ham(999), "ham")
        assert mail_filter.get_status().example_count == example_count + 1
        verdicts = [get_verdict(mail_filter, compose_spam(f"{index}@example.net")) for index in (99, 100)]
        assert verdicts == ["spam", "ham"]
        monkeypatch.setattr(retention, "MAX_SENT_ENTRIES", 20)
        mail_filter.learn_sent(compose_sent(), USER)
        assert get_model(mail_filter).sent_entry_count == 20
        assert get_verdict(mail_filter, compose_spam()) == "ham"


def test_train_sent_command(cli, trained_filter, tmp_path):
    (sent_path := tmp_path / "sent.eml").write_bytes(compose_sent())
    (reply_path := tmp_path / "reply.eml").write_bytes(compose_spam())
    options = ("--state", trained_filter.state_directory)
    assert "1 new sent message of 1" in cli("train", "--sent", sent_path, *options).out
    assert "0 new sent messages of 1" in cli("train", "--sent", sent_path, *options).out
    assert "known correspondent" in cli("explain", reply_path, "--user", USER, *options).out


def test_daemon_learns_from_sent_history_and_new_sent_mail(trained_filter, tmp_path):
    maildir = create_maildir(tmp_path / USER, ".Junk", ".Sent")
    template, state = tmp_path / "{user}", trained_filter.state_directory
    deliver_message(maildir, compose_sent(), ".Sent", flags="S", age=10**8)

    def wait_until_idle():
        wait_until(lambda: is_watcher_idle(state, template), "the watcher to be idle")

    def count_messages():
        wait_until_idle()
        return len(list_messages(maildir)), len(list_messages(maildir, ".Junk"))

    with DaemonProcess(tmp_path, "--maildir", template, config="[proxy]\nworkers = 1") as daemon:
        deliver_message(maildir, compose_sent("lee@example.net", 2), ".Sent", flags="S")
        wait_until_idle()
        with SmtpClient(daemon.address) as client:
            for sender in (FRIEND, "stranger@example.net"):
                assert client.send_message(compose_spam(sender), recipients=[OWN_ADDRESS]) == [250]
        deliver_message(maildir, compose_spam("lee@example.net"))
        tagged_for_global_user = trained_filter.classify_and_tag(compose_spam(seed=2), None, "milter")
        assert tagged_for_global_user.result.verdict == "spam"
        deliver_message(maildir, bytes(tagged_for_global_user))
        assert count_messages() == (3, 1)
        assert b"stranger@" in read_messages(maildir, ".Junk")[0]

        path = next(path for path in list_messages(maildir) if b"lee@" in path.read_bytes())
        path = move_message(path, maildir, ".Junk")
        wait_until_idle()
        deliver_message(maildir, compose_spam("lee@example.net", seed=3))
        assert count_messages() == (2, 3)
        move_message(path, maildir, "")
        wait_until_idle()
        deliver_message(maildir, compose_spam("lee@example.net", seed=4))
        assert count_messages() == (4, 2)

    # An index of the previous release has the files of Sent without an action, and no record of this scan.
    trained_filter.forget_user(USER)
    assert get_verdict(trained_filter, compose_spam()) == "spam"
    with closing(sqlite3.connect(state / INDEX_FILENAME)) as index, index:
        index.execute("DELETE FROM started WHERE pattern = ?", (b"sent",))
    with DaemonProcess(tmp_path, "--maildir", template, config="[proxy]\nworkers = 1"):
        wait_until(lambda: get_verdict(trained_filter, compose_spam()) == "ham", "the history of Sent")
