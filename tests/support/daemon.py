"""Shared helpers for tests that run the real daemon."""

from tests.support.smtp import SmtpClient

ONE_WORKER_CONFIG = "[proxy]\nworkers = 1\n"


def send_message(daemon, raw, greeting="EHLO"):
    """Send `raw` to the proxy of `daemon`, and assert that it is accepted."""
    with SmtpClient(daemon.address, greeting) as client:
        assert client.send_message(raw) == [250]
