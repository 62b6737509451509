"""What the listeners require of the filter and the maildirs. Addresses have no angle brackets."""

from collections.abc import Callable
from typing import Protocol

from nbfilter.mail.tagging import TaggedMessage


class MessageTagger(Protocol):
    """Classifies messages and adds the result headers."""

    def prepare_tagging(self, raw: bytes, via: str) -> Callable[[str | None], TaggedMessage]:
        """Return a function that classifies and tags `raw` for a user, on any thread, and never raises.

        `via` names the protocol.
        """


class RecipientResolver(Protocol):
    """Maps recipient addresses to users. It runs on the event loop, so a slow lookup blocks the worker."""

    def get_user(self, address: str) -> str | None:
        """Return the user whose model classifies mail for `address`, or None for the global model."""


class LocalDelivery(RecipientResolver, Protocol):
    """Stores messages in local mailboxes, for a proxy that has no next hop."""

    def has_mailbox(self, address: str) -> bool:
        """Return whether `address` has a mailbox."""

    def get_destination(self, address: str) -> str:
        """Return an identifier of the mailbox of `address`. Recipients with the same one share a copy."""

    def deliver_message(self, address: str, sender: str, message: TaggedMessage) -> None:
        """Block until `message` is on disk for `address`, or raise OSError. The null `sender` is ""."""
