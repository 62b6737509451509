"""Unusual file names. Most were found by benchmarks/fuzz/names.py."""

import pytest

from nbfilter.maildir.inspection import find_interrupted_rewrites
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import deliver_message, list_messages, read_messages


@pytest.mark.parametrize("encoded_target", ["%00", "%2F%2Fa", "..%2Fnew%2Fa", ""])
def test_invalid_temporary_file_names_are_ignored(watcher, maildir, encoded_target):
    invalid_paths = [maildir / f"nbfilter-{kind}.{encoded_target}" for kind in ("copy", "original")]
    for path in invalid_paths:
        path.touch()
    watcher.start()
    deliver_message(maildir, generate_spam(1))
    watcher.wait_until_idle()
    assert len(list_messages(maildir, ".Junk")) == 1
    assert all(path.exists() for path in invalid_paths)
    assert not find_interrupted_rewrites(watcher.settings)


def test_overlong_name_does_not_block_other_rewrites(watcher, maildir, caplog):
    watcher.start()
    watcher.stop()
    long_path = deliver_message(maildir, generate_ham(1), name="x" * 240 + ",U=1:2,")
    deliver_message(maildir, generate_spam(1), name="2.x,U=2:2,")
    watcher.start_thread()
    wait_until(lambda: "File name too long" in caplog.text, "the error to be logged")
    watcher.stop()
    assert long_path.read_bytes() == generate_ham(1)
    assert read_messages(maildir, ".Junk")[0].endswith(generate_spam(1))
    assert "U=2" not in caplog.text
