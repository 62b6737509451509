"""Reversed moves and bursts, with a real watcher and maildir."""

import json

import pytest

from nbfilter.feedback.bursts import HOLD_SECONDS
from nbfilter.feedback.state import DAY_SECONDS
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.watcher.held_messages import list_held_messages
from nbfilter.watcher.index import INDEX_FILENAME
from tests.support.maildir import (
    create_maildir,
    deliver_message,
    list_messages,
    move_by_append,
    move_by_copy,
    move_message,
    set_flags,
)

pytestmark = pytest.mark.slow

SPAM, HAM, INFERRED_HAM = ("spam", "person"), ("ham", "person"), ("ham", "inferred")
MESSAGES = [generate_ham(number) for number in range(30)]
for_each_move_method = pytest.mark.parametrize("move_method", [move_message, move_by_copy, move_by_append])


def move_all(watcher, paths, folder, move_method=move_message):
    moved_paths = [move_method(path, watcher.maildir, folder) for path in paths]
    watcher.wait_until_idle()
    return moved_paths


def find_labels(watcher):
    return [watcher.find_label(raw) for raw in MESSAGES]


@pytest.fixture
def work_paths(watcher, maildir):
    """Start the watcher on MESSAGES in the folder Work. Every other one is read, and so inferred ham."""
    paths = [
        deliver_message(maildir, raw, ".Work", flags="S" * (index % 2)) for index, raw in enumerate(MESSAGES)
    ]
    watcher.start()
    assert find_labels(watcher) == [None, INFERRED_HAM] * 15
    return paths


@for_each_move_method
def test_reversal_restores_each_label_and_source_across_a_restart(watcher, work_paths, move_method):
    watcher.filter.learn(MESSAGES[2], "ham")
    junk_paths = move_all(watcher, work_paths[:3], ".Junk", move_method)
    assert find_labels(watcher)[:3] == [SPAM] * 3
    watcher.stop()
    watcher.start()
    move_all(watcher, junk_paths, ".Work", move_method)
    assert find_labels(watcher)[:3] == [None, INFERRED_HAM, HAM]


def test_reversal_restores_the_label_if_the_client_deletes_its_sources_late(watcher, maildir, work_paths):
    copy_path = deliver_message(maildir, MESSAGES[1], ".Junk", flags="S")
    watcher.advance_clock(30)
    work_paths[1].unlink()
    watcher.wait_until_idle()
    assert watcher.find_label(MESSAGES[1]) == SPAM
    move_all(watcher, [copy_path], ".Work")
    assert watcher.find_label(MESSAGES[1]) == INFERRED_HAM


@pytest.mark.parametrize(
    ("steps", "expected_label"),
    [
        ([".Junk", DAY_SECONDS, ".Work"], HAM),
        ([".Junk", ".Other"], None),
        ([".Junk", ".Other", ".Work"], HAM),
        ([".Junk", ".Other", ".Archive"], HAM),
        ([".Junk", ".Other", ".Junk"], SPAM),
        ([".Junk", ".Work", ".Junk"], SPAM),
        ([".Junk", "", ".Junk"], SPAM),
        ([".Junk", ".Trash", ".Work"], INFERRED_HAM),
        ([".Trash", ".Work"], INFERRED_HAM),
        ([".Trash", ".Junk", ".Trash"], SPAM),
    ],
)
def test_label_after_sequence_of_moves(watcher, maildir, steps, expected_label):
    paths = [deliver_message(create_maildir(maildir, ".Other"), MESSAGES[0], ".Work", flags="S")]
    watcher.start()
    for step in steps:
        if isinstance(step, str):
            paths = move_all(watcher, paths, step)
        else:
            watcher.advance_clock(step)
    assert watcher.find_label(MESSAGES[0]) == expected_label


def test_move_of_filed_spam_to_inbox_is_a_correction_that_can_be_reversed(watcher, maildir):
    watcher.start()
    deliver_message(maildir, generate_spam(1))
    watcher.wait_until_idle()
    paths = move_all(watcher, list_messages(maildir, ".Junk"), "")
    assert watcher.find_label(generate_spam(1)) == HAM
    move_all(watcher, paths, ".Junk")
    assert watcher.find_label(generate_spam(1)) is None


