"""The IMAP front end against scripted servers."""

from unittest.mock import Mock

import pytest

from nbfilter.config import ImapAccount
from nbfilter.config.imap_url import ImapUrl
from nbfilter.feedback.interfaces import SourceError
from nbfilter.imap import service
from nbfilter.imap.connection import ImapConnection
from nbfilter.mail.folder_roles import encode_utf7
from nbfilter.testing.sample_messages import generate_spam
from nbfilter.testing.waiting import wait_until
from tests.imap.scripted_server import ScriptedServer
from tests.support.imap import PASSWORD, add_trace, create_account, get_label, run_watcher, shorten_delays

pytestmark = pytest.mark.slow

SPAM, ALL_MAIL = "[Gmail]/Spam", "[Gmail]/Tous les messages"
GMAIL_FOLDERS = {"INBOX": "", "Shopping": "", "[Gmail]": "\\Noselect", ALL_MAIL: "\\All", SPAM: "\\Junk"}


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    shorten_delays(monkeypatch)


def test_gmail_labels_do_not_make_filing_look_like_a_user_move(trained_filter):
    raw, marker = add_trace(generate_spam(1)), add_trace(generate_spam(2))
    with ScriptedServer(GMAIL_FOLDERS, "MOVE UIDPLUS X-GM-EXT-1 AUTH=XOAUTH2") as server:
        account = ImapAccount(ImapUrl.parse(server.url), oauth_token_command="echo token")
        with run_watcher(trained_filter, account):
            pass
        server.add_message(raw, "INBOX", "Shopping", ALL_MAIL)
        with run_watcher(trained_filter, account):
            assert server.list_contents(SPAM) == [raw]
            server.add_message(marker, SPAM)
            wait_until(lambda: get_label(trained_filter, marker), "Spam to be scanned")
            assert get_label(trained_filter, raw) is None
            with server.lock:
                server.move_message(raw, "INBOX")
            wait_until(lambda: get_label(trained_filter, raw) == ("ham", "person"), "the correction")
        assert server.list_contents("INBOX") == [raw]
        assert not any(ALL_MAIL in command for command in server.commands)


@pytest.mark.parametrize(("folder", "expected_folder"), [("垃圾邮件", "垃圾邮件"), ("草稿箱", "Junk")])
def test_163_gets_an_id_and_is_polled(trained_filter, tmp_path, folder, expected_folder):
    raw = add_trace(generate_spam(1, "en"))
    with (
        ScriptedServer({"INBOX": "", encode_utf7(folder): ""}, "ID MOVE", requires_id=True) as server,
        run_watcher(trained_filter, create_account(tmp_path, server.url)),
    ):
        server.add_message(raw, "INBOX")
        wait_until(lambda: not server.list_contents("INBOX"), "the spam to be filed")
        assert server.list_contents(encode_utf7(expected_folder)) == [raw]


def test_mail_that_vanishes_and_reappears_is_not_a_move(trained_filter, tmp_path):
    raw = add_trace(generate_spam(1))
    with ScriptedServer({"INBOX": "", "Junk": ""}, "MOVE") as server:
        server.add_message(raw, "Junk")
        messages = server.folders["Junk"]
        for server.folders["Junk"] in (messages, {}, messages):
            with run_watcher(trained_filter, create_account(tmp_path, server.url)):
                assert get_label(trained_filter, raw) == ("spam", "inferred")


def test_a_wrong_password_is_sent_and_reported_once(empty_filter, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(service, "read_secret", read_secret := Mock(wraps=service.read_secret))
    with ScriptedServer({"INBOX": ""}, "") as server:
        account = create_account(tmp_path, server.url, "incorrect")
        with run_watcher(empty_filter, account, expected_state="failed") as watcher:
            wait_until(lambda: read_secret.call_count >= 3, "more attempts")
            assert [command for command in server.commands if "LOGIN" in command] == ["LOGIN ann incorrect"]
            assert caplog.text.count("rejected the login") == 1
            assert "incorrect" not in caplog.text + watcher.status.error
            account.password_file.write_text(PASSWORD)
            wait_until(lambda: watcher.status.state == "watching", "the login with the new password")


def test_no_password_is_sent_to_a_remote_server_without_starttls(tmp_path, monkeypatch):
    monkeypatch.setattr(ImapUrl, "is_loopback", False)
    with ScriptedServer({"INBOX": ""}, "") as server:
        with pytest.raises(SourceError, match="STARTTLS"):
            ImapConnection(create_account(tmp_path, server.url), PASSWORD)
        assert server.commands == ["CAPABILITY"]
