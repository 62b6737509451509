"""The watcher on a maildir that a real mbsync synchronizes with a real Dovecot."""

import subprocess

import pytest

from nbfilter.config.loader import load_config
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.servers.dovecot import PASSWORD, append_message, fetch_messages
from tests.servers.recipes import read_recipe
from tests.servers.watched_dovecot import run_watched_dovecot
from tests.support.maildir import list_messages, make_placeholder, read_messages, set_flags

CONFIG = """
IMAPStore server
Host {imap.host}
Port {imap.port}
User alice
Pass {password}
SSLType None

"""


@pytest.fixture
def mail_directory(tmp_path):
    (tmp_path / "Mail").mkdir()
    return tmp_path / "Mail"


@pytest.fixture
def servers(server_root, mail_directory):
    with run_watched_dovecot(server_root, maildir=mail_directory) as servers:
        yield servers


@pytest.fixture
def run_mbsync(servers, mail_directory, tmp_path, request):
    config = tmp_path / "mbsyncrc"
    # MaxSize, which the recipe does not need, makes mbsync write placeholders for large messages.
    store_options = f"MaxSize 100k\nInfoDelimiter {getattr(request, 'param', ':')}\nSubFolders"
    recipe = read_recipe(".mbsyncrc", {"~/Mail": mail_directory, "SubFolders": store_options})
    config.write_text(CONFIG.format(imap=servers.dovecot.imap_address, password=PASSWORD) + recipe)

    def run_mbsync():
        process = subprocess.run(["mbsync", "--config", config, "--all"], capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        servers.wait_until_idle()

    return run_mbsync


@pytest.mark.parametrize("run_mbsync", [":", ";"], indirect=True)
def test_tags_stay_local_spam_is_filed_on_server_and_server_moves_train(servers, mail_directory, run_mbsync):
    servers.dovecot.deliver_message("alice", generate_ham(1))
    servers.dovecot.deliver_message("alice", generate_spam(1))
    run_mbsync()
    run_mbsync()
    client = servers.dovecot.login("alice")
    [local_copy] = read_messages(mail_directory, "INBOX")
    assert b"X-NBFilter-Verdict: ham" in local_copy
    [(uid, remote_copy)] = fetch_messages(client, "INBOX").items()
    assert (uid, b"X-NBFilter" in remote_copy) == (1, False)
    assert servers.mail_filter.get_status().label_counts == {"spam": 15, "ham": 15}

    client.move(servers.wait_for_tag(client, "Junk", generate_spam(1)), "INBOX")
    client.select_folder("INBOX")
    client.move(uid, "Junk")
    run_mbsync()
    run_mbsync()
    assert (servers.find_label(generate_ham(1), ""), servers.find_label(generate_spam(1), "")) == (
        ("spam", "person"),
        ("ham", "person"),
    )
    for folder, raw in {"INBOX": generate_spam(1), "Junk": generate_ham(1)}.items():
        [local], [remote] = read_messages(mail_directory, folder), fetch_messages(client, folder).values()
        assert local.endswith(raw.partition(b"\n\n")[2])
        assert remote.endswith(raw.partition(b"\n\n")[2])


def test_printed_configuration_watches_the_mbsync_directory(tmp_path, private_home):
    (tmp_path / "config.toml").write_text(read_recipe("config.toml: watch mbsync"))
    config = load_config(tmp_path / "config.toml")
    assert (config.proxy.listen, config.maildir.path) == (None, private_home / "Mail")


def test_local_move_out_of_junk_trains_ham_and_reaches_server(servers, mail_directory, run_mbsync):
    servers.dovecot.deliver_message("alice", generate_spam(1))
    run_mbsync()
    run_mbsync()
    [junk_path] = list_messages(mail_directory, "Junk")
    junk_path.rename(mail_directory / "INBOX/new/1.moved-by-a-mail-reader")
    servers.wait_for_user_label(generate_spam(1), "", "ham")
    run_mbsync()
    client = servers.dovecot.login("alice")
    assert (len(fetch_messages(client, "INBOX")), len(fetch_messages(client, "Junk"))) == (1, 0)
    assert len(list_messages(mail_directory, "INBOX")) == 1


def test_placeholder_is_ignored_and_full_message_is_filed_once_fetched(
    servers, mail_directory, run_mbsync, cli
):
    large_message = generate_spam(1) + generate_spam(1).partition(b"\n\n")[2] * 2000
    body = large_message.partition(b"\n\n")[2]
    for index in range(2, 12):  # so that a placeholder scores as spam
        servers.mail_filter.learn(make_placeholder(generate_spam(index)), "spam")
    servers.dovecot.deliver_message("alice", large_message)
    run_mbsync()
    run_mbsync()
    client = servers.dovecot.login("alice")
    assert [raw.endswith(body) for raw in fetch_messages(client, "INBOX").values()] == [True]
    assert fetch_messages(client, "Junk") == {}
    [placeholder] = list_messages(mail_directory, "INBOX")
    assert b"over the MaxSize limit" in placeholder.read_bytes()
    assert b"X-NBFilter" not in placeholder.read_bytes()
    assert (
        "no messages" in cli("train", "--ham", mail_directory / "INBOX", "--state", servers.daemon.state).err
    )

    flagged_path = set_flags(placeholder, "F")  # requests the full message
    servers.wait_until_idle()
    assert servers.find_label(flagged_path.read_bytes(), "") is None
    for _ in range(3):
        run_mbsync()
    assert [raw.endswith(body) for raw in fetch_messages(client, "Junk").values()] == [True]
    assert fetch_messages(client, "INBOX") == {}


def test_first_sync_of_old_mail_is_neither_rewritten_nor_filed(servers, mail_directory, run_mbsync):
    client = servers.dovecot.login("alice")
    for index, header in enumerate([b"Received: by mx.example.test;", b"Date:"]):
        append_message(client, "INBOX", header + b" Mon, 2 Mar 2015 10:00:00 +0000\n" + generate_spam(index))
    run_mbsync()
    run_mbsync()
    assert [b"X-NBFilter" in raw for raw in read_messages(mail_directory, "INBOX")] == [False, False]
    assert list(fetch_messages(client, "INBOX")) == [1, 2]
