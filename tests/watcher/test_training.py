"""The training that each user action causes, with a real watcher and maildir."""

import pytest

from nbfilter.errors import StateError
from nbfilter.feedback.policy import APPEND_GRACE_SECONDS
from nbfilter.feedback.state import DAY_SECONDS
from nbfilter.maildir.delivery import MaildirDelivery
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import (
    copy_message,
    create_maildir,
    deliver_message,
    list_messages,
    move_by_append,
    move_by_copy,
    move_message,
    read_messages,
    set_flags,
)

SPAM, HAM = ("spam", "person"), ("ham", "person")
INFERRED_SPAM, INFERRED_HAM = ("spam", "inferred"), ("ham", "inferred")
for_each_move_method = pytest.mark.parametrize("move_method", [move_message, move_by_copy, move_by_append])


def deliver_and_wait(watcher, raw, expected_folder=""):
    deliver_message(watcher.maildir, raw)
    watcher.wait_until_idle()
    (path,) = list_messages(watcher.maildir, expected_folder)
    return path


@for_each_move_method
@pytest.mark.parametrize("tag", [True, False])
def test_move_to_junk_trains_spam_and_move_back_cancels_it(watcher, maildir, move_method, tag):
    watcher.start(tag=tag)
    junk_path = move_method(deliver_and_wait(watcher, generate_ham(1)), maildir, ".Junk")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) == SPAM
    restored_path = move_method(junk_path, maildir, "")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) is None
    assert list_messages(maildir) == [restored_path]


@for_each_move_method
def test_moves_during_downtime_train(watcher, maildir, move_method):
    watcher.start()
    missed, filed = (
        deliver_and_wait(watcher, generate_ham(1)),
        deliver_and_wait(watcher, generate_spam(1), ".Junk"),
    )
    watcher.stop()
    move_method(missed, maildir, ".Junk")
    restored_path = move_method(filed, maildir, "")
    watcher.start()
    assert (watcher.find_label(generate_ham(1)), watcher.find_label(generate_spam(1))) == (SPAM, HAM)
    assert list_messages(maildir) == [restored_path]


@pytest.mark.parametrize("tag", [True, False])
def test_copy_appended_from_junk_trains_ham_once_its_source_is_deleted(watcher, maildir, tag):
    watcher.start(tag=tag)
    filed = deliver_and_wait(watcher, generate_spam(1), ".Junk")
    appended = deliver_and_wait(watcher, filed.read_bytes())
    assert watcher.find_label(generate_spam(1)) is None
    set_flags(filed, "T")
    watcher.advance_clock(2 * APPEND_GRACE_SECONDS)
    assert watcher.find_label(generate_spam(1)) == HAM
    assert list_messages(maildir) == [appended]


def test_copy_to_junk_trains_spam_before_the_expunge(watcher, maildir):
    watcher.start()
    copy_message(deliver_and_wait(watcher, generate_ham(1)), maildir, ".Junk")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) == SPAM


@pytest.mark.parametrize("tag", [True, False])
def test_second_delivery_does_not_train_ham(watcher, maildir, tag):
    watcher.start(tag=tag)
    move_message(deliver_and_wait(watcher, generate_ham(1)), maildir, ".Junk")
    watcher.wait_until_idle()
    deliver_message(maildir, generate_ham(1))
    watcher.advance_clock(2 * APPEND_GRACE_SECONDS)
    assert (len(list_messages(maildir)), len(list_messages(maildir, ".Junk"))) == (0, 2)
    for path in list_messages(maildir, ".Junk"):
        path.unlink()
    watcher.advance_clock(60)
    deliver_and_wait(watcher, generate_ham(1), ".Junk")
    assert watcher.find_label(generate_ham(1)) == SPAM


@pytest.mark.parametrize(
    ("folder", "expected_label"),
    [
        (".Trash", SPAM),
        (".Deleted Items", SPAM),
        (".&XfJSIJZk-", SPAM),
        ("[Gmail]/Bin", SPAM),
        (".Junk.Old", SPAM),
        (".Work", None),
        (".Work.Spam", SPAM),
        (".Archive.2020.Trash", SPAM),
        (".垃圾箱", SPAM),
        (".Archive", HAM),
        (".Keep", HAM),
    ],
)
def test_move_from_junk_trains_ham_only_in_ham_folders(watcher, maildir, folder, expected_label):
    watcher.start(ham_folders=("Keep",))
    junk_path = move_message(set_flags(deliver_and_wait(watcher, generate_ham(1)), "S"), maildir, ".Junk")
    watcher.wait_until_idle()
    move_message(junk_path, create_maildir(maildir, folder), folder)
    watcher.advance_clock(2 * DAY_SECONDS)
    assert watcher.find_label(generate_ham(1)) == expected_label


