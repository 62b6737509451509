"""The SMTP and LMTP commands. The client's greeting selects the protocol."""

import logging
import ssl
from collections.abc import Awaitable

from nbfilter.net.admission import Rejection
from nbfilter.net.memory_budget import MemoryReservation
from nbfilter.net.server import Server
from nbfilter.smtp import loop_detection, replies
from nbfilter.smtp.aiosmtpd_adapter import AiosmtpdAdapter
from nbfilter.smtp.arguments import parse_attributes, parse_pipelined_recipient, parse_recipient, parse_sender
from nbfilter.smtp.data import DataReader
from nbfilter.smtp.extensions import select_extensions
from nbfilter.smtp.replies import Reply, SmtpError
from nbfilter.smtp.transaction import Envelope, Route, Transaction

log = logging.getLogger(__name__)

MAX_XFORWARD_COMMANDS = 16
_REJECTION_REPLIES = {
    Rejection.NOT_ALLOWED: replies.CLIENT_NOT_ALLOWED,
    Rejection.CONNECTION_LIMIT: replies.TOO_MANY_CONNECTIONS,
    Rejection.SHUTTING_DOWN: replies.SHUTTING_DOWN,
}


def select_data_replies(recipient_replies: list[Reply], is_lmtp: bool) -> list[Reply]:
    """Return all `recipient_replies` for LMTP. For SMTP, return the first failure, or else one success."""
    if is_lmtp:
        return recipient_replies
    return [next((reply for reply in recipient_replies if not reply.is_success), recipient_replies[0])]


async def _catch_rejection(command: Awaitable[Reply]) -> Reply:
    try:
        return await command
    except SmtpError as error:
        return error.reply


