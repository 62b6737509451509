"""The watcher never rewrites, moves or trains on an mbsync placeholder."""

import sqlite3
from contextlib import closing

import pytest

from nbfilter.feedback.state import DAY_SECONDS, PendingAction
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.watcher.index import INDEX_FILENAME
from tests.support.maildir import deliver_message, make_placeholder, move_message, read_messages, set_flags


@pytest.mark.parametrize("name", ["1.x,U=1:2,", "1.x,S=900"], ids=["near side", "far side"])
def test_a_new_placeholder_is_unchanged_and_logged(watcher, maildir, caplog, name):
    watcher.start()
    path = deliver_message(maildir, make_placeholder(generate_spam(1)), name=name)
    watcher.wait_until_idle()
    assert path.read_bytes() == make_placeholder(generate_spam(1))
    assert "mbsync placeholder" in caplog.text


def test_no_user_action_trains_on_a_placeholder(watcher, maildir):
    expected_counts = watcher.filter.get_status().label_counts
    deliver_message(maildir, make_placeholder(generate_spam(1)), ".Junk")
    deliver_message(maildir, make_placeholder(generate_ham(1)), flags="S")
    watcher.start()
    junk_path, flagged = (
        deliver_message(maildir, make_placeholder(generate_ham(number)), flags="S") for number in (2, 3)
    )
    watcher.wait_until_idle()
    move_message(junk_path, maildir, ".Junk")
    set_flags(flagged, "FS")
    watcher.advance_clock(2 * DAY_SECONDS)
    assert watcher.filter.get_status().label_counts == expected_counts


@pytest.mark.parametrize("action", [PendingAction.TAG, PendingAction.FILE, PendingAction.TRAIN_SPAM])
def test_queued_action_for_a_placeholder_is_canceled(watcher, maildir, action):
    placeholder = make_placeholder(generate_spam(1))
    deliver_message(maildir, placeholder, name="1.x,U=1:2,")
    watcher.start()
    watcher.stop()
    with closing(sqlite3.connect(watcher.state_directory / INDEX_FILENAME)) as database, database:
        database.execute("UPDATE records SET task = ?, due = 0", (action,))
    watcher.start()
    assert read_messages(maildir) == [placeholder]
    assert watcher.find_label(placeholder) is None


def test_spam_that_quotes_the_placeholder_notice_is_filed(watcher, maildir):
    watcher.start()
    deliver_message(
        maildir,
        make_placeholder(generate_spam(1)) + generate_spam(1).partition(b"\n\n")[2],
        name="1.x,U=1:2,",
    )
    watcher.wait_until_idle()
    assert len(read_messages(maildir, ".Junk")) == 1
