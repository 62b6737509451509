"""The `demo` command: the real daemon, SMTP and a maildir, in a temporary directory."""

import mailbox
import smtplib
import tempfile
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from nbfilter.cli.options import add_state_options
from nbfilter.filter import Filter
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until

_MESSAGES_PER_LABEL = 24  # Half in each language.
_NEW_SPAM_TEXT = (
    "Thanks for your time at our meeting. Following up on my last note about your website: our agency can"
    " put your domain on the first page of every search engine with premium backlinks. {} Let me know what"
    " you think, and I will send our quotation and a site audit."
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `demo`, which it ignores, to `parser`."""
    add_state_options(parser)
    parser.epilog = "Your own state, configuration and mail are not touched, whatever the options say."


def run_command(options: Namespace) -> int:
    """Show that one move to Junk changes the verdict on similar mail. Return 1 if it does not."""
    print(
        f"1. Starting the daemon on a maildir with {_MESSAGES_PER_LABEL} messages each in the Inbox and Junk."
    )
    with (
        tempfile.TemporaryDirectory(prefix="nbfilter-demo-") as directory,
        DaemonProcess(Path(directory), "--maildir", maildir := _create_maildir(Path(directory))) as daemon,
        Filter.open(daemon.state) as mail_filter,
        smtplib.SMTP(daemon.address.host, daemon.address.port, "localhost") as client,
    ):
        wait_until(
            lambda: min(mail_filter.get_status().label_counts.values()) >= _MESSAGES_PER_LABEL, "training"
        )
        print(
            f"   It has trained on them, and listens on {daemon.address}.\n\n2. Sending new mail over SMTP."
        )
        send_message = partial(_send_message, client, maildir)
        for language in ("en", "zh"):
            send_message(generate_ham(1, language))
            send_message(generate_spam(1, language))
        print("\n3. A new kind of spam gets through.")
        missed_path, old_verdict = send_message(_compose_new_spam(1, "Shall we talk this week?"))
        print("\n4. Moving it to Junk, as a mail client would.")
        missed_path.rename(maildir / ".Junk/cur" / f"{missed_path.name}:2,S")
        wait_until(lambda: mail_filter.get_status().label_counts["spam"] > _MESSAGES_PER_LABEL, "retraining")
        print("   Trained.\n\n5. Sending a similar one.")
        _, new_verdict = send_message(_compose_new_spam(2, "Do you have ten minutes tomorrow?"))
    if new_verdict == old_verdict:
        print("\nNothing changed.")
        return 1
    print(f"\nOne move changed the verdict from {old_verdict} to {new_verdict}.")
    return 0


def _create_maildir(directory: Path) -> Path:
    inbox = mailbox.Maildir(directory / "Maildir")
    junk = inbox.add_folder("Junk")
    for index in range(_MESSAGES_PER_LABEL // 2):
        for language, first_seed in (("en", 100), ("zh", 200)):
            ham = mailbox.MaildirMessage(generate_ham(first_seed + index, language))
            ham.set_subdir("cur")
            ham.set_flags("FS")
            inbox.add(ham)
            junk.add(generate_spam(first_seed + index, language))
    return directory / "Maildir"


def _send_message(client: smtplib.SMTP, maildir: Path, raw: bytes) -> tuple[Path, str]:
    """Send `raw`, print its result, and return its path in `maildir` and its verdict."""
    old_paths = set(maildir.glob("**/new/*"))
    client.sendmail("sender@example.net", ["you@example.org"], raw.replace(b"\n", b"\r\n"))
    [path] = set(maildir.glob("**/new/*")) - old_paths
    headers = dict(line.split(": ", 1) for line in path.read_text("utf-8").partition("\n\n")[0].splitlines())
    verdict, folder = headers["X-NBFilter-Verdict"], "Junk" if ".Junk" in path.parts else "Inbox"
    print(f"   {verdict:6} {headers['X-NBFilter-Score']}  -> {folder:5}  {headers['Subject']}")
    return path, verdict


def _compose_new_spam(serial_number: int, question: str) -> bytes:
    sender = f"outreach{serial_number}@rank-agency.example"
    return compose_message(sender, "About your website", _NEW_SPAM_TEXT.format(question), serial_number)