def test_reversal_of_duplicates_leaves_no_spam_label(watcher, maildir):
    paths = [deliver_message(maildir, MESSAGES[0], ".Work") for _ in range(2)]
    watcher.start()
    junk_paths = [move_all(watcher, [path], ".Junk")[0] for path in paths]
    move_all(watcher, junk_paths, ".Work")
    assert watcher.find_label(MESSAGES[0]) is None


@for_each_move_method
def test_burst_trains_only_after_an_hour_even_across_a_restart(watcher, work_paths, move_method):
    original_labels = find_labels(watcher)
    junk_paths = move_all(watcher, work_paths[:20], ".Junk", move_method)
    assert find_labels(watcher)[:20] == [SPAM] * 20
    junk_paths += move_all(watcher, work_paths[20:], ".Junk", move_method)
    assert find_labels(watcher) == original_labels
    set_flags(junk_paths[0], "S")
    watcher.advance_clock(HOLD_SECONDS - 60)
    watcher.stop()
    watcher.start()
    assert find_labels(watcher) == original_labels
    watcher.advance_clock(61)
    assert find_labels(watcher) == [SPAM] * 30
    assert list_held_messages(watcher.state_directory) == []
    move_all(watcher, list_messages(watcher.maildir, ".Junk"), ".Work", move_method)
    assert find_labels(watcher) == original_labels


@pytest.mark.parametrize("folder", [".Work", ".Trash", None])
def test_burst_that_leaves_junk_within_the_hour_never_trains(watcher, work_paths, folder):
    original_labels = find_labels(watcher)
    for path in move_all(watcher, work_paths, ".Junk"):
        move_message(path, watcher.maildir, folder) if folder else path.unlink()
    watcher.advance_clock(2 * HOLD_SECONDS)
    assert find_labels(watcher) == original_labels


def test_burst_moved_on_to_trash_during_downtime_never_trains(watcher, work_paths):
    original_labels = find_labels(watcher)
    junk_paths = move_all(watcher, work_paths, ".Junk")
    watcher.stop()
    for path in junk_paths:
        move_message(path, watcher.maildir, ".Trash")
    watcher.set_clock_offset(2 * HOLD_SECONDS)
    watcher.start()
    assert find_labels(watcher) == original_labels


def test_burst_of_slow_client_lasts_until_a_minute_without_a_move(watcher, work_paths):
    move_all(watcher, work_paths[:21], ".Junk")
    for path in work_paths[21:29]:
        watcher.advance_clock(40)
        move_all(watcher, [path], ".Junk")
    watcher.advance_clock(61)
    move_all(watcher, work_paths[29:], ".Junk")
    assert [label == SPAM for label in find_labels(watcher)] == [False] * 29 + [True]


def test_spam_trains_immediately_in_any_number_and_during_a_burst(watcher, maildir, work_paths):
    spam = [generate_spam(number) for number in range(25)]
    spam_paths = [deliver_message(maildir, raw, flags="S") for raw in spam]
    move_all(watcher, work_paths, ".Junk")
    move_all(watcher, spam_paths, ".Junk")
    assert [watcher.find_label(raw) for raw in spam] == [SPAM] * 25


def test_status_lists_held_messages(watcher, maildir, work_paths, cli):
    junk_paths = move_all(watcher, work_paths, ".Junk")
    arguments = ("status", "--state", watcher.state_directory)
    held = json.loads(cli(*arguments, "--json").out)["held"]
    assert [entry["path"] for entry in held] == list(map(str, junk_paths))
    assert held[0]["trains_at"] == pytest.approx(watcher.get_time() + HOLD_SECONDS, abs=60)
    output = cli(*arguments).out
    assert "Held: 30 " in output
    assert str(junk_paths[0]) in output
    assert "and 20 more" in output


def test_status_survives_a_corrupt_index(empty_filter, cli):
    (empty_filter.state_directory / INDEX_FILENAME).write_bytes(b"\xff" * 4096)
    assert json.loads(cli("status", "--state", empty_filter.state_directory, "--json").out)["held"] is None
