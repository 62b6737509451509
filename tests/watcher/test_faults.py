"""Crashes, failing disks and lost events lose no mail and no training example."""

import errno
import shutil
import threading

import pytest
from watchdog.observers.inotify_c import InotifyFD

from nbfilter.mail import tagging
from nbfilter.maildir import rewrite
from nbfilter.maildir.directory import MaildirHandle
from nbfilter.maildir.inspection import find_interrupted_rewrites
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from nbfilter.watcher.inotify import InotifyEventSource
from tests.support.maildir import (
    create_maildir,
    deliver_message,
    list_messages,
    move_message,
    read_messages,
    set_flags,
)


class SimulatedCrash(BaseException):
    pass


def inject_fault_once(monkeypatch, step, action):
    reached = threading.Event()

    def run_hook(current):
        if current == step and not reached.is_set():
            reached.set()
            action()

    monkeypatch.setattr(rewrite, "fault_injection_hook", run_hook)
    return reached


def make_raiser(error):
    def raise_error():
        raise error

    return raise_error


def assert_only_copy(maildir, raw, folder):
    (tagged,) = read_messages(maildir, folder)
    assert tagged.endswith(raw)
    assert tagged.count(b"X-NBFilter-Verdict") == 1
    assert len([path for path in maildir.rglob("*") if path.is_file()]) == 1


@pytest.mark.parametrize("step", ["write", "flush", "claim", "publish", "delete"])
@pytest.mark.parametrize(
    ("raw", "folder"), [(generate_ham(1), ""), (generate_spam(1), ".Junk")], ids=["ham", "spam"]
)
def test_a_crash_at_any_step_leaves_one_tagged_copy(watcher, maildir, monkeypatch, step, raw, folder):
    watcher.start()
    inject_fault_once(monkeypatch, step, make_raiser(SimulatedCrash()))
    deliver_message(maildir, raw)
    with pytest.raises(SimulatedCrash):
        watcher.wait_for_crash()
    assert [path.read_bytes() for path in find_interrupted_rewrites(watcher.settings)] == [raw] * (
        step == "publish"
    )
    watcher.start()
    assert_only_copy(maildir, raw, folder)
    assert watcher.find_label(raw) is None


@pytest.mark.parametrize("step", ["swap", "delete"])
def test_a_crash_in_a_synced_maildir_never_hides_the_file(watcher, maildir, monkeypatch, step):
    watcher.start()
    inject_fault_once(monkeypatch, step, make_raiser(SimulatedCrash()))
    raw = b"Date: unknown\n" + generate_ham(1)
    path = deliver_message(maildir, raw, name="1.x,U=1:2,")
    with pytest.raises(SimulatedCrash):
        watcher.wait_for_crash()
    assert path.exists()
    watcher.start()
    assert_only_copy(maildir, raw, "")


def test_automatic_filing_does_not_train_after_a_crash(watcher, maildir, monkeypatch):
    watcher.start(tag=False)
    with monkeypatch.context() as patch:
        patch.setattr(MaildirHandle, "sync_directory", lambda *_: make_raiser(SimulatedCrash())())
        deliver_message(maildir, generate_spam(1))
        with pytest.raises(SimulatedCrash):
            watcher.wait_for_crash()
    assert read_messages(maildir, ".Junk") == [generate_spam(1)]
    watcher.start(tag=False)
    assert watcher.find_label(generate_spam(1)) is None


@pytest.mark.parametrize("step", ["write", "claim", "publish"])
def test_a_full_disk_delays_tagging_and_loses_nothing(watcher, maildir, monkeypatch, caplog, step):
    watcher.start()
    inject_fault_once(monkeypatch, step, make_raiser(OSError(errno.ENOSPC, "No space left")))
    deliver_message(maildir, generate_spam(1))
    wait_until(lambda: "No space left" in caplog.text, "the error to be logged")
    watcher.advance_clock(600)
    assert_only_copy(maildir, generate_spam(1), ".Junk")


