"""Detects mail loops that the settings do not reveal, in two ways.

- The proxy greets the next hop with HELO_NAME, and a client sends that name in its greeting or in XFORWARD.
  This ends a loop through Postfix's before-queue filter, which recurses before any message is sent.
- A message that arrives already tagged gets a pass count header, and the count reaches MAX_PASSES.
  This ends a loop through any queue, even one that does not count hops.

The mail is deferred, not bounced, because the cause is the configuration. A restart changes the name and
resets the count, which releases the deferred mail. A sender who forges either delays only that message.
"""

import logging
import re
import secrets
import socket
import time

from nbfilter.mail.headers import find_header_span
from nbfilter.mail.tagging import TaggedMessage
from nbfilter.smtp.extensions import Extensions
from nbfilter.smtp.replies import MAIL_LOOP, Reply

log = logging.getLogger(__name__)

# More than any chain of forwarding, and well under the 50 hops at which Postfix bounces.
MAX_PASSES = 15

# All workers must use one name, because a looping connection can reach any of them. They inherit it from
# the supervisor, so never import this module lazily. tests/smtp/test_loop_detection.py checks that.
HELO_NAME = f"nbfilter-{secrets.token_hex(4)}.{socket.gethostname()}"

_VERDICT_HEADER = re.compile(rb"^(?=X-NBFilter-Verdict:)", re.MULTILINE)
_PASSES_HEADER = re.compile(rb"\nX-NBFilter-Passes: (\d{1,4}) (\d{1,15})\r")


def has_own_helo_name(xforward: list[list[str]]) -> bool:
    """Return whether the attributes of any command in `xforward` report HELO_NAME."""
    return any(f"HELO={HELO_NAME}" in attributes for attributes in xforward)


def add_xforward_helo(supported: Extensions) -> Extensions:
    """Add HELO to the XFORWARD attributes, because Postfix sends only those that are offered."""
    names = dict.fromkeys([*supported.get("XFORWARD", "").split(), "HELO"])
    return {**supported, "XFORWARD": " ".join(names)}


def report_loop() -> Reply:
    """Log a mail loop, and return the reply that defers the message."""
    log.error(
        "deferring mail: it loops, since proxy.relay leads to the filter again; "
        "relay to a port that does not filter, then restart nbfilter"
    )
    return MAIL_LOOP


def get_time_ms() -> int:
    """Return the Unix time in milliseconds."""
    return time.time_ns() // 1_000_000


def count_passes(raw: bytes, since_ms: int) -> int:
    """Return how many times `raw` was tagged. A pass count written before `since_ms` counts as 1."""
    start, end = find_header_span(raw)
    if raw.find(b"X-NBFilter-Verdict:", start, end) < 0:
        return 0
    match = _PASSES_HEADER.search(raw, start, end)
    return int(match[1]) if match and int(match[2]) >= since_ms else 1


def add_pass_header(message: TaggedMessage, pass_count: int) -> TaggedMessage:
    """Return `message` with a header for `pass_count` + 1, or unchanged if `pass_count` is 0."""
    if not pass_count or not (match := _VERDICT_HEADER.search(message.header_block)):
        return message
    line = b"X-NBFilter-Passes: %d %d\r\n" % (pass_count + 1, get_time_ms())
    offset = message.header_block.index(b"\n", match.start()) + 1
    return TaggedMessage(
        message.header_block[:offset] + line + message.header_block[offset:], message.body, message.result
    )
