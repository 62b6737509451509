"""Pure functions that decide whether an arriving message is a move, a copy or a new delivery."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nbfilter.feedback.state import DAY_SECONDS, Observation, StoredLabel, TrackedMessage
from nbfilter.mail.folder_roles import FolderRole

REMOVED_RETENTION_SECONDS = 7 * DAY_SECONDS  # how long a removed message can be the source of a move
_MAX_EARLY_REMOVAL_SECONDS = 1.0
MAX_LATE_REMOVAL_SECONDS = 600.0


@dataclass(frozen=True, slots=True)
class MoveEvidence:
    """What is known about the origin of an arriving message."""

    observation: Observation
    candidates: Sequence[TrackedMessage]  # from `ActionQueue.find_candidates`
    is_same_copy: Callable[[TrackedMessage, TrackedMessage], bool]  # `MessageSource.is_same_copy`
    stored_label: StoredLabel | None = None  # the user's label for the content; needed only with candidates

    @property
    def is_delivery_unique(self) -> bool:
        """Whether the fingerprint rules out a second delivery of the same content."""
        fingerprint = self.observation.fingerprint
        has_server_trace = self.observation.is_synchronized and fingerprint.trace_hash is not None
        return fingerprint.nonce is not None or has_server_trace


def find_source(arrival: TrackedMessage, evidence: MoveEvidence) -> TrackedMessage | None:
    """Return the candidate that `arrival` was most probably moved or copied from, if any."""
    fingerprint = arrival.fingerprint
    # The tag of a synchronized message stays local, so a move on the server produces an untagged copy.
    matches_any_nonce = evidence.observation.is_synchronized and fingerprint.nonce is None

    def is_possible_source(candidate: TrackedMessage) -> bool:
        is_sibling = candidate.folder == arrival.folder or candidate.arrived_at == arrival.arrived_at
        if candidate.id >= arrival.id or (is_sibling and candidate.removed_at is None):
            return False
        return evidence.is_same_copy(candidate, arrival) or (
            candidate.fingerprint.delivery_hash == fingerprint.delivery_hash
            and (matches_any_nonce or candidate.fingerprint.nonce == fingerprint.nonce)
        )

    def rank_source(candidate: TrackedMessage) -> tuple[bool, bool, int]:
        return (
            candidate.role is not FolderRole.ALL_MAIL,
            evidence.is_same_copy(candidate, arrival),
            candidate.id,
        )

    return max(filter(is_possible_source, evidence.candidates), key=rank_source, default=None)


def is_move(source: TrackedMessage, arrival: TrackedMessage, evidence: MoveEvidence) -> bool:
    """Return whether `arrival` counts as a move of `source`, and not as a copy or a second delivery.

    Unless they are the same stored copy, `source` must be removed between 1 s before and 600 s after the
    arrival. A unique delivery has no upper limit and, if synchronized, a lower one of 7 days. Copying a
    unique delivery to Junk counts before the source is removed.
    """
    if evidence.is_same_copy(source, arrival):
        return True
    is_unique = evidence.is_delivery_unique
    if source.removed_at is None:
        return is_unique and arrival.role is FolderRole.JUNK
    is_replica = is_unique and evidence.observation.is_synchronized
    min_delay = -(REMOVED_RETENTION_SECONDS if is_replica else _MAX_EARLY_REMOVAL_SECONDS)
    delay = source.removed_at - arrival.arrived_at
    return delay >= min_delay and (is_unique or delay <= MAX_LATE_REMOVAL_SECONDS)


def is_copy_from_junk(candidate: TrackedMessage, arrival: TrackedMessage) -> bool:
    """Return whether a client uploaded `arrival`, perhaps with rebuilt MIME, from `candidate` in Junk."""
    old, new = candidate.fingerprint, arrival.fingerprint
    if candidate.role is not FolderRole.JUNK or old.trace_hash is None or new.nonce not in (None, old.nonce):
        return False
    if old.delivery_hash == new.delivery_hash:
        return old.nonce == new.nonce and arrival.may_be_appended
    has_same_id = old.message_id_hash is not None and old.message_id_hash == new.message_id_hash
    return has_same_id and new.trace_hash in (None, old.trace_hash)
