"""Kills the daemon and cuts its connection while it files mail in an IMAP account."""

import os
import random
import signal
from collections import Counter
from contextlib import suppress

from nbfilter import Filter
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot_mdbox import CuttingProxy, list_contents, read_folder
from tests.support.imap import add_trace, create_account, get_label
from tests.support.samples import train_on_samples

_MESSAGES_PER_ROUND = 8


def run_crash_rounds(dovecot, directory, round_count):
    """Cut one connection and kill the daemon once in each round, and check the mail. Return its count."""
    generator, client = random.Random(0), dovecot.login("crash")
    spam, ham = [], []
    with Filter.open(directory / "state") as mail_filter:
        train_on_samples(mail_filter)
    deleted = add_trace(generate_ham(999))
    client.append("INBOX", deleted, ["\\Deleted"])
    with CuttingProxy(dovecot.port) as proxy:
        account = create_account(directory, f"imap://crash@127.0.0.1:{proxy.port}")
        options = "--listen", "off", "--imap", account.url, "--imap-password-file", account.password_file

        def count_changes():
            return sum(
                b"UID STORE" in line or b"UID MOVE" in line or b"UID COPY" in line for line in proxy.commands
            )

        for _ in range(round_count):
            with DaemonProcess(directory, *options, start_new_session=True) as daemon:
                proxy.commands.clear()
                proxy.cut_pattern = generator.choice(
                    [rb"UID (MOVE|COPY)", rb"UID MOVE|Deleted", rb"UID STORE"]
                )
                for index in range(_MESSAGES_PER_ROUND):
                    messages, generate_message = (spam, generate_spam) if index % 4 else (ham, generate_ham)
                    messages.append(add_trace(generate_message(2000 + len(messages))))
                    client.append("INBOX", messages[-1])
                wait_until(lambda: proxy.cut_pattern is None, "the cut")
                kill_at = count_changes() + generator.randint(1, 6)
                wait_until(lambda count=kill_at: count_changes() >= count, "more changes after the cut", 60)
                with suppress(ProcessLookupError):
                    os.killpg(daemon.process.pid, signal.SIGKILL)
        with DaemonProcess(directory, *options), Filter.open(directory / "state") as mail_filter:
            wait_until(lambda: len(list_contents(client, "INBOX")) <= len(ham), "the spam to be filed", 120)
            marker = add_trace(generate_spam(999))
            client.append(dovecot.junk, marker)
            wait_until(lambda: get_label(mail_filter, marker), "Junk to be scanned", 60)
            assert not any(get_label(mail_filter, raw) for raw in spam + ham)
        assert proxy.cut_count == round_count
    inbox, junk = read_folder(client, "INBOX").values(), read_folder(client, dovecot.junk).values()
    assert Counter(list_contents(client, "INBOX")) == Counter(ham)
    assert Counter(raw for raw, _ in junk) == Counter([*spam, marker])
    assert deleted in (raw for raw, _ in inbox)
    assert not any(b"\\Seen" in flags for _, flags in (*inbox, *junk))
    return len(spam) + len(ham)