def test_delivery_to_junk_infers_spam_unless_nbfilter_classified_it(watcher, maildir):
    watcher.start()
    deliver_message(maildir, generate_spam(1), ".Junk")
    deliver_message(
        maildir, bytes(watcher.filter.classify_and_tag(generate_spam(2), None, via="smtp")), ".Junk"
    )
    deliver_message(maildir, generate_spam(3))
    watcher.wait_until_idle()
    assert [watcher.find_label(generate_spam(n)) for n in (1, 2, 3)] == [INFERRED_SPAM, None, None]


def test_spam_moved_to_inbox_before_it_was_read_is_not_filed_again(watcher, maildir):
    watcher.start()
    signed = bytes(watcher.filter.classify_and_tag(generate_spam(1), None, via="smtp"))
    restored_path = move_message(deliver_message(maildir, signed, ".Junk"), maildir, "")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_spam(1)) == HAM
    assert list_messages(maildir) == [restored_path]


def test_mail_read_and_kept_for_a_day_is_ham_until_it_is_trashed(watcher, maildir):
    watcher.start()
    read = set_flags(deliver_and_wait(watcher, generate_ham(1)), "S")
    watcher.advance_clock(DAY_SECONDS / 2)
    assert watcher.find_label(generate_ham(1)) is None
    watcher.stop()
    watcher.start()
    watcher.advance_clock(DAY_SECONDS / 2 + 1)
    assert watcher.find_label(generate_ham(1)) == INFERRED_HAM
    move_message(read, maildir, ".Trash")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) is None


def test_flagging_and_archiving_infer_ham_immediately(watcher, maildir):
    watcher.start()
    move_message(deliver_and_wait(watcher, generate_ham(1)), maildir, ".Archive")
    set_flags(deliver_and_wait(watcher, generate_ham(2)), "F")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) == watcher.find_label(generate_ham(2)) == INFERRED_HAM


def test_unread_mail_does_not_train_in_any_ham_folder(watcher, maildir):
    watcher.start()
    for number, folder in enumerate(["", ".Work", ".Archive"]):
        deliver_message(maildir, generate_ham(number), folder)
    watcher.advance_clock(2 * DAY_SECONDS)
    assert [watcher.find_label(generate_ham(number)) for number in range(3)] == [None] * 3


def test_first_start_trains_on_history_without_modifying_it(watcher, maildir):
    paths = [
        deliver_message(maildir, generate_ham(1), flags="S"),
        deliver_message(maildir, generate_spam(1), ".Junk"),
        deliver_message(maildir, generate_spam(2)),
        deliver_message(maildir, generate_spam(3), ".Trash", flags="S"),
    ]
    reported_totals = []

    def report_progress(items, total):
        yield from items
        reported_totals.append(total)

    watcher.start(report_progress)
    assert [watcher.find_label(path.read_bytes()) for path in paths] == [
        INFERRED_HAM,
        INFERRED_SPAM,
        None,
        None,
    ]
    assert paths[2].read_bytes() == generate_spam(2)
    assert reported_totals == [4]


def test_training_stays_queued_while_the_state_is_unwritable(watcher, maildir, monkeypatch, caplog):
    def raise_state_error(examples):
        raise StateError("the disk is full")

    watcher.start()
    path = deliver_and_wait(watcher, generate_ham(1))
    with monkeypatch.context() as patch:
        patch.setattr(watcher.filter, "learn_many", raise_state_error)
        move_message(path, maildir, ".Junk")
        wait_until(lambda: "the disk is full" in caplog.text, "the error to be logged")
        watcher.stop()
    watcher.start()
    assert watcher.find_label(generate_ham(1)) == SPAM


def test_maildir_created_after_start_trains_its_own_user(watcher, tmp_path):
    watcher.start(path=tmp_path / "vmail/{domain}/{user}/Maildir")
    bob = create_maildir(tmp_path / "vmail/example.test/bob/Maildir")
    deliver_message(bob, generate_spam(1))
    watcher.wait_until_idle()
    assert b"X-NBFilter-Verdict: spam" in read_messages(bob, ".Junk")[0]
    move_message(list_messages(bob, ".Junk")[0], bob, "")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_spam(1), "bob@example.test") == HAM
    assert watcher.find_label(generate_spam(1)) is None


def test_direct_deliveries_moved_before_indexing_train(watcher, maildir):
    watcher.start()
    watcher.stop()
    for raw in (generate_ham(1), generate_spam(1)):
        MaildirDelivery(watcher.settings).deliver_message(
            "a@b.test", "c@d.test", watcher.filter.classify_and_tag(raw, None, via="smtp")
        )
    [missed], [filed] = list_messages(maildir), list_messages(maildir, ".Junk")
    move_message(missed, maildir, ".Junk")
    restored_path = move_message(filed, maildir, "")
    watcher.start()
    assert (watcher.find_label(generate_ham(1)), watcher.find_label(generate_spam(1))) == (SPAM, HAM)
    assert list_messages(maildir) == [restored_path]
