"""The Dovecot recipes, against the installed 2.3, or against 2.4 in the chroot that DOVECOT_CHROOT names."""

import os
import tempfile
from functools import partial
from pathlib import Path

import pytest

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot import Dovecot, append_message, fetch_messages
from tests.servers.dovecot_chroot import ChrootDovecot
from tests.servers.recipes import read_recipe
from tests.servers.test_spamc import run_spamc
from tests.support.maildir import list_messages
from tests.support.smtp import SmtpClient


@pytest.fixture
def create_dovecot(server_root):
    if not (chroot := os.environ.get("DOVECOT_CHROOT")):
        yield partial(Dovecot, server_root)
        return
    with tempfile.TemporaryDirectory(dir=Path(chroot, "tmp")) as directory:
        Path(directory).chmod(0o755)
        yield partial(ChrootDovecot, chroot, Path(directory))


def test_sieve_files_the_spam_that_the_proxy_relays(create_dovecot, tmp_path, trained_filter, cli):
    with create_dovecot() as dovecot:
        assert f"Dovecot v{dovecot.version}" in dovecot.log
        # The watcher gets another directory, so that only Sieve can file the spam.
        (tmp_path / "vmail").mkdir()
        paths = {"/run/dovecot": dovecot.root / "run", "/var/vmail": tmp_path / "vmail"}
        config = read_recipe("config.toml: between Postfix and Dovecot", paths)
        with DaemonProcess(tmp_path, config=config) as daemon, SmtpClient(daemon.address, "LHLO") as client:
            for raw in (generate_spam(1), b"X-Spam-Flag: YES\n" + generate_ham(1)):
                assert client.send_message(raw) == [250]
            assert "run/lmtp answers\n" in cli("doctor", "--state", daemon.state).out
        imap = dovecot.login("alice")
        for folder, verdict in {"Junk": "spam", "INBOX": "ham"}.items():
            [raw] = fetch_messages(imap, folder).values()
            assert trained_filter.read_signed_verdict(raw).verdict == verdict


def test_watcher_files_spam_and_trains_on_a_move(create_dovecot, tmp_path, trained_filter):
    with create_dovecot(sieve=False) as dovecot:
        imap = dovecot.login("alice")
        imap.select_folder("Junk")
        config = read_recipe("config.toml: watch Dovecot", {"/var/vmail/{domain}": dovecot.root / "home"})
        with DaemonProcess(tmp_path, "--listen", "off", config=config):
            dovecot.deliver_message("alice", generate_spam(1))
            wait_until(lambda: list_messages(dovecot.get_maildir("alice"), ".Junk"), "the spam to be filed")
            imap.move(list(wait_until(lambda: fetch_messages(imap, "Junk"), "IMAP to list it")), "INBOX")
            content_hash = compute_content_hash(generate_spam(1))
            wait_until(lambda: trained_filter.get_user_label(content_hash, "alice") == "ham", "training")


def test_imapsieve_trains_on_moves_but_not_on_deleting_spam(create_dovecot, tmp_path, trained_filter):
    def get_label(index):
        return trained_filter.get_user_label(compute_content_hash(generate_ham(index)))

    def get_exit_status(index):
        return run_spamc(port, generate_ham(index), "-c", "-u", "nobody")[0]

    config = "[proxy]\nworkers = 2\n[spamd]\nlearn = true"
    with DaemonProcess(tmp_path, "--spamd", "127.0.0.1:0", config=config) as daemon:
        port = daemon.addresses["spamd"].port
        assert (get_label(1), get_exit_status(1)) == (None, 0)
        with create_dovecot(spamd_port=port) as dovecot:
            imap = dovecot.login("alice")
            for index in (1, 2):
                imap.move([append_message(imap, "INBOX", generate_ham(index))], "Junk")
            wait_until(lambda: get_label(1) == get_label(2) == "spam", "the moves to Junk to train spam")
            wait_until(lambda: get_exit_status(1) == 1, "spamd to report spam")
            first_uid, second_uid = fetch_messages(imap, "Junk")
            imap.move([second_uid], "Trash")
            imap.move([first_uid], "INBOX")
            wait_until(lambda: get_label(1) == "ham", "the move out of Junk to train ham")
            wait_until(lambda: get_exit_status(1) == 0, "spamd to report ham")
            assert get_label(2) == "spam"
