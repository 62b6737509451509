"""The milter server. A connection lasts for one SMTP session, which may carry many messages."""

import logging

from nbfilter.config import Config
from nbfilter.milter import protocol
from nbfilter.milter.transaction import Transaction
from nbfilter.net.connection import Connection, MessageBuffer
from nbfilter.net.executor import tag_message
from nbfilter.net.interfaces import MessageTagger, RecipientResolver
from nbfilter.net.memory_budget import MemoryReservation
from nbfilter.net.server import StreamServer, WorkerLimits

log = logging.getLogger(__name__)

# The mail server sends nothing while its SMTP client is idle or uploading, which can exceed one timeout.
UPLOAD_TIMEOUT_FACTOR = 12


class MilterServer(StreamServer):
    """Tags each message with its recipient's model, or with the global model if it has several."""

    listener_name = "milter"

    def __init__(
        self, config: Config, tagger: MessageTagger, mailboxes: RecipientResolver, limits: WorkerLimits
    ) -> None:
        super().__init__(limits)
        self._tagger = tagger
        self._mailboxes = mailboxes

    async def _handle_connection(self, connection: Connection) -> None:
        command, data = await protocol.read_packet(connection, connection.timeout_seconds)
        options, reply = protocol.negotiate_options(command, data)
        await connection.send(reply)
        while True:
            with MemoryReservation(self.limits.memory_budget) as reservation:
                buffer = MessageBuffer(self.limits.max_message_bytes, reservation)
                await self._handle_transaction(connection, Transaction(buffer, options))
            connection.has_message_in_flight = False
            if self.is_stopping:
                return

    async def _handle_transaction(self, connection: Connection, transaction: Transaction) -> None:
        """Process packets until the message of `transaction` ends or is aborted."""
        while True:
            factor = 1 if transaction.buffer.byte_count else UPLOAD_TIMEOUT_FACTOR
            command, data = await protocol.read_packet(connection, connection.timeout_seconds * factor)
            transaction.add_packet(command, data)
            match command:
                case protocol.END_OF_MESSAGE:
                    await connection.send(await self._create_final_reply(transaction))
                    return
                case protocol.ABORT | protocol.NEXT_CLIENT:
                    connection.send_tcp_ack()
                    return
                case protocol.QUIT:
                    raise EOFError
                case protocol.MAIL:
                    connection.has_message_in_flight = True
            if protocol.requires_reply(command, transaction.options):
                await connection.send(protocol.CONTINUE)
            else:
                connection.send_tcp_ack()

    async def _create_final_reply(self, transaction: Transaction) -> bytes:
        if transaction.buffer.is_too_large:
            log.warning("the milter passes a message untagged: larger than proxy.max_message_mb")
            return transaction.encode_removals() + protocol.CONTINUE
        if (raw := transaction.buffer.take_message()) is None:
            log.warning("deferring mail at the milter: the memory budget is exhausted")
            return protocol.TEMPFAIL
        user = (
            self._mailboxes.get_user(transaction.last_recipient) if transaction.recipient_count == 1 else None
        )
        message = await tag_message(self._tagger, raw, user, self.listener_name)
        return transaction.encode_removals() + transaction.encode_insertions(message) + protocol.CONTINUE
