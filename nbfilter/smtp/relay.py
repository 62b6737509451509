"""Relaying: MAIL and RCPT are forwarded to the next hop immediately, and its replies to the client."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field

from nbfilter.mail.tagging import TaggedMessage
from nbfilter.net.executor import prepare_tagging
from nbfilter.net.interfaces import MessageTagger, RecipientResolver
from nbfilter.smtp import loop_detection
from nbfilter.smtp.arguments import EnvelopeAddress
from nbfilter.smtp.client import RelayClient, RelayClosedError, RelayError
from nbfilter.smtp.connection_pool import ConnectionPool
from nbfilter.smtp.extensions import Extensions, filter_parameters, format_xforward_commands
from nbfilter.smtp.replies import NEXT_HOP_FAILED, TOO_MANY_RECIPIENTS, Reply, SmtpError
from nbfilter.smtp.transaction import Envelope, group_recipients_by_user

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RelayRoute:
    """A `Route` that tags messages with `tagger` and sends them over connections from `pool`."""

    pool: ConnectionPool
    tagger: MessageTagger
    mailboxes: RecipientResolver
    started_ms: int = field(default_factory=loop_detection.get_time_ms)

    async def get_extensions(self) -> Extensions | None:
        """Return the next hop's extensions, or None if it is unavailable."""
        try:
            client = self.pool.acquire_idle_client() or await self.pool.connect()
        except RelayError as error:
            self.log_error(error)
            return None
        self.pool.release_client(client)
        return loop_detection.add_xforward_helo(client.extensions)

    def create_transaction(self, envelope: Envelope) -> RelayTransaction:
        """Return a new transaction for `envelope`."""
        return RelayTransaction(self, envelope)

    def close(self) -> None:
        """Close the idle connections."""
        self.pool.close()

    def log_error(self, error: RelayError) -> Reply:
        """Log `error`, and return the reply that defers the message."""
        log.warning("deferring mail: next hop %s %s", self.pool.relay, error)
        return NEXT_HOP_FAILED


class RelayTransaction:
    """A `Transaction` that holds one connection to the next hop from `begin` to `close`."""

    _client: RelayClient  # Set by `begin`, unless it fails before it has a connection.

    def __init__(self, route: RelayRoute, envelope: Envelope) -> None:
        self.envelope = envelope
        self._route = route
        self._is_lmtp_relay = route.pool.relay.is_lmtp
        self._is_reusable = False

    async def begin(self) -> Reply:
        """Acquire a connection, send XFORWARD and MAIL, and return the reply to MAIL."""
        if loop_detection.has_own_helo_name(self.envelope.xforward):
            return loop_detection.report_loop()
        pool = self._route.pool
        try:
            if idle_client := pool.acquire_idle_client():
                self._client = idle_client
                # If the connection is stale, no message was sent, so a retry is safe.
                with suppress(RelayClosedError):
                    return await self._send_sender()
            self._client = await pool.connect()
            return await self._send_sender()
        except RelayError as error:
            return self._route.log_error(error)

    async def check_recipient(self, recipient: EnvelopeAddress) -> Reply:
        """Send RCPT for `recipient`, and return the reply."""
        # SMTP has one reply for a message, which cannot report that LMTP delivered only some copies.
        if self._is_lmtp_relay and not self.envelope.is_lmtp and self.envelope.recipients:
            return TOO_MANY_RECIPIENTS
        try:
            return await self._send_recipient(recipient)
        except RelayError as error:
            return self._route.log_error(error)

    async def deliver_message(self, raw: bytes) -> list[Reply]:
        """Tag and send `raw`, once for each user, and return a reply for each recipient."""
        pass_count = loop_detection.count_passes(raw, self._route.started_ms)
        if pass_count >= loop_detection.MAX_PASSES:
            return [loop_detection.report_loop()] * len(self.envelope.recipients)
        indices_by_user = group_recipients_by_user(self.envelope, self._route.mailboxes)
        replies = [NEXT_HOP_FAILED] * len(self.envelope.recipients)
        tag_for_user = prepare_tagging(self._route.tagger, raw, self.envelope.via)
        try:
            for user, recipient_indices in indices_by_user.items():
                if len(indices_by_user) > 1:
                    recipient_indices = await self._restart_transaction(recipient_indices, replies)
                if recipient_indices:
                    message = loop_detection.add_pass_header(await tag_for_user(user), pass_count)
                    await self._send_message(message, recipient_indices, replies)
        except RelayError as error:
            self._route.log_error(error)
        self._is_reusable = all(reply.is_success for reply in replies)
        return replies

    def close(self) -> None:
        """Return the connection to the pool if every recipient succeeded, or else close it."""
        # A rejection leaves state at the next hop, such as XFORWARD attributes and an error count,
        # that must not affect another client's mail.
        if self._is_reusable:
            self._route.pool.release_client(self._client)
        elif hasattr(self, "_client"):
            self._client.close()

    async def _send_sender(self) -> Reply:
        client, envelope = self._client, self.envelope
        xforward_commands = format_xforward_commands(envelope.xforward, client.extensions)
        commands = [*xforward_commands, mail_command := self._format_command("MAIL FROM:", envelope.sender)]
        if envelope.pipelined_recipient and not envelope.recipients:
            with suppress(SmtpError):  # The client gets this error in the reply to its RCPT.
                commands += [self._format_command("RCPT TO:", envelope.pipelined_recipient), "DATA"]
        client.pipeline_commands(commands)
        for xforward in xforward_commands:
            if not (reply := await client.send_command(xforward)).is_success:
                log.warning("next hop %s answered XFORWARD with %s", self._route.pool.relay, reply)
        return await client.send_command(mail_command)

    async def _send_recipient(self, recipient: EnvelopeAddress) -> Reply:
        return await self._client.send_command(self._format_command("RCPT TO:", recipient))

    def _format_command(self, verb: str, envelope_address: EnvelopeAddress) -> str:
        parameters = filter_parameters(envelope_address.parameters, self._client.extensions)
        return " ".join([verb + envelope_address.path, *parameters])

    async def _restart_transaction(self, recipient_indices: list[int], replies: list[Reply]) -> list[int]:
        """Start a transaction for `recipient_indices`. Return those accepted; put rejections in `replies`."""
        if not (reset_reply := await self._client.send_command("RSET")).is_success:
            raise RelayError(f"answered RSET with {reset_reply}")
        sender_reply = await self._send_sender()
        accepted_indices = []
        for index in recipient_indices:
            recipient = self.envelope.recipients[index]
            reply = await self._send_recipient(recipient) if sender_reply.is_success else sender_reply
            if reply.is_success:
                accepted_indices.append(index)
            else:
                replies[index] = reply
        return accepted_indices

    async def _send_message(self, message: TaggedMessage, indices: list[int], replies: list[Reply]) -> None:
        """Store each reply in `replies` at `indices` on arrival, so that a later failure does not lose it."""
        reply_count = len(indices) if self._is_lmtp_relay else 1
        common_reply = await self._client.send_message(message.header_block, message.body, reply_count)
        if not common_reply and not self._is_lmtp_relay:
            common_reply = await self._client.read_reply()
        for index in indices:
            replies[index] = common_reply or await self._client.read_reply()
