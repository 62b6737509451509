"""Runs the watcher of one IMAP account in this process."""

from contextlib import contextmanager
from email.utils import formatdate
from threading import Event, Thread

from nbfilter.config import ImapAccount, MaildirSettings
from nbfilter.config.imap_url import ImapUrl
from nbfilter.imap import filer, scanner, service, source
from nbfilter.imap.service import AccountWatcher
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.testing.waiting import wait_until

PASSWORD = "s3cret-pass"


def shorten_delays(monkeypatch):
    monkeypatch.setattr(scanner, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(service, "MIN_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(filer, "RECOVERY_DELAY_SECONDS", 0.3)
    monkeypatch.setattr(source, "_MIN_RETRY_SECONDS", 0.1)


def add_trace(raw, delivery_id=0):
    """Return `raw` as a server stores it: with CRLF line ends and a current Received header."""
    trace = f"Received: from mx.example.test by imap.example.test id {delivery_id}; {formatdate()}\n"
    return (trace.encode() + raw).replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def create_account(directory, url, password=PASSWORD):
    (directory / "password").write_text(password + "\n")
    return ImapAccount(ImapUrl.parse(url), directory / "password")


def get_label(mail_filter, raw, user=None):
    example = mail_filter.find_example(compute_content_hash(raw), user)
    return example and (example.label, example.source)


@contextmanager
def run_watcher(mail_filter, account, expected_state="watching", **settings):
    watcher = AccountWatcher(
        mail_filter, account, None, MaildirSettings(**settings), mail_filter.state_directory
    )
    stop = Event()
    thread = Thread(target=watcher.run, args=[stop])
    thread.start()
    try:
        wait_until(lambda: watcher.status.state == expected_state, f"the state {expected_state}")
        yield watcher
    finally:
        stop.set()
        thread.join()
