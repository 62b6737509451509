"""The IMAP front end against Dovecot with mdbox."""

import json
import logging
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from nbfilter import Filter
from nbfilter.config.imap_url import ImapUrl
from nbfilter.feedback.interfaces import SourceError
from nbfilter.imap import connection, history
from nbfilter.imap.connection import ImapConnection
from nbfilter.imap.state_files import get_index_path
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot_mdbox import (
    OPTIONAL_CAPABILITIES,
    CuttingProxy,
    MdboxDovecot,
    list_contents,
    read_folder,
)
from tests.servers.imap_crashes import run_crash_rounds
from tests.support.imap import PASSWORD, add_trace, create_account, get_label, run_watcher, shorten_delays

SEEN, DELETED = b"\\Seen", b"\\Deleted"
_USER_NUMBERS = count()


@pytest.fixture(scope="module")
def start_dovecot():
    """Return a function that gives the module's Dovecot with some options. Each takes a second to stop."""
    with tempfile.TemporaryDirectory(prefix="nbf-", dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        servers = []

        @cache
        def start_server(**options):
            (root := Path(directory, str(len(servers)))).mkdir(0o755)
            servers.append(MdboxDovecot(root, **options).__enter__())
            return servers[-1]

        yield start_server
        with ThreadPoolExecutor(16) as executor:
            list(executor.map(MdboxDovecot.__exit__, servers))


@pytest.fixture
def server(request, start_dovecot, tmp_path, monkeypatch):
    """Dovecot with the options in `request.param`, and a client and a proxied account for a new user."""
    shorten_delays(monkeypatch)
    dovecot, user = start_dovecot(**getattr(request, "param", {})), f"ann{next(_USER_NUMBERS)}"
    with CuttingProxy(dovecot.port) as proxy:
        account = create_account(tmp_path, f"imap://{user}@127.0.0.1:{proxy.port}")
        client = dovecot.login(user)
        yield SimpleNamespace(
            dovecot=dovecot, proxy=proxy, account=account, client=client, junk=dovecot.junk, user=user
        )


def disable_capabilities(*capability_lists):
    options = [{"disabled": tuple(names.split())} for names in capability_lists]
    return pytest.mark.parametrize("server", options, indirect=True, ids=capability_lists)


def deliver_message(server, raw, folder="INBOX", flags=()):
    server.client.append(folder, raw := add_trace(raw), flags)
    return raw


def move(server, raw, source, target, method="move"):
    client = server.client
    (uid,) = (
        uid
        for uid, (content, flags) in read_folder(client, source).items()
        if content == raw and DELETED not in flags
    )
    client.select_folder(source)
    if method == "move":
        client.move([uid], target)
        return
    if method == "copy":
        client.copy([uid], target)
    else:
        client.append(target, raw)
    client.add_flags([uid], [DELETED])
    client.uid_expunge([uid])


def wait_until_filed(server, raw, folder=None):
    wait_until(
        lambda: (
            raw not in list_contents(server.client, "INBOX")
            and raw in list_contents(server.client, folder or server.junk)
        ),
        "the message to be filed",
    )


def wait_for_label(mail_filter, raw, *label):
    wait_until(lambda: get_label(mail_filter, raw) == label, f"the label {label}")


def wait_for_junk_scan(server, mail_filter, seed=900):
    """Wait until everything that is in Junk now has been trained on, if it is going to be."""
    wait_for_label(
        mail_filter, marker := deliver_message(server, generate_spam(seed), server.junk), "spam", "inferred"
    )
    return marker


def list_changes(server):
    return [
        line
        for line in server.proxy.commands
        if re.search(rb" (SELECT|STORE|MOVE|COPY|EXPUNGE|CREATE)", line)
    ]


@disable_capabilities("none", *OPTIONAL_CAPABILITIES, "MOVE UIDPLUS")
def test_spam_is_filed_and_moves_train(server, trained_filter, request):
    events = []
    trained_filter.observers.append(events.append)
    deleted = deliver_message(server, generate_ham(0), flags=[DELETED])
    with run_watcher(trained_filter, server.account):
        ham, spam = deliver_message(server, generate_ham(1)), deliver_message(server, generate_spam(1))
        wait_until_filed(server, spam)
        marker = wait_for_junk_scan(server, trained_filter)
        assert list(read_folder(server.client, server.junk).values()) == [
            (spam, {b"nbfilter-spam"}),
            (marker, set()),
        ]
        inbox = dict(read_folder(server.client, "INBOX").values())
        assert (inbox[deleted], inbox[ham]) == ({DELETED}, {b"nbfilter-ham"})
        assert (spam in inbox) == ("MOVE UIDPLUS" in request.node.name)
        assert get_label(trained_filter, spam) is None
        move(server, spam, server.junk, "INBOX")
        move(server, ham, "INBOX", server.junk)
        wait_for_label(trained_filter, spam, "ham", "person")
        wait_for_label(trained_filter, ham, "spam", "person")
    assert list_contents(server.client, "INBOX") == [spam]
    assert [event.via for event in events] == ["imap", "imap"]
    commands = b"".join(server.proxy.commands)
    assert not re.search(rb"(?<!UID) EXPUNGE| CLOSE| APPEND|BODY\[", commands)
    for capability, command in {"MOVE": b"UID MOVE", "IDLE": b" IDLE", "CONDSTORE": b"MODSEQ"}.items():
        assert (command in commands) == (capability not in request.node.name)


def test_moves_by_every_method_train_also_after_downtime(server, trained_filter):
    methods = ("move", "copy", "append") * 2
    with run_watcher(trained_filter, server.account):
        hams = [deliver_message(server, generate_ham(seed)) for seed in range(6)]
        spams = [deliver_message(server, generate_spam(seed)) for seed in range(6)]
        for raw in spams:
            wait_until_filed(server, raw)
        wait_for_junk_scan(server, trained_filter)
        for method, ham, spam in zip(methods[:3], hams, spams, strict=False):
            move(server, spam, server.junk, "INBOX", method)
            move(server, ham, "INBOX", server.junk, method)
            wait_for_label(trained_filter, spam, "ham", "person")
            wait_for_label(trained_filter, ham, "spam", "person")
    for method, ham, spam in zip(methods[3:], hams[3:], spams[3:], strict=True):
        move(server, spam, server.junk, "INBOX", method)
        move(server, ham, "INBOX", server.junk, method)
    with run_watcher(trained_filter, server.account):
        assert {get_label(trained_filter, raw) for raw in spams} == {("ham", "person")}
        assert {get_label(trained_filter, raw) for raw in hams} == {("spam", "person")}
    assert list_contents(server.client, "INBOX") == spams


def test_first_start_trains_changes_nothing_and_is_not_repeated(server, empty_filter):
    server.client.create_folder("已发送")
    for seed in range(12):
        deliver_message(server, generate_ham(seed), flags=[SEEN])
        deliver_message(server, generate_spam(seed), server.junk)
    deliver_message(server, generate_spam(50))
    sent = b"From: ann@a.test\r\nTo: promo51@best-deals2.example\r\nMessage-ID: <1@a.test>\r\n\r\nHi\r\n"
    server.client.append("已发送", sent)
    with run_watcher(empty_filter, server.account):
        assert empty_filter.get_example_counts() == {"spam": 12, "ham": 12}
        assert [empty_filter.classify(generate_spam(seed)).verdict for seed in (50, 51)] == ["spam", "ham"]
    assert list_changes(server) == []
    server.proxy.commands.clear()
    with run_watcher(empty_filter, server.account):
        assert b"FETCH" not in b"".join(server.proxy.commands)


def test_a_replaced_training_log_is_trained_again(server, tmp_path):
    spam = deliver_message(server, generate_spam(1), server.junk)
    for _ in range(2):
        with Filter.open(tmp_path / "state") as mail_filter, run_watcher(mail_filter, server.account):
            assert get_label(mail_filter, spam) == ("spam", "inferred")
        for path in (tmp_path / "state").iterdir():
            if not path.name.startswith("imap-"):
                path.unlink()


def test_a_corrupt_index_is_rebuilt(server, trained_filter):
    get_index_path(trained_filter.state_directory, server.account.url).write_bytes(b"corrupt" * 1000)
    with run_watcher(trained_filter, server.account):
        wait_until_filed(server, deliver_message(server, generate_spam(1)))


def test_history_past_the_limit_is_not_downloaded_but_its_moves_train(server, trained_filter, monkeypatch):
    old, new = (deliver_message(server, generate_spam(seed), server.junk) for seed in (1, 2))
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", max(len(old), len(new)))
    with run_watcher(trained_filter, server.account):
        assert [get_label(trained_filter, raw) for raw in (old, new)] == [None, ("spam", "inferred")]
        move(server, old, server.junk, "INBOX")
        wait_for_label(trained_filter, old, "ham", "person")
    assert list_changes(server) == []


def test_dry_run_logs_and_changes_nothing(server, trained_filter, caplog):
    caplog.set_level(logging.INFO, "nbfilter")
    with run_watcher(trained_filter, server.account, file=False):
        deliver_message(server, generate_spam(1))
        wait_until(
            lambda: f"would move '{server.user}@127.0.0.1/INBOX;UID=1' to Junk" in caplog.text, "the log line"
        )
    assert "via=imap" in caplog.text
    assert list_changes(server) == []


def test_categories_train_and_file(server, trained_filter):
    def generate_bill(seed):
        return compose_message(
            "billing@power.example",
            "Your electricity invoice",
            "Amount due, meter kWh tariff",
            seed,
            "Biller",
        )

    server.client.create_folder("Bills")
    for seed in range(8):
        deliver_message(server, generate_bill(seed), "Bills", [SEEN])
        deliver_message(server, generate_ham(seed), flags=[SEEN])
    with run_watcher(trained_filter, server.account, categories=("Bills",), file_categories=True):
        bill = deliver_message(server, generate_bill(20))
        wait_until_filed(server, bill, "Bills")
        server.client.select_folder("Bills")
        server.client.add_flags([9], ["\\Flagged"])
        wait_for_label(trained_filter, bill, "ham", "inferred")
        assert trained_filter.get_status().category_counts == {"Bills": 8}


@disable_capabilities("none", "MOVE")
def test_a_lost_reply_neither_duplicates_nor_trains(server, trained_filter):
    messages = []
    with run_watcher(trained_filter, server.account):
        for seed, pattern in enumerate(
            [rb"UID (MOVE|COPY)", rb"UID MOVE|Deleted", rb"UID (MOVE|EXPUNGE)", rb"PEEK"]
        ):
            server.proxy.cut_pattern = pattern
            messages.append(deliver_message(server, generate_spam(seed)))
            wait_until_filed(server, messages[-1])
            wait_until(lambda: server.proxy.cut_pattern is None, "the cut")
        marker = wait_for_junk_scan(server, trained_filter)
    assert list_contents(server.client, server.junk) == [*messages, marker]
    assert not any(get_label(trained_filter, raw) for raw in messages)


def test_a_silent_connection_times_out(server, trained_filter, monkeypatch):
    """A connection is in this state after the machine was suspended."""
    monkeypatch.setattr(connection, "_TIMEOUT_SECONDS", 1)
    with run_watcher(trained_filter, server.account):
        server.proxy.stall_pattern = rb"DONE"
        wait_until(lambda: server.proxy.stall_pattern is None, "the stall")
        wait_until_filed(server, deliver_message(server, generate_spam(1)))


def test_a_new_uidvalidity_makes_history(server, trained_filter):
    server.client.create_folder("Archive")
    with run_watcher(trained_filter, server.account):
        spam = deliver_message(server, generate_spam(1))
        wait_until_filed(server, spam)
        wait_for_junk_scan(server, trained_filter)
    server.client.select_folder("INBOX")
    server.client.rename_folder(server.junk, "Old")
    move(server, spam, "Old", server.junk)
    server.client.select_folder("INBOX")
    server.client.delete_folder("Old")
    with run_watcher(trained_filter, server.account):
        assert get_label(trained_filter, spam) is None
        wait_until_filed(server, deliver_message(server, generate_spam(2)))
    assert get_label(trained_filter, generate_spam(900)) == (
        "spam",
        "inferred",
    )  # it vanished, and is no move


@pytest.mark.parametrize("server", [{"disabled": ("MOVE",), "max_messages": 2}], indirect=True)
def test_a_full_quota_delays_filing(server, trained_filter, caplog):
    deliver_message(server, generate_ham(1))
    with run_watcher(trained_filter, server.account):
        spam = deliver_message(server, generate_spam(1))
        wait_until(lambda: "OVERQUOTA" in caplog.text, "the failure")
        assert spam in list_contents(server.client, "INBOX")
        server.client.select_folder("INBOX")
        server.client.add_flags([1], [DELETED])
        server.client.uid_expunge([1])
        wait_until_filed(server, spam)
    assert list_contents(server.client, server.junk) == [spam]


def test_tls_is_verified(server_root, tmp_path, monkeypatch, trained_filter):
    authority = trustme.CA()
    monkeypatch.setattr(ImapUrl, "is_loopback", False)
    with MdboxDovecot(server_root, certificate=authority.issue_cert("127.0.0.1")) as dovecot:
        urls = f"imaps://ann@127.0.0.1:{dovecot.tls_port}", f"imap://ann@127.0.0.1:{dovecot.port}"
        for url in urls:
            with pytest.raises(SourceError, match="CERTIFICATE_VERIFY_FAILED"):
                ImapConnection(create_account(tmp_path, url), PASSWORD)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        for url in urls:
            with run_watcher(trained_filter, create_account(tmp_path, url)):
                (client := dovecot.login("ann")).append("INBOX", add_trace(generate_spam(1), len(url)))
                wait_until(lambda client=client: not list_contents(client, "INBOX"), "the spam to be filed")
            with pytest.raises(SourceError, match="mismatch"):
                ImapConnection(create_account(tmp_path, url.replace("127.0.0.1", "localhost")), PASSWORD)


def test_the_daemon_serves_several_accounts(server, tmp_path, cli):
    url = f"imap://%s@127.0.0.1:{server.dovecot.port}"
    config = (
        f'[[imap]]\nurl = "{url % server.user}"\npassword_command = "cat {server.account.password_file}"\n'
        f'[[imap]]\nurl = "{url % "bob"}"\npassword_command = "echo incorrect"\n'
    )
    spam = deliver_message(server, generate_spam(1), server.junk)
    directory = tmp_path / "daemon"
    options = "--state", directory / "state", "--config", directory / "config.toml"
    with (
        DaemonProcess(directory, "--listen", "off", config=config) as daemon,
        Filter.open(daemon.state) as mail_filter,
    ):
        wait_until(
            lambda: get_label(mail_filter, spam, f"{server.user}@127.0.0.1"),
            "the account's user to be trained",
        )
        report = json.loads(cli("status", "--json", *options).out)
        assert [account["state"] == "failed" for account in report["imap"]] == [False, True]
        assert report["daemon"]["maildir"] == ""
        doctor = cli("doctor", *options)
        assert f"ok      {url % server.user} has the Junk folder Unwanted" in doctor.out
        assert f"problem {url % 'bob'}: the server rejected the login" in doctor.out
        outputs = [doctor.out, json.dumps(report), daemon.log]
        outputs += [path.read_text("latin-1") for path in daemon.state.glob("imap-*")]
        assert not any(PASSWORD in text or "incorrect" in text for text in outputs)
        assert cli("forget", "--user", f"{server.user.upper()}@127.0.0.1", *options).status == 0
        deliver_message(server, generate_ham(1))  # ends the IDLE
        wait_until(lambda: "its index was erased" in daemon.log, "the account to stop")
        assert [path.suffix for path in daemon.state.glob("imap-*")] == [".json"]
        assert daemon.log.count("rejected the login") == 1


@disable_capabilities("MOVE")
def test_kills_and_cut_connections_lose_and_duplicate_nothing(server, tmp_path):
    run_crash_rounds(server.dovecot, tmp_path / "daemon", round_count=2)
