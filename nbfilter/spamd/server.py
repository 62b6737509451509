"""The spamd commands. A connection carries one request."""

import asyncio
import logging
import os

from nbfilter.config import Config
from nbfilter.errors import StateError
from nbfilter.filter import Filter
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.result import UNSCORED, Label, Result
from nbfilter.net.connection import Connection, MessageBuffer, ProtocolError
from nbfilter.net.executor import tag_message
from nbfilter.net.interfaces import RecipientResolver
from nbfilter.net.memory_budget import MemoryReservation
from nbfilter.net.server import StreamServer, WorkerLimits
from nbfilter.spamd import responses
from nbfilter.spamd.request import Request, read_message, read_request
from nbfilter.spamd.users import UserResolver

log = logging.getLogger(__name__)

_LABELS: frozendict[str, Label] = frozendict(spam="spam", ham="ham")


class SpamdServer(StreamServer):
    """Answers spamd requests. TELL trains `mail_filter` only if `config.spamd.learn` is set."""

    listener_name = "spamd"
    rejection_reply = responses.format_tempfail("this client is not served now")

    def __init__(
        self, config: Config, mail_filter: Filter, mailboxes: RecipientResolver, limits: WorkerLimits
    ) -> None:
        super().__init__(limits)
        self._config = config
        self._filter = mail_filter
        self._user_resolver = UserResolver(config.maildir, mailboxes)
        # Requests that wait for a locked training log must not occupy every thread.
        self._training_lock = asyncio.Lock()

    async def _handle_connection(self, connection: Connection) -> None:
        try:
            request = await read_request(connection)
            if request.command == "PING":
                await connection.send(responses.PONG)
            elif request.command != "SKIP":
                with MemoryReservation(self.limits.memory_budget) as reservation:
                    buffer = MessageBuffer(self.limits.max_message_bytes, reservation)
                    await read_message(connection, request, buffer)
                    await connection.send(*await self._create_reply(request, buffer))
        except ProtocolError as error:
            await connection.send(responses.format_failure(os.EX_PROTOCOL, f"EX_PROTOCOL: {error}"))
            raise

    async def _create_reply(self, request: Request, buffer: MessageBuffer) -> responses.Reply:
        if (raw := buffer.take_message()) is None:
            reason = "larger than proxy.max_message_mb" if buffer.is_too_large else "memory budget exhausted"
            log.warning("refused a message from a spamd client: %s", reason)
            return (responses.format_tempfail(reason),)
        user = self._user_resolver.get_user(request.headers.get("user", ""))
        if request.command == "TELL":
            return (await self._handle_tell(request, raw, user),)
        tagged_message, report = await tag_message(self._filter, raw, user, self.listener_name), b""
        is_spam = tagged_message.result.verdict == "spam"
        if request.command == "REPORT" or (request.command == "REPORT_IFSPAM" and is_spam):
            report = await asyncio.to_thread(self._create_report, raw, user, tagged_message.result)
        return responses.format_verdict(request, raw, tagged_message, report)

    def _create_report(self, raw: bytes, user: str | None, result: Result) -> bytes:
        explanation = None
        try:
            if result != UNSCORED:
                explanation = self._filter.explain(raw, user)
        except Exception as error:  # Return the verdict even without an explanation.
            log.error("a message could not be explained: %s", type(error).__name__)
        return responses.format_report(result, explanation)

    async def _handle_tell(self, request: Request, raw: bytes, user: str | None) -> bytes:
        if not self._config.spamd.learn:
            log.warning("refused TELL from a spamd client: set learn = true under [spamd] to allow it")
            return responses.format_failure(os.EX_UNAVAILABLE, "EX_UNAVAILABLE: spamd.learn is off")
        is_set, is_remove = request.has_local_target("set"), request.has_local_target("remove")
        label = _LABELS.get(request.headers.get("message-class", "").lower()) if is_set else None
        if is_set and (is_remove or not label):
            raise ProtocolError("Set needs a Message-class of spam or ham, and no Remove")
        if not (is_set or is_remove):
            return responses.format_success()
        try:
            async with self._training_lock:
                is_changed = await asyncio.to_thread(self._apply_label, raw, label, user)
        except StateError as error:
            log.warning("cannot store a training example from a spamd client: %s", error)
            return responses.format_tempfail("the training log cannot be written")
        header = "DidSet: local" if is_set else "DidRemove: local"
        return responses.format_success(header) if is_changed else responses.format_success()

    def _apply_label(self, raw: bytes, label: Label | None, user: str | None) -> bool:
        is_changed = self._filter.learn(raw, label, user) if label else self._filter.forget(raw, user)
        if is_changed:
            message_id = compute_content_hash(raw)[:6].hex()
            log.info("message=%s via=spamd user=%r lesson=%s", message_id, user or "", label or "forgotten")
        return is_changed
