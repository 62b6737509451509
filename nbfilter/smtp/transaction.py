"""The interfaces that relaying and local delivery implement, and the grouping of recipients by user."""

from dataclasses import dataclass, field
from typing import Protocol

from nbfilter.net.interfaces import RecipientResolver
from nbfilter.smtp.arguments import EnvelopeAddress
from nbfilter.smtp.extensions import Extensions
from nbfilter.smtp.replies import Reply


@dataclass(slots=True)
class Envelope:
    """The sender, the recipients and the client information of one transaction."""

    is_lmtp: bool  # The client's protocol.
    sender: EnvelopeAddress
    xforward: list[list[str]]  # The attributes of each XFORWARD command.
    pipelined_recipient: EnvelopeAddress | None = None  # Set if one RCPT and DATA arrived with MAIL.
    recipients: list[EnvelopeAddress] = field(default_factory=list)  # Accepted, including duplicates.

    @property
    def via(self) -> str:
        """The protocol's name, for logs and metrics."""
        return "lmtp" if self.is_lmtp else "smtp"


class Transaction(Protocol):
    """Delivers one message. An expected delivery failure is returned as a reply, not raised."""

    envelope: Envelope

    async def begin(self) -> Reply:
        """Return the reply to MAIL. Raise SmtpError for an unsupported parameter."""

    async def check_recipient(self, recipient: EnvelopeAddress) -> Reply:
        """Return the reply to RCPT for `recipient`. Raise SmtpError for an unsupported parameter."""

    async def deliver_message(self, raw: bytes) -> list[Reply]:
        """Tag and deliver `raw`, and return a reply for each recipient in the envelope."""

    def close(self) -> None:
        """Release all resources, at any stage of the transaction."""


class Route(Protocol):
    """A destination for the proxy's messages: the next hop or the local mailboxes."""

    async def get_extensions(self) -> Extensions | None:
        """Return the extensions that the destination supports, or None while it is unavailable."""

    def create_transaction(self, envelope: Envelope) -> Transaction:
        """Return a new transaction for `envelope`."""

    def close(self) -> None:
        """Release the resources that are kept between transactions."""


def group_recipients_by_user(envelope: Envelope, mailboxes: RecipientResolver) -> dict[str | None, list[int]]:
    """Map each user to indices in `envelope.recipients`.

    Several SMTP recipients share one copy, so they all map to None, the global model.
    """
    if not envelope.is_lmtp and len(envelope.recipients) > 1:
        return {None: list(range(len(envelope.recipients)))}
    indices_by_user: dict[str | None, list[int]] = {}
    for index, recipient in enumerate(envelope.recipients):
        indices_by_user.setdefault(mailboxes.get_user(recipient.address), []).append(index)
    return indices_by_user
