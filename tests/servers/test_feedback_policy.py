"""Bursts, reversals and keywords, with a real IMAP client and daemon."""

import pytest

from nbfilter.testing.sample_messages import generate_ham
from nbfilter.watcher.held_messages import list_held_messages
from tests.servers.dovecot import append_message, fetch_messages
from tests.servers.watched_dovecot import run_watched_dovecot


@pytest.fixture
def servers(server_root):
    with run_watched_dovecot(server_root) as servers:
        yield servers


def test_folder_moved_to_junk_and_back_keeps_its_labels(servers):
    client = servers.dovecot.login("alice")
    client.create_folder("Project")
    messages = [generate_ham(number) for number in range(60)]
    for index, raw in enumerate(messages):
        append_message(client, "Project", raw, ["\\Flagged"] * (index % 2))
    for source, target, held_count in [(None, None, 0), ("Project", "Junk", 60), ("Junk", "Project", 0)]:
        if source:
            client.move(list(fetch_messages(client, source)), target)
        servers.wait_until_idle()
        assert [servers.find_label(raw, "alice") for raw in messages] == [None, ("ham", "inferred")] * 30
        assert len(list_held_messages(servers.daemon.state)) == held_count
    assert len(fetch_messages(client, "Project")) == 60


def test_junk_keyword_prevents_inferred_ham(servers):
    client = servers.dovecot.login("alice")
    for number, keyword in enumerate(["$Junk", "$Forwarded"]):
        uid = append_message(client, "INBOX", generate_ham(number), ["\\Seen", keyword])
        client.add_flags(uid, ["\\Flagged"])
    servers.wait_until_idle()
    assert [servers.find_label(generate_ham(number), "alice") for number in (0, 1)] == [
        None,
        ("ham", "inferred"),
    ]
