"""Tests whether the next hop accepts an envelope from the proxy, without sending a message."""

import re
import smtplib
from typing import NamedTuple

# RFC 3463's class for a bad address. A server that looks up the mailbox has accepted the client.
_BAD_ADDRESS_PREFIX = b"5.1."


class EnvelopeRejection(NamedTuple):
    """A reply that rejects the probe. `description` completes "The next hop ..."."""

    description: str
    bounces_all_mail: bool  # False if it is temporary, or may apply only to the probe's domain.


def probe_recipient(client: smtplib.SMTP) -> EnvelopeRejection | None:
    """Send MAIL and RCPT over the greeted `client`, and return a rejection that could apply to real mail."""
    client.ehlo_or_helo_if_needed()  # STARTTLS discards the greeting.
    # Postfix exempts "postmaster" without a domain from all restrictions, so add the server's own name.
    server_name = re.match(rb"[\w.-]+", client.ehlo_resp or b"")
    domain = server_name[0].decode() if server_name else "localhost"
    for command in ("MAIL FROM:<>", f"RCPT TO:<postmaster@{domain}>"):
        code, text = client.docmd(command)
        if code >= 400:
            if command.startswith("RCPT") and text.startswith(_BAD_ADDRESS_PREFIX):
                return None
            description = f"answers {command} with {code} {text.decode(errors='replace')}"
            is_relay_denial = re.search(rb"(?i)\brelay(?:ing)? ", text)
            return EnvelopeRejection(description, code >= 500 and not is_relay_denial)
    return None
