"""Maildir layouts: hierarchy separators, accounts, info delimiters and the mail server's control files."""

import pytest

from nbfilter.config import MaildirSettings
from nbfilter.maildir.inspection import find_limitations, summarize_maildirs
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.maildir import create_maildir, deliver_message, list_messages, move_message, read_messages


def test_a_dotted_name_in_the_fs_layout_is_not_under_junk(watcher, tmp_path):
    maildir = create_maildir(tmp_path / "fs", "Junk", "spam.example.org")
    deliver_message(maildir, generate_ham(1), "spam.example.org", flags="S")
    path = deliver_message(maildir, generate_ham(2))
    watcher.start(path=maildir)
    move_message(path, maildir, "spam.example.org")
    watcher.wait_until_idle()
    assert (watcher.find_label(generate_ham(1)), watcher.find_label(generate_ham(2))) == (
        ("ham", "inferred"),
        None,
    )
    [summary] = summarize_maildirs(watcher.settings)
    assert summary.folders == {"inbox": ["INBOX"], "junk": ["Junk"], "other": ["spam.example.org"]}


def test_a_dotted_name_from_offlineimap_is_a_subfolder_also_after_a_restart(watcher, tmp_path):
    maildir = create_maildir(tmp_path / "Mail", "INBOX", "Junk.Old")
    paths = {
        number: deliver_message(
            maildir, generate_spam(number), "INBOX", name=f"{number}.x,U={number},FMD5=7e33429f:2,"
        )
        for number in (1, 2)
    }
    for number, path in paths.items():
        watcher.start(path=maildir)
        move_message(path, maildir, "Junk.Old")
        watcher.wait_until_idle()
        watcher.stop()
        assert watcher.find_label(generate_spam(number)) == ("spam", "person")
    assert summarize_maildirs(watcher.settings)[0].folders["junk"] == ["Junk/Old"]


def test_each_account_is_found_and_files_spam_in_its_own_junk(watcher, tmp_path):
    mail = tmp_path / "Mail"
    mail.mkdir()
    watcher.start(path=mail)
    layouts = [("work", "Inbox", "Junk"), ("home", "INBOX", "Spam"), ("old", "", ".Junk")]
    for number, (account, inbox, junk) in enumerate(layouts):
        create_maildir(mail / account / junk)
        create_maildir(mail / account / inbox)
        deliver_message(mail / account, generate_spam(number), inbox)
        wait_until(lambda folder=mail / account / junk: list_messages(folder), "the spam to be filed")
    watcher.wait_until_idle()
    assert [watcher.find_label(generate_spam(number)) for number in range(3)] == [None] * 3
    assert sorted(path.name for path in mail.iterdir()) == ["home", "old", "work"]
    [path] = list_messages(mail / "work/Junk")
    move_message(path, mail / "work", "Inbox")
    watcher.wait_until_idle()
    assert watcher.find_label(generate_spam(0)) == ("ham", "person")


def test_semicolon_info_delimiter_is_read_and_kept(watcher, maildir):
    (maildir / "cur/1.x,U=1;2,S").write_bytes(generate_ham(1))
    (maildir / "cur/2.x,U=2;2,ST").write_bytes(generate_ham(2))
    watcher.start()
    deliver_message(maildir, generate_spam(1), name="3.x,U=3;2,P")
    watcher.wait_until_idle()
    assert [watcher.find_label(generate_ham(number)) for number in (1, 2)] == [("ham", "inferred"), None]
    [path] = list_messages(maildir, ".Junk")
    assert path.name.endswith(";2,P")


def test_tagging_keeps_the_quota_file_equal_to_the_stored_size(watcher, maildir):
    messages = [generate_ham(1), generate_spam(1)]
    (maildir / "maildirsize").write_text(f"1000000S\n{sum(map(len, messages))} 2\n")
    watcher.start()
    for raw in messages:
        deliver_message(maildir, raw)
    watcher.wait_until_idle()
    watcher.stop()
    rows = [map(int, line.split()) for line in (maildir / "maildirsize").read_text().splitlines()[1:]]
    stored = read_messages(maildir) + read_messages(maildir, ".Junk")
    assert list(map(sum, zip(*rows, strict=True))) == [sum(map(len, stored)), 2]
    assert sum(map(len, stored)) > sum(map(len, messages))


def test_filing_waits_for_the_definition_of_a_new_keyword(watcher, maildir):
    watcher.start()
    path = deliver_message(maildir, generate_spam(1), flags="a")
    watcher.wait_until_idle()
    assert path.exists()
    (maildir / "dovecot-keywords").write_text("0 $Label1\n")
    watcher.advance_clock(60)
    [filed_path] = list_messages(maildir, ".Junk")
    assert filed_path.name.endswith(":2,a")
    assert (maildir / ".Junk/dovecot-keywords").read_text() == "0 $Label1\n"


@pytest.mark.parametrize(
    ("files", "expected_texts"),
    [
        (["cur/1.x:2,Sa"], ["control files"]),
        (["new/1.M1P1.x,S=1,W=2"], ["control files"]),
        (["new/1.M1P1.x,S=1,W=2", "dovecot-uidlist"], []),
        (["maildirsize"], ["quota"]),
        (["work/Inbox/cur/1.x"], ["nested"]),
    ],
)
def test_limitations_are_detected(maildir, files, expected_texts):
    for file in files:
        (maildir / file).parent.mkdir(parents=True, exist_ok=True)
        (maildir / file).touch()
    limitations = find_limitations(MaildirSettings(path=maildir), is_delivering=True)
    assert all(text in limitation.text for text, limitation in zip(expected_texts, limitations, strict=True))


def test_postmaster_without_a_maildir_is_detected(tmp_path):
    settings = MaildirSettings(path=tmp_path / "{user}", postmaster="mary")
    [limitation] = find_limitations(settings, is_delivering=True)
    assert "postmaster" in limitation.text
    create_maildir(tmp_path / "mary")
    assert find_limitations(settings, is_delivering=True) == []
