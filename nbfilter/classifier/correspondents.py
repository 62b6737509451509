"""Known correspondents and threads: mail that relates to what a user sent is never spam.

Each known address or Message-ID is a *sent entry* of the training log, which stores only its hash.
"""

import hashlib
from itertools import product

from nbfilter.classifier.example import (
    CORRESPONDENT_TASK,
    GLOBAL_USER,
    OWN_ADDRESS_TASK,
    SENT_TASKS,
    THREAD_TASK,
    TrainingExample,
    create_example,
)
from nbfilter.classifier.model import Model
from nbfilter.mail.authentication import has_dmarc_failure
from nbfilter.mail.correspondence import CorrespondenceHeaders, SentMessage
from nbfilter.mail.parser import ParsedMessage

_EMPTY_MESSAGE = ParsedMessage()


def create_sent_entries(model: Model, message: SentMessage, user: str) -> list[TrainingExample]:
    """Return the entries for the `message` that `user` sent.

    Return none if it is addressed to the user from an address that is not theirs: then it was received.
    """
    if not _is_own_address(model, message.sender, user) and any(
        _is_own_address(model, address, user) for address in message.primary_recipients
    ):
        return []
    hashes_by_task = {
        OWN_ADDRESS_TASK: [_hash_own_address(message.sender)],
        CORRESPONDENT_TASK: [
            _hash_value(address.encode())
            for address in message.recipients
            if address != message.sender and not _is_own_address(model, address, user)
        ],
        THREAD_TASK: list(map(_hash_value, message.message_ids)),
    }
    return [
        create_example(value_hash, _EMPTY_MESSAGE, task, "", user, "inferred")
        for task, hashes in hashes_by_task.items()
        for value_hash in hashes
    ]


def check_correspondence(model: Model, raw: bytes, message: ParsedMessage, user: str) -> str:
    """Return the reason why `raw`, parsed as `message`, is ham for `user` whatever its score, or ""."""
    counts = model.statistics.sent_entries_by_user_and_task
    if not (counts and any(counts.get(key) for key in product((user, GLOBAL_USER), SENT_TASKS))):
        return ""
    if has_dmarc_failure(message.authentication):
        return ""
    headers, sender = CorrespondenceHeaders(raw), message.sender
    message_ids = headers.list_references()
    if is_bounce := headers.is_bounce(sender):
        message_ids += headers.list_quoted_message_ids()
    if any(_is_known(model, _hash_value(value), user, THREAD_TASK) for value in message_ids):
        if is_bounce:  # all of a server's bounces have one sender, so a junked one does not affect the others
            return "it is a bounce of a message that the user sent"
        reason = "it is a reply to a message that the user sent"
    elif _is_known(model, _hash_value(sender.encode()), user, CORRESPONDENT_TASK):
        if sender in headers.list_addresses(b"to|delivered-to|x-original-to|envelope-to"):
            return ""  # an address that the user receives mail at is theirs, even if they never sent from it
        reason = "the sender is a known correspondent: the user has written to this address"
    else:
        return ""
    is_junked = model.is_sender_junked(sender, user) or model.is_sender_junked(sender, GLOBAL_USER)
    return "" if is_junked or _is_own_address(model, sender, user) else reason


def _is_known(model: Model, value_hash: bytes, user: str, task: str) -> bool:
    return any(model.has_sent_entry(value_hash, owner, task) for owner in {user, GLOBAL_USER})


def _is_own_address(model: Model, address: str, user: str) -> bool:
    address_hash = _hash_own_address(address)
    return address_hash == _hash_own_address(user) or _is_known(model, address_hash, user, OWN_ADDRESS_TASK)


def _hash_own_address(address: str) -> bytes:
    """Hash `address` without its subaddress, since mail for `user+anything` reaches the same mailbox."""
    local_part, _, domain = address.partition("@")
    return _hash_value(f"{local_part.partition('+')[0]}@{domain}".encode())


def _hash_value(value: bytes) -> bytes:
    return hashlib.blake2b(value, digest_size=16).digest()
