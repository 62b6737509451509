"""The index follows a reset of the training log, and the erasure of a user."""

import shutil

from nbfilter import Filter
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.support.maildir import create_maildir, deliver_message, list_messages, move_message


def test_history_is_trained_on_again_after_the_log_is_reset(watcher, maildir):
    move_message(deliver_message(maildir, raw := generate_spam(77)), maildir, ".Junk")
    watcher.start()
    assert watcher.find_label(raw)
    watcher.stop()
    watcher.filter.forget(raw)
    watcher.start()
    assert not watcher.find_label(raw)  # an ordinary restart trains nothing
    watcher.stop()
    for path in watcher.state_directory.glob("ledger.sqlite*"):
        path.unlink()
    with Filter.open(watcher.state_directory) as watcher.filter:
        watcher.start()
        watcher.stop()
        assert watcher.filter.get_status().label_counts == {"spam": 1, "ham": 0}
    assert [path.read_bytes() for path in list_messages(maildir, ".Junk")] == [raw]


def test_erasing_a_user_erases_their_deleted_maildir_from_the_index(watcher, tmp_path, cli):
    def read_index_files():
        return b"".join(path.read_bytes() for path in watcher.state_directory.glob("maildirs.sqlite*"))

    for user in ("annabel", "roberto"):
        maildir = create_maildir(tmp_path / "mail" / user)
        deliver_message(maildir, generate_ham(1), name=f"1.file-of-{user}")
    watcher.start(path=tmp_path / "mail/{user}")
    watcher.stop()
    arguments = "forget", "--user", "Annabel", "--state", watcher.state_directory
    assert f"{tmp_path}/mail/annabel still exists" in cli(*arguments).out
    assert b"file-of-annabel" in read_index_files()
    shutil.rmtree(tmp_path / "mail")
    assert cli(*arguments).status == 0
    assert b"annabel" not in read_index_files()
    assert b"file-of-roberto" in read_index_files()
