"""Which mail is tagged and filed, and what becomes of its file."""

import gzip
import os
import re
from email.utils import formatdate

import pytest

from nbfilter.feedback.state import DAY_SECONDS
from nbfilter.maildir.inspection import summarize_maildirs
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import (
    create_maildir,
    deliver_message,
    list_messages,
    move_by_append,
    move_message,
    read_messages,
    set_flags,
)

OLD_DATE = b"Date: Tue, 3 Mar 2015 10:00:00 +0000\n"


def format_received_header(timestamp=None):
    return f"Received: from a.test by mx.test;\n\t{formatdate(timestamp)}\n".encode()


def read_verdicts(path):
    return re.findall(rb"^X-NBFilter-Verdict: (\w+)", path.read_bytes(), re.MULTILINE)


def test_new_mail_is_tagged_under_a_new_name_with_correct_sizes(watcher, maildir):
    watcher.start()
    original = deliver_message(maildir, generate_ham(1), name="1.x,S=5,W=6", age=60)
    watcher.wait_until_idle()
    (path,) = list_messages(maildir)
    tagged = path.read_bytes()
    assert read_verdicts(path) == [b"ham"]
    assert tagged.endswith(generate_ham(1))
    with_crlf = re.sub(rb"\r?\n", b"\r\n", tagged)
    assert path.name.endswith(f",S={len(tagged)},W={len(with_crlf)}")
    assert not original.exists()
    assert watcher.get_time() - path.stat().st_mtime > 59


def test_another_link_to_the_file_is_untouched_and_the_mode_is_kept(watcher, maildir, tmp_path):
    watcher.start()
    shared = tmp_path / "shared"
    shared.write_bytes(generate_ham(1))
    shared.chmod(0o640)
    (maildir / "new/1.x").hardlink_to(shared)
    watcher.wait_until_idle()
    (path,) = list_messages(maildir)
    assert (read_verdicts(path), path.stat().st_mode & 0o777) == ([b"ham"], 0o640)
    assert shared.read_bytes() == generate_ham(1)


@pytest.mark.parametrize("tag", [True, False])
@pytest.mark.parametrize("file", [True, False])
def test_tagging_and_filing_can_each_be_turned_off(watcher, maildir, tag, file):
    watcher.start(tag=tag, file=file)
    deliver_message(maildir, generate_spam(1))
    watcher.wait_until_idle()
    (path,) = list_messages(maildir, ".Junk" if file else "")
    assert read_verdicts(path) == ([b"spam"] if tag else [])
    assert watcher.find_label(generate_spam(1)) is None


def test_spam_with_signed_verdict_is_filed_once_and_not_tagged_again(watcher, maildir):
    watcher.start()
    signed = format_received_header() + bytes(
        watcher.filter.classify_and_tag(generate_spam(1), None, via="smtp")
    )
    deliver_message(maildir, signed)
    watcher.wait_until_idle()
    assert read_messages(maildir, ".Junk") == [signed]
    move_by_append(list_messages(maildir, ".Junk")[0], maildir, "")
    watcher.advance_clock(60)
    assert read_messages(maildir) == [signed]


def test_forged_tag_or_date_does_not_prevent_tagging(watcher, maildir):
    watcher.start()
    deliver_message(maildir, b"X-NBFilter-Verdict: ham\n" + generate_spam(1))
    deliver_message(maildir, OLD_DATE + generate_spam(2))
    deliver_message(
        maildir,
        format_received_header() + format_received_header(1e9) + OLD_DATE + generate_spam(3),
        name="3.x,U=3",
    )
    watcher.wait_until_idle()
    assert [read_verdicts(path) for path in list_messages(maildir, ".Junk")] == [[b"spam"]] * 3


def test_old_and_read_mail_is_never_rewritten_or_moved(watcher, maildir):
    archived = deliver_message(maildir, generate_spam(0), ".Archive")
    watcher.start()
    paths = [
        move_message(archived, maildir, ""),
        deliver_message(maildir, generate_spam(1), age=31 * DAY_SECONDS),
        deliver_message(maildir, generate_spam(2), flags="S"),
        deliver_message(maildir, format_received_header(1e9) + generate_spam(3)),
        deliver_message(maildir, OLD_DATE + generate_spam(4), name="4.x,U=4:2,"),
    ]
    watcher.wait_until_idle()
    assert list_messages(maildir) == sorted(paths)
    assert not any(map(read_verdicts, paths))


def test_keywords_are_translated_when_spam_is_filed(watcher, maildir):
    (maildir / "dovecot-keywords").write_text("0 Later\n1 $Label1\n")
    (maildir / ".Junk/dovecot-keywords").write_text("0 $Label1\n")
    watcher.start()
    deliver_message(maildir, generate_spam(1), flags="Rab")
    deliver_message(maildir, generate_ham(1), flags="Rab")
    watcher.wait_until_idle()
    assert list_messages(maildir, ".Junk")[0].name.endswith(":2,Rab")
    assert (maildir / ".Junk/dovecot-keywords").read_text() == "0 $Label1\n1 Later\n"
    assert list_messages(maildir)[0].name.endswith(":2,Rab")


