"""The watcher alone, on maildirs that a real Dovecot delivers to and serves."""

import random
from base64 import encodebytes
from datetime import datetime, timedelta

import pytest

from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot import MAIL_UID, append_message, fetch_messages
from tests.servers.watched_dovecot import run_watched_dovecot
from tests.support.maildir import list_messages

# CAP_DAC_READ_SEARCH is kept only because the interpreter may be in root's home directory.
AS_MAIL_USER = (
    *("setpriv", f"--reuid={MAIL_UID}", f"--regid={MAIL_UID}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)


@pytest.fixture
def servers(server_root):
    with run_watched_dovecot(server_root) as servers:
        yield servers


@pytest.mark.parametrize("wrapper", [(), AS_MAIL_USER], ids=["root", "mail user"])
def test_mail_of_new_users_is_tagged_filed_and_trained_per_user(server_root, wrapper):
    with run_watched_dovecot(server_root, wrapper=wrapper, owner=MAIL_UID if wrapper else 0) as servers:
        clients = {}
        for user in ("alice", "bob"):
            servers.dovecot.deliver_message(user, generate_ham(1))
            servers.dovecot.deliver_message(user, generate_spam(1))
            client = clients[user] = servers.dovecot.login(user)
            servers.wait_for_tag(client, "INBOX", generate_ham(1))
            servers.wait_for_tag(client, "Junk", generate_spam(1))
        clients["bob"].move(servers.wait_for_tag(clients["bob"], "INBOX", generate_ham(1)), "Junk")
        servers.wait_for_user_label(generate_ham(1), "bob", "spam")
        assert servers.find_label(generate_ham(1), "alice") is servers.find_label(generate_ham(1), "") is None
    owners = {(path.stat().st_uid, path.stat().st_gid) for path in (servers.dovecot.root / "home").rglob("*")}
    assert owners == {(MAIL_UID, MAIL_UID)}


@pytest.mark.parametrize(
    ("raw", "folder"), [(generate_ham(1), "INBOX"), (generate_spam(1), "Junk")], ids=["ham", "spam"]
)
def test_flags_keywords_and_date_are_preserved(servers, raw, folder):
    client = servers.dovecot.login("alice")
    append_message(client, "Junk", generate_spam(2), flags=["Old"])
    junk_client = servers.dovecot.login("alice")
    junk_client.select_folder("Junk")
    date = datetime.now().replace(microsecond=0) - timedelta(hours=5)
    append_message(client, "INBOX", raw, flags=["\\Answered", "$Label1", "Later"], date=date)
    for imap_client in (junk_client, client):
        uid = servers.wait_for_tag(imap_client, folder, raw)
        response = imap_client.fetch(uid, ["FLAGS", "INTERNALDATE"])[uid]
        assert set(response[b"FLAGS"]) - {b"\\Recent"} == {b"\\Answered", b"$Label1", b"Later"}
        assert response[b"INTERNALDATE"] == date


@pytest.mark.parametrize("codec", ["gz", "bz2", "zstd", "lz4"])
def test_compressed_mail_is_tagged_intact_and_trained(servers, codec):
    # The message spans several LZ4 blocks, some of which are incompressible.
    text = encodebytes(random.Random(1).randbytes(150_000)).decode() + "See you on Friday.\n" * 9000
    large_message = compose_message(
        "family@example.org", "Lunch this week?", generate_ham(1).decode() + text, 1
    )
    client = servers.dovecot.login(codec)
    servers.dovecot.deliver_message(codec, large_message)
    servers.wait_for_tag(client, "INBOX", large_message)

    uid = append_message(client, "INBOX", generate_ham(2), flags=["\\Seen"])
    stored = [path.read_bytes() for path in list_messages(servers.dovecot.get_maildir(codec))]
    assert not any(generate_ham(2) in raw for raw in stored)
    servers.wait_until_idle()
    client.move(uid, "Junk")
    servers.wait_for_user_label(generate_ham(2), codec, "spam")


@pytest.mark.parametrize(
    ("user", "junk_folder", "directory_name"),
    [
        ("alice", "Spam", ".Spam"),
        ("alice", "Junk E-mail", ".Junk E-mail"),
        ("alice", "INBOX.Junk", ".INBOX.Junk"),
        ("alice", "垃圾邮件", ".&V4NXPpCuTvY-"),
        ("utf8", "垃圾邮件", ".垃圾邮件"),
        ("fs", "垃圾邮件", "&V4NXPpCuTvY-"),
        ("fs", "[Gmail]/Spam", "[Gmail]/Spam"),
    ],
)
def test_junk_folder_is_recognized_by_alternative_names(servers, user, junk_folder, directory_name):
    client = servers.dovecot.login(user)
    client.create_folder(junk_folder)
    servers.dovecot.deliver_message(user, generate_spam(1))
    client.move(servers.wait_for_tag(client, junk_folder, generate_spam(1)), "INBOX")
    servers.wait_for_user_label(generate_spam(1), user, "ham")
    assert (servers.dovecot.get_maildir(user) / directory_name / "cur").is_dir()
    assert len(fetch_messages(client, "INBOX")) == 1


def test_junk_is_created_in_the_layout_of_sibling_maildirs(servers):
    servers.dovecot.login("fs").create_folder("Work")
    servers.dovecot.deliver_message("fs2", generate_spam(1))
    wait_until(lambda: list_messages(servers.dovecot.get_maildir("fs2"), "Junk"), "the spam to be filed")
    servers.wait_for_tag(servers.dovecot.login("fs2"), "Junk", generate_spam(1))
    assert not (servers.dovecot.get_maildir("fs2") / ".Junk").exists()
