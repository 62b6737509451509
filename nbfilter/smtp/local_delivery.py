"""Local delivery: without a next hop, the proxy writes each message to the maildir."""

import asyncio
import hashlib
import logging
from dataclasses import dataclass, field

from nbfilter.net.executor import prepare_tagging
from nbfilter.net.interfaces import LocalDelivery, MessageTagger
from nbfilter.smtp import replies
from nbfilter.smtp.arguments import EnvelopeAddress
from nbfilter.smtp.extensions import Extensions, filter_parameters
from nbfilter.smtp.replies import Reply
from nbfilter.smtp.transaction import Envelope, group_recipients_by_user

log = logging.getLogger(__name__)

EXTENSIONS: Extensions = frozendict({"8BITMIME": "", "SMTPUTF8": "", "ENHANCEDSTATUSCODES": ""})
MAX_PARTIAL_DELIVERIES = 1000


@dataclass(frozen=True)
class LocalRoute:
    """A `Route` that tags messages with `tagger` and stores them in `mailboxes`."""

    tagger: MessageTagger
    mailboxes: LocalDelivery
    # SMTP can only defer a message for all its recipients. Without this map from its SHA-256 digest to the
    # destinations that have it, one full mailbox would give the others a duplicate on every retry.
    partial_deliveries: dict[bytes, set[str]] = field(default_factory=dict)

    async def get_extensions(self) -> Extensions:
        """Return the extensions that local delivery supports."""
        return EXTENSIONS

    def create_transaction(self, envelope: Envelope) -> LocalTransaction:
        """Return a new transaction for `envelope`."""
        return LocalTransaction(self, envelope)

    def close(self) -> None:
        """Discard the records of partial deliveries."""
        self.partial_deliveries.clear()


@dataclass
class LocalTransaction:
    """A `Transaction` that delivers one copy to each distinct mailbox."""

    route: LocalRoute
    envelope: Envelope

    async def begin(self) -> Reply:
        """Accept the sender. Raise SmtpError for an unsupported parameter."""
        filter_parameters(self.envelope.sender.parameters, EXTENSIONS)
        return replies.SENDER_OK

    async def check_recipient(self, recipient: EnvelopeAddress) -> Reply:
        """Accept `recipient` if it has a mailbox. Raise SmtpError for an unsupported parameter."""
        filter_parameters(recipient.parameters, EXTENSIONS)
        has_mailbox = self.route.mailboxes.has_mailbox(recipient.address)
        return replies.RECIPIENT_OK if has_mailbox else replies.UNKNOWN_RECIPIENT

    async def deliver_message(self, raw: bytes) -> list[Reply]:
        """Tag and store `raw`, and return a reply for each recipient."""
        mailboxes, recipients = self.route.mailboxes, self.envelope.recipients
        destinations = [mailboxes.get_destination(recipient.address) for recipient in recipients]
        delivered: set[str] = set()
        if self.envelope.is_lmtp or len(set(destinations)) == 1:
            await self._deliver_copies(destinations, raw, delivered)
        else:
            digest = await asyncio.to_thread(lambda: hashlib.sha256(raw).digest())
            partial_deliveries = self.route.partial_deliveries
            delivered = partial_deliveries.pop(digest, delivered)
            await self._deliver_copies(destinations, raw, delivered)
            if not delivered.issuperset(destinations):
                partial_deliveries[digest] = delivered
                if len(partial_deliveries) > MAX_PARTIAL_DELIVERIES:
                    del partial_deliveries[next(iter(partial_deliveries))]
        return [replies.DELIVERED if name in delivered else replies.DELIVERY_FAILED for name in destinations]

    def close(self) -> None:
        """Do nothing: no resource is held between commands."""

    async def _deliver_copies(self, destinations: list[str], raw: bytes, delivered: set[str]) -> None:
        """Attempt each of `destinations` that is not in `delivered` once, and add those that succeed."""
        attempted = set(delivered)
        tag_for_user = prepare_tagging(self.route.tagger, raw, self.envelope.via)
        for user, recipient_indices in group_recipients_by_user(self.envelope, self.route.mailboxes).items():
            message = None
            for index in recipient_indices:
                if (destination := destinations[index]) not in attempted:
                    attempted.add(destination)
                    message = message or await tag_for_user(user)
                    address, sender = self.envelope.recipients[index].address, self.envelope.sender.address
                    try:
                        await asyncio.to_thread(
                            self.route.mailboxes.deliver_message, address, sender, message
                        )
                        delivered.add(destination)
                    except OSError as error:
                        log.warning("deferring mail: cannot deliver to %r: %r", address, str(error))