def test_a_file_that_the_server_renames_just_before_the_claim_is_tagged_once(watcher, maildir, monkeypatch):
    watcher.start()
    reached = inject_fault_once(monkeypatch, "claim", lambda: set_flags(list_messages(maildir)[0], "R"))
    deliver_message(maildir, generate_ham(1))
    wait_until(reached.is_set, "the injected fault")
    watcher.advance_clock(600)
    assert_only_copy(maildir, generate_ham(1), "")
    assert list_messages(maildir)[0].name.endswith(":2,R")


def test_training_error_does_not_block_other_messages(watcher, maildir, monkeypatch):
    learn_many = watcher.filter.learn_many

    def raise_for_message(examples):
        examples = list(examples)
        if any(example.raw == generate_spam(1) for example in examples):
            raise ValueError
        return learn_many(examples)

    monkeypatch.setattr(watcher.filter, "learn_many", raise_for_message)
    for number in range(3):
        deliver_message(maildir, generate_spam(number), ".Junk")
    watcher.start()
    assert [bool(watcher.find_label(generate_spam(number))) for number in range(3)] == [True, False, True]


def test_tagging_error_does_not_block_other_messages(watcher, maildir, monkeypatch):
    insert_result_headers = tagging.insert_result_headers

    def raise_for_message(raw, *arguments):
        if raw.endswith(generate_ham(1)):
            raise MemoryError
        return insert_result_headers(raw, *arguments)

    watcher.start()
    watcher.stop()
    monkeypatch.setattr(tagging, "insert_result_headers", raise_for_message)
    paths = [deliver_message(maildir, generate_ham(number)) for number in range(3)]
    watcher.start_thread()
    wait_until(lambda: not (paths[0].exists() or paths[2].exists()), "the other messages to be tagged")
    watcher.stop()
    assert paths[1].read_bytes() == generate_ham(1)
    assert sum(raw.startswith(b"X-NBFilter-Verdict: ham") for raw in read_messages(maildir)) == 2


def test_a_restart_rereads_no_file(watcher, maildir, monkeypatch):
    deliver_message(maildir, generate_ham(1), flags="S")
    watcher.start()
    deliver_message(maildir, generate_spam(1))
    watcher.wait_until_idle()
    watcher.stop()
    reads = []
    monkeypatch.setattr(MaildirHandle, "read_file", lambda _, path: reads.append(path))
    watcher.start()
    assert reads == []


def test_periodic_rescan_detects_moves_without_events(watcher, maildir, monkeypatch):
    monkeypatch.setattr(InotifyEventSource, "on_event", lambda *_: None)
    path = deliver_message(maildir, generate_ham(1))
    watcher.start(rescan_seconds=0.02)
    move_message(path, maildir, ".Junk")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) == ("spam", "person")


@pytest.mark.parametrize("failure", ["overflow", "reader exit"])
def test_watcher_recovers_from_event_overflow_and_reader_exit(watcher, maildir, monkeypatch, failure):
    watcher.start()
    (reader,) = (thread for thread in threading.enumerate() if isinstance(thread, InotifyFD))
    if failure == "reader exit":
        reader.stop()
        deliver_message(maildir, generate_spam(1))
    else:
        dropped = []
        with monkeypatch.context() as patch:
            patch.setattr(InotifyEventSource, "on_event", lambda events, _: dropped.append(events))
            deliver_message(maildir, generate_spam(1))
            wait_until(lambda: dropped, "an event to be dropped")
        dropped[0].on_events_lost()
    watcher.wait_until_idle()
    deliver_message(maildir, generate_spam(2))
    watcher.wait_until_idle()
    assert len(list_messages(maildir, ".Junk")) == 2


def test_recreated_maildir_is_still_watched(watcher, maildir):
    watcher.start()
    shutil.rmtree(maildir)
    deliver_message(create_maildir(maildir), generate_spam(1))
    watcher.wait_until_idle()
    assert len(list_messages(maildir, ".Junk")) == 1
