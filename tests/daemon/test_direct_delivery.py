"""Recipients of a daemon that delivers into maildirs itself."""

import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham
from tests.support.maildir import create_maildir, list_messages
from tests.support.smtp import SmtpClient


@pytest.mark.slow
def test_postmaster_and_extensions_reach_the_configured_maildir(tmp_path):
    maildir = create_maildir(tmp_path / "mail/example.test/mary")
    config = '[proxy]\nworkers = 1\n[maildir]\nrecipient_delimiter = "-"\npostmaster = "mary@example.test"\n'
    recipients = ["Postmaster", "postmaster@example.test", "mary-shop@example.test"]
    with (
        DaemonProcess(tmp_path, "--maildir", tmp_path / "mail/{domain}/{user}", config=config) as daemon,
        SmtpClient(daemon.address) as client,
    ):
        for number, recipient in enumerate(recipients):
            assert client.send_message(generate_ham(number), recipients=[recipient]) == [250]
    assert len(list_messages(maildir)) == 3
