"""Training of the daemon by the moves of a real IMAP client."""

import re
from datetime import datetime
from email import message_from_bytes
from email.encoders import encode_base64

import pytest

from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.servers.dovecot import append_message, fetch_messages
from tests.servers.watched_dovecot import run_watched_dovecot

OLD_RECEIVED_HEADER = b"Received: from a.example by mx.example.test; Mon, 2 Mar 2015 10:00:00 +0000\n"


def move_by_move_command(client, uid, folder):
    client.move(uid, folder)


def move_by_copy(client, uid, folder):
    client.copy(uid, folder)
    expunge_messages(client, uid)


def move_by_append(client, uid, folder):
    client.append(folder, client.fetch(uid, "BODY.PEEK[]")[uid][b"BODY[]"])
    expunge_messages(client, uid)


def expunge_messages(client, uids):
    client.delete_messages(uids)
    client.expunge()


def reencode_body(raw):
    message = message_from_bytes(raw)
    del message["Content-Transfer-Encoding"]
    encode_base64(message)
    return message.as_bytes()


def remove_received_headers(raw):
    return re.sub(rb"(?m)^Received:.*\n(\t.*\n)*", b"", raw)


@pytest.fixture
def tag_setting():
    return "true"


@pytest.fixture
def servers(server_root, tag_setting):
    with run_watched_dovecot(server_root, config=f"[maildir]\ntag = {tag_setting}") as servers:
        yield servers


with_and_without_tags = pytest.mark.parametrize("tag_setting", ["true", "false"])


def deliver_and_wait(servers, client, raw, folder):
    """Deliver `raw`, wait for the watcher, and return the highest UID in `folder`."""
    servers.dovecot.deliver_message("alice", raw)
    servers.wait_until_idle()
    return max(fetch_messages(client, folder))


@with_and_without_tags
def test_every_move_method_trains_one_example_and_can_be_reversed(servers):
    client = servers.dovecot.login("alice")
    move_methods = [move_by_move_command, move_by_copy, move_by_append]
    for index, move_message in enumerate(move_methods):
        move_message(client, deliver_and_wait(servers, client, generate_ham(index), "INBOX"), "Junk")
        servers.wait_for_user_label(generate_ham(index), "alice", "spam")
        move_message(client, max(fetch_messages(client, "Junk")), "INBOX")
        servers.wait_until_idle()
        assert servers.find_label(generate_ham(index), "alice") is None
    junk_uids = [deliver_and_wait(servers, client, generate_spam(index), "Junk") for index in range(3)]
    for index, move_message in enumerate(move_methods):
        move_message(client, junk_uids[index], "INBOX")
        servers.wait_for_user_label(generate_spam(index), "alice", "ham")
    servers.wait_until_idle()
    assert (len(fetch_messages(client, "INBOX")), len(fetch_messages(client, "Junk"))) == (6, 0)
    assert servers.mail_filter.get_status().label_counts == {"spam": 15, "ham": 18}


@pytest.mark.parametrize(("user", "separator"), [("alice", "."), ("utf8", "."), ("fs", "/")])
def test_move_from_junk_to_archive_trains_ham_but_deletion_does_not(servers, user, separator):
    client = servers.dovecot.login(user)
    client.create_folder("Work")
    client.select_folder("Junk")
    spam_destinations = [
        "Trash",
        "Deleted Items",
        "已删除",
        f"[Gmail]{separator}Bin",
        f"Junk{separator}Old",
        None,
    ]
    for index, folder in enumerate([*spam_destinations, "Archive"]):
        if folder not in ("Trash", None):
            client.create_folder(folder)
        servers.dovecot.deliver_message(user, generate_spam(index))
        client.move(servers.wait_for_tag(client, "Junk", generate_spam(index)), "INBOX")
        servers.wait_for_user_label(generate_spam(index), user, "ham")
        client.move(servers.wait_for_tag(client, "INBOX", generate_spam(index)), "Work")  # not a reversal
        client.move(servers.wait_for_tag(client, "Work", generate_spam(index)), "Junk")
        servers.wait_for_user_label(generate_spam(index), user, "spam")
        uid = servers.wait_for_tag(client, "Junk", generate_spam(index))
        client.add_flags(uid, ["\\Seen", "\\Flagged"])
        client.move(uid, folder) if folder else expunge_messages(client, uid)
        servers.wait_until_idle()
        expected_label = "ham" if folder == "Archive" else "spam"
        assert servers.find_label(generate_spam(index), user) == (expected_label, "person"), folder


@with_and_without_tags
def test_redelivery_keeps_the_user_label_and_follows_it(servers):
    client = servers.dovecot.login("alice")
    client.move(deliver_and_wait(servers, client, generate_ham(1), "INBOX"), "Junk")
    servers.wait_for_user_label(generate_ham(1), "alice", "spam")
    deliver_and_wait(servers, client, generate_ham(1), "Junk")
    expunge_messages(client, list(fetch_messages(client, "Junk")))
    uid = deliver_and_wait(servers, client, generate_ham(1), "Junk")
    assert servers.find_label(generate_ham(1), "alice") == ("spam", "person")
    assert not fetch_messages(client, "INBOX")

    client.select_folder("Junk")
    client.move(uid, "INBOX")
    servers.wait_for_user_label(generate_ham(1), "alice", "ham")
    deliver_and_wait(servers, client, generate_ham(1), "INBOX")
    assert (len(fetch_messages(client, "INBOX")), len(fetch_messages(client, "Junk"))) == (2, 0)


@with_and_without_tags
def test_message_moved_out_of_junk_is_not_refiled_even_if_rewritten(servers):
    client = servers.dovecot.login("alice")
    rewrites = [
        bytes,
        reencode_body,
        remove_received_headers,
        lambda raw: reencode_body(remove_received_headers(raw)),
    ]
    junk_uids = [
        deliver_and_wait(servers, client, generate_spam(index), "Junk") for index in range(len(rewrites))
    ]
    for uid, rewrite in zip(junk_uids, rewrites, strict=True):
        copy_uid = append_message(client, "INBOX", rewrite(fetch_messages(client, "Junk")[uid]))
        servers.wait_until_idle()
        assert copy_uid in fetch_messages(client, "INBOX")
        client.select_folder("Junk")
        expunge_messages(client, uid)
        servers.wait_until_idle()
        assert copy_uid in fetch_messages(client, "INBOX")
    assert not fetch_messages(client, "Junk")


def test_reused_message_id_does_not_count_as_a_move(servers):
    client = servers.dovecot.login("alice")
    deliver_and_wait(servers, client, generate_spam(1), "Junk")
    deliver_and_wait(servers, client, generate_spam(1) + b"Order today!\n", "Junk")
    assert len(fetch_messages(client, "Junk")) == 2


def test_old_mail_is_neither_rewritten_nor_filed(servers):
    client = servers.dovecot.login("alice")
    client.create_folder("Archive")
    old_messages = [OLD_RECEIVED_HEADER + generate_spam(1), generate_spam(2), generate_spam(3)]
    append_message(client, "INBOX", old_messages[0])
    append_message(client, "INBOX", old_messages[1], date=datetime(2015, 3, 2))
    uid = append_message(client, "Archive", old_messages[2], date=datetime(2015, 3, 2))
    servers.wait_until_idle()
    client.move(uid, "INBOX")
    servers.wait_until_idle()
    assert fetch_messages(client, "INBOX") == dict(enumerate(old_messages, 1))