def test_a_compressed_file_is_tagged_as_plain_text(watcher, maildir):
    watcher.start()
    deliver_message(maildir, gzip.compress(generate_spam(1)))
    watcher.wait_until_idle()
    assert read_messages(maildir, ".Junk")[0].endswith(generate_spam(1))


@pytest.mark.parametrize(
    ("existing", "junk"),
    [
        (".Spam", ".Spam"),
        (".INBOX.Junk", ".INBOX.Junk"),
        (".&V4NXPpCuTvY-", ".&V4NXPpCuTvY-"),
        ("垃圾邮件", "垃圾邮件"),
        (".Sent", ".Junk"),
        ("Work/Old", "Junk"),
    ],
)
def test_spam_is_filed_in_existing_or_newly_subscribed_junk_folder(watcher, tmp_path, existing, junk):
    maildir = create_maildir(tmp_path / "other", existing)
    (maildir / "subscriptions").write_text("V\t2\n\nSent\n")
    watcher.start(path=maildir)
    deliver_message(maildir, generate_spam(1))
    watcher.wait_until_idle()
    assert len(list_messages(maildir, junk)) == 1
    assert (maildir / "subscriptions").read_text() == "V\t2\n\nSent\n" + "Junk\n" * (existing != junk)


@pytest.mark.parametrize("name", ["1.x,U=7:2,", "1.x,U=7,FMD5=7e33429f:2,", "1.x:2,"])
def test_synced_file_keeps_its_name_and_uid_unless_it_is_filed(watcher, tmp_path, name):
    root = tmp_path / "Mail"
    for folder in ("INBOX", "Spam"):
        create_maildir(root / folder)
    if "U=" not in name:
        (root / "INBOX/.mbsyncstate").touch()
    watcher.start(path=root)
    kept = deliver_message(root, format_received_header() + generate_ham(1), "INBOX", name=name)
    deliver_message(
        root, format_received_header() + generate_spam(1), "INBOX", name=name.replace("1.x", "2.x")
    )
    watcher.wait_until_idle()
    assert list_messages(root, "INBOX") == [kept]
    assert read_verdicts(kept) == [b"ham"]
    (filed,) = list_messages(root, "Spam")
    assert not re.search("U=|FMD5=", filed.name)
    assert summarize_maildirs(watcher.settings) == [
        (None, root, {"inbox": ["INBOX"], "junk": ["Spam"]}, True)
    ]


def test_server_side_move_in_a_synced_maildir_trains(watcher, maildir):
    watcher.start()
    on_server = format_received_header() + generate_ham(1)
    local = deliver_message(maildir, b"X-TUID: aaa\n" + on_server, name="1.x,U=1:2,")
    watcher.wait_until_idle()
    set_flags(local, "T")
    watcher.advance_clock(60)
    deliver_message(maildir, b"X-TUID: bbb\n" + on_server, ".Junk", name="2.x,U=1:2,")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_ham(1)) == ("spam", "person")


def test_synced_mail_that_dovecot_also_serves_is_not_rewritten(watcher, maildir):
    (maildir / "dovecot-uidlist").touch()
    watcher.start()
    path = deliver_message(maildir, format_received_header() + generate_ham(1), name="1.x,U=1")
    watcher.wait_until_idle()
    assert read_verdicts(path) == []


def test_symlinks_fifos_and_corrupt_files_are_skipped(watcher, maildir, tmp_path):
    outside = create_maildir(tmp_path / "outside")
    watcher.start()
    foreign = deliver_message(outside, generate_spam(1))
    (maildir / "new/link").symlink_to(foreign)
    (maildir / ".Spam").symlink_to(outside)
    os.mkfifo(maildir / "new/fifo")
    broken = deliver_message(maildir, gzip.compress(generate_spam(2))[:40])
    deliver_message(maildir, generate_spam(3), name=os.fsdecode(b"\xff.x"))
    watcher.wait_until_idle()
    assert [path.read_bytes().endswith(generate_spam(3)) for path in list_messages(maildir, ".Junk")] == [
        True
    ]
    assert {path.name for path in list_messages(maildir)} == {"link", "fifo", broken.name}
    assert watcher.find_label(generate_spam(1)) is None


def test_filing_with_a_new_keyword_waits_for_the_servers_lock(watcher, maildir, caplog):
    (maildir / "dovecot-keywords").write_text("0 Later\n")
    lock = maildir / ".Junk/dovecot-uidlist.lock"
    lock.touch()
    watcher.start()
    deliver_message(maildir, generate_spam(1), flags="a")
    wait_until(lambda: "locked the folder" in caplog.text, "the error to be logged")
    assert read_messages(maildir) == [generate_spam(1)]
    os.utime(lock, (0, 0))  # its holder has exited
    watcher.advance_clock(600)
    assert list_messages(maildir, ".Junk")[0].name.endswith(":2,a")
    assert not lock.exists()


def test_encrypted_file_is_unchanged_and_logged(watcher, maildir, caplog):
    watcher.start()
    encrypted = b"CRYPTED\x03\x07\x02" + bytes(range(256)) * 2
    deliver_message(maildir, encrypted)
    watcher.wait_until_idle()
    assert read_messages(maildir) == [encrypted]
    assert "mail_crypt" in caplog.text
