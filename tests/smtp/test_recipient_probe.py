import smtplib

import pytest

from nbfilter.smtp.recipient_probe import probe_recipient


@pytest.mark.parametrize(
    ("command", "reply", "bounces_all_mail"),
    [
        ("RCPT", "250 2.1.5 ok", None),
        ("RCPT", "550 5.1.1 no such user", None),
        ("RCPT", "554 5.7.1 access denied", True),
        ("RCPT", "451 4.3.0 lookup failed", False),
        ("RCPT", "554 5.7.1 Relay access denied", False),
        ("MAIL", "530 5.7.0 STARTTLS first", True),
    ],
)
def test_only_a_rejection_of_the_client_is_reported(sink, command, reply, bounces_all_mail):
    sink.script_reply(command, reply)
    with smtplib.SMTP(sink.address.host, sink.address.port, "localhost") as client:
        rejection = probe_recipient(client)
    assert (rejection and rejection.bounces_all_mail) is bounces_all_mail
    assert not rejection or rejection.description.endswith(reply)
    assert "DATA" not in sink.commands
