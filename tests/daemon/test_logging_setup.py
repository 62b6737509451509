import os

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message
from nbfilter.testing.waiting import wait_until
from tests.support.daemon import ONE_WORKER_CONFIG, send_message
from tests.support.maildir import create_maildir, deliver_message


def test_log_has_one_line_per_event_and_mail_cannot_inject_one(tmp_path, trained_filter):
    maildir = create_maildir(tmp_path / "Maildir", ".Junk")
    multiline_message = compose_message("a@b.example", "=?utf-8?q?x=0A<3>forged?=", "secret\n<3>forged", 1)
    environment = os.environ | {"JOURNAL_STREAM": "1:2"}
    with DaemonProcess(tmp_path, "--maildir", maildir, config=ONE_WORKER_CONFIG, env=environment) as daemon:
        send_message(daemon, multiline_message)
        deliver_message(maildir, multiline_message + b"again", ".Junk", name="1\n<3>forged")
        wait_until(lambda: "learned=spam" in daemon.log, "training")
    lines = daemon.log.splitlines()
    assert [line.split()[0].partition("=")[0] for line in lines] == [
        "<6>ready:",
        "<6>message",
        "<6>message",
        "<6>stopped",
    ]
    assert "secret" not in daemon.log
