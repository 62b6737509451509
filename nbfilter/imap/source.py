"""Downloads tracked messages."""

import time
from dataclasses import replace
from typing import NamedTuple

from nbfilter.errors import InputError
from nbfilter.feedback.interfaces import SourceError, StoredMessage
from nbfilter.feedback.scheduling import get_retry_delay
from nbfilter.feedback.state import PendingAction, TrackedMessage
from nbfilter.imap.connection import ImapConnection
from nbfilter.imap.history import MAX_HISTORY_BYTES
from nbfilter.imap.index import AccountIndex, Location, is_filed_as
from nbfilter.mail.folder_roles import decode_utf7

VERDICT_KEYWORDS = frozendict({verdict: f"nbfilter-{verdict}" for verdict in ("spam", "ham", "unsure")})
_MAX_MESSAGE_BYTES = 64 << 20
_PREFETCH_COUNT = 50
_PREFETCH_BYTES = 2 << 20
_MIN_RETRY_SECONDS = 5.0


class _Download(NamedTuple):
    raw: bytes
    keywords: frozenset[str]  # in lower case


class ImapMessageSource:
    """The `MessageSource` for the account of `connection` and `index`, whose mail trains `user`."""

    def __init__(
        self, account_name: str, user: str | None, connection: ImapConnection, index: AccountIndex
    ) -> None:
        self._account_name = account_name
        self._user = user
        self._connection = connection
        self._index = index
        self._cache: dict[int, _Download] = {}  # by message id, oldest first
        self._cached_bytes = 0

    def clear_cache(self) -> None:
        """Release the downloaded messages, which are kept because several steps read each."""
        self._cache.clear()
        self._cached_bytes = 0

    def select_folder(self, message: TrackedMessage, is_writable: bool = False) -> int:
        """Select the folder of `message`, and return its UID. Raise FileNotFoundError if that is invalid."""
        uid_validity = self._index.folder_statuses[message.folder].uid_validity
        self._connection.select_folder(message.folder, uid_validity, is_writable)
        return Location.parse(message.location).uid

    def read_message(self, message: TrackedMessage) -> StoredMessage:
        """Download `message`. Raise FileNotFoundError if it is gone, and InputError if it is too large."""
        raw, keywords = self._get_download(message)
        verdicts = (verdict for verdict, keyword in VERDICT_KEYWORDS.items() if keyword in keywords)
        verdict = next(verdicts, Location.parse(message.location).verdict)
        return StoredMessage(raw, message.storage_id, message.storage_id[1], verdict)

    def read_keywords(self, message: TrackedMessage) -> frozenset[str]:
        """Return the flags and keywords of `message`, in lower case."""
        return self._get_download(message).keywords

    def get_user(self, message: TrackedMessage) -> str | None:
        """Return the account's user."""
        return self._user

    def is_synchronized(self, message: TrackedMessage) -> bool:
        """Return True: as in a replica, messages have no tags, and changes are seen after a delay."""
        return True

    @staticmethod
    def is_same_copy(earlier: TrackedMessage, arrival: TrackedMessage) -> bool:
        """Return whether `arrival` results from a MOVE or COPY of `earlier`."""
        old, new = earlier.fingerprint, arrival.fingerprint
        if is_filed_as(earlier, arrival) and old.content_hash == new.content_hash:
            return True
        if earlier.storage_id != arrival.storage_id:
            return False
        if old.delivery_hash is None:  # never downloaded
            return earlier.removed_at is not None or earlier.pending_action is None
        return old.delivery_hash == new.delivery_hash

    def format_location(self, message: TrackedMessage) -> str:
        """Return the account, the folder and the UID of `message`."""
        uid = Location.parse(message.location).uid
        return f"{self._account_name}/{decode_utf7(message.folder)};UID={uid}"

    def _get_download(self, message: TrackedMessage) -> _Download:
        if message.storage_id[0] > _MAX_MESSAGE_BYTES:
            raise InputError(f"the message is larger than {_MAX_MESSAGE_BYTES >> 20} MB")
        if message.id not in self._cache:
            while self._cached_bytes > MAX_HISTORY_BYTES:
                self._cached_bytes -= len(self._cache.pop(next(iter(self._cache))).raw)
            try:
                self._download_batch(message)
            except SourceError:  # if this message causes the failure, the others must still proceed
                now = time.time()
                delay = max(get_retry_delay(message, now), _MIN_RETRY_SECONDS)
                self._index.save_message(replace(message, due_at=now + delay))
                self._index.commit()
                raise
        if message.id not in self._cache:
            raise FileNotFoundError("the message is no longer in its folder")
        return self._cache[message.id]

    def _download_batch(self, message: TrackedMessage) -> None:
        """Download `message` and, on the first attempt at history, the history that follows it."""
        message_ids, total_bytes = {self.select_folder(message): message.id}, 0
        if message.pending_action is PendingAction.IDENTIFY_HISTORY and message.due_at == message.arrived_at:
            for other in self._index.list_next_history(message, _PREFETCH_COUNT):
                total_bytes += other.storage_id[0]
                if total_bytes <= _PREFETCH_BYTES and other.id not in self._cache:
                    message_ids[Location.parse(other.location).uid] = other.id
        for uid, items in self._connection.fetch_items(message_ids, ["FLAGS", "BODY.PEEK[]"]):
            if uid in message_ids and (raw := items.get(b"BODY[]")):
                keywords = frozenset(
                    flag.decode("latin-1").lower()
                    for flag in items.get(b"FLAGS", ())
                    if isinstance(flag, bytes)
                )
                self._cache[message_ids[uid]] = _Download(raw, keywords)
                self._cached_bytes += len(raw)