class SmtpSession(AiosmtpdAdapter):
    """The command state of one client of `server`. Its messages are passed to `route`."""

    def __init__(
        self, server: Server, route: Route, hostname: str, tls_context: ssl.SSLContext | None
    ) -> None:
        super().__init__(hostname, tls_context, server.limits.settings.client_timeout_seconds)
        self._server = server
        self._route = route
        self._max_bytes = server.limits.max_message_bytes
        self._is_lmtp: bool | None = None  # None before HELO, EHLO or LHLO.
        self._xforward: list[list[str]] = []
        self._transaction: Transaction | None = None

    def admit_client(self) -> Reply | None:
        """Register with the server. Return the rejection reply, or None if the client is admitted."""
        rejection = self._server.admit_connection(self)
        return _REJECTION_REPLIES[rejection] if rejection else None

    def connection_lost(self, error: Exception | None) -> None:
        """Release the connection slot."""
        super().connection_lost(error)
        self._server.remove_connection(self)

    def reset_transaction(self) -> None:
        """Close the open transaction, if there is one, and discard the XFORWARD attributes."""
        transaction, self._transaction, self._xforward = self._transaction, None, []
        if transaction:
            transaction.close()

    def close_if_idle(self) -> None:
        """Reply 421 and close the connection, unless a transaction is open."""
        if not self._transaction:
            self.close_with_reply(replies.SHUTTING_DOWN)

    def force_close(self) -> None:
        """Reply 421 and close the connection, even inside a transaction."""
        self.close_with_reply(replies.SHUTTING_DOWN)
        self.abort()

    async def smtp_HELO(self, hostname: str) -> None:
        """Start an SMTP session without extensions."""
        await self._handle_hello(hostname, is_lmtp=False, is_extended=False)

    async def smtp_EHLO(self, hostname: str) -> None:
        """Start an SMTP session, and list the extensions."""
        await self._handle_hello(hostname, is_lmtp=False, is_extended=True)

    async def smtp_LHLO(self, hostname: str) -> None:
        """Start an LMTP session, and list the extensions."""
        await self._handle_hello(hostname, is_lmtp=True, is_extended=True)

    async def smtp_STARTTLS(self, arg: str) -> None:
        """Start TLS, unless it is already active or a transaction is open."""
        if self.is_encrypted or self._transaction:
            reply = replies.TLS_ALREADY_ACTIVE if self.is_encrypted else replies.IN_TRANSACTION
            await self._send_reply(reply)
            return
        await super().smtp_STARTTLS(arg)
        if self.is_encrypted:  # Discard all state from before the handshake (RFC 3207, 4.2).
            self._is_lmtp = None
            self.reset_transaction()

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        """Store the attributes in `arg` until MAIL, which acquires the connection to the next hop."""
        await self._send_reply(await _catch_rejection(self._store_xforward(arg)), may_buffer=True)

    async def smtp_MAIL(self, arg: str | None) -> None:
        """Open a transaction for the sender in `arg`."""
        if self._is_lmtp is None or self._transaction:
            await self._send_reply(replies.IN_TRANSACTION if self._transaction else replies.HELLO_REQUIRED)
            return
        reply = await _catch_rejection(self._begin_transaction(self._is_lmtp, arg))
        if not reply.is_success:
            self.reset_transaction()
        await self._send_reply(reply, may_buffer=True)

    async def smtp_RCPT(self, arg: str | None) -> None:
        """Add the recipient in `arg` to the open transaction."""
        await self._send_reply(await _catch_rejection(self._add_recipient(arg)), may_buffer=True)

    async def smtp_DATA(self, arg: str | None) -> None:
        """Receive the message, deliver it, reply, and close the transaction."""
        transaction = self._transaction
        if not transaction or not transaction.envelope.recipients:
            await self._send_reply(replies.NO_RECIPIENTS if transaction else replies.MAIL_REQUIRED)
            return
        await self.send(replies.SEND_DATA.wire_bytes)
        with MemoryReservation(self._server.limits.memory_budget) as reservation:
            recipient_replies = await self._receive_and_deliver(transaction, reservation)
        data_replies = select_data_replies(recipient_replies, transaction.envelope.is_lmtp)
        await self.send(b"".join([reply.wire_bytes for reply in data_replies]))
        self.reset_transaction()
        if self._server.is_stopping:
            self.close_if_idle()

    async def smtp_RSET(self, arg: str | None) -> None:
        """Abort the open transaction."""
        self.reset_transaction()
        await self._send_reply(replies.OK, may_buffer=True)

    async def smtp_VRFY(self, arg: str | None) -> None:
        """Reply 252 without looking up the address."""
        await self._send_reply(replies.CANNOT_VERIFY)

    async def _handle_hello(self, hostname: str, is_lmtp: bool, is_extended: bool) -> None:
        if not hostname:
            await self._send_reply(replies.BAD_SYNTAX)
            return
        if hostname == loop_detection.HELO_NAME:
            self.close_with_reply(loop_detection.report_loop())
            return
        self.reset_transaction()
        if (supported_extensions := await self._route.get_extensions()) is None:
            self.close_with_reply(replies.NEXT_HOP_DOWN)
            return
        self._is_lmtp = is_lmtp
        extensions = select_extensions(supported_extensions, self._max_bytes)
        if self.tls_context and not self.is_encrypted:
            extensions.append("STARTTLS")
        await self._send_reply(Reply.from_text(250, self.hostname, *(extensions if is_extended else ())))

    async def _store_xforward(self, argument: str | None) -> Reply:
        if self._transaction:
            return replies.IN_TRANSACTION
        self._xforward = [*self._xforward, parse_attributes(argument)][-MAX_XFORWARD_COMMANDS:]
        return replies.OK

    async def _begin_transaction(self, is_lmtp: bool, argument: str | None) -> Reply:
        if (sender := parse_sender(argument)).declared_size > self._max_bytes:
            return self._report_too_large()
        envelope = Envelope(is_lmtp, sender, self._xforward, parse_pipelined_recipient(self.unread_input))
        self._transaction = self._route.create_transaction(envelope)
        return await self._transaction.begin()

    async def _add_recipient(self, argument: str | None) -> Reply:
        if not self._transaction:
            return replies.MAIL_REQUIRED
        recipient, accepted_recipients = parse_recipient(argument), self._transaction.envelope.recipients
        if len(accepted_recipients) >= self._server.limits.settings.max_recipients:
            return replies.TOO_MANY_RECIPIENTS
        if (reply := await self._transaction.check_recipient(recipient)).is_success:
            accepted_recipients.append(recipient)
        return reply

    async def _receive_and_deliver(
        self, transaction: Transaction, reservation: MemoryReservation
    ) -> list[Reply]:
        recipient_count = len(transaction.envelope.recipients)
        reader = DataReader(self._max_bytes)
        if (raw := await self.read_message(reader, reservation)) is None:
            if reader.byte_count > self._max_bytes:
                return [self._report_too_large()] * recipient_count
            log.warning("deferring mail from client %s: the memory budget is exhausted", self.peer_label)
            return [replies.INSUFFICIENT_STORAGE] * recipient_count
        try:
            return await transaction.deliver_message(raw)
        except Exception:
            log.exception("deferring mail: internal error with a message from client %s", self.peer_label)
            return [replies.INTERNAL_ERROR] * recipient_count

    def _report_too_large(self) -> Reply:
        log.warning("refused a message from client %s: larger than proxy.max_message_mb", self.peer_label)
        return replies.TOO_LARGE

    async def _send_reply(self, reply: Reply, may_buffer: bool = False) -> None:
        await self.send(reply.wire_bytes, may_buffer)
        if self._server.is_stopping:
            self.close_if_idle()
