"""The immutable values that the feedback policy works on. Times are seconds since the epoch."""

from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from typing import NamedTuple

from nbfilter.classifier.example import LabelSource
from nbfilter.mail.folder_roles import FolderRole
from nbfilter.mail.result import Label

DAY_SECONDS = 86_400

type StorageId = tuple[int, int]  # identifies a stored copy; only the front end interprets it


class PendingAction(IntEnum):
    """The next step for a tracked message. The numbers are stored."""

    IDENTIFY_MOVE = 1  # read it with priority: it was probably moved
    IDENTIFY = 2
    IDENTIFY_HISTORY = 3  # read it in the background: it existed at the first start
    TAG = 4
    FILE = 5  # nbfilter is about to move it to Junk or to a category
    TRAIN_SPAM = 6
    TRAIN_HAM = 7
    INFER_SPAM = 8
    INFER_HAM = 9
    UNTRAIN_INFERRED_HAM = 10
    TRAIN_CATEGORY = 11  # the user moved it into a category, or from one to the Inbox
    INFER_CATEGORY = 12
    UNTRAIN_SPAM = 13
    RESTORE_LABEL = 14  # the user reversed a move
    HOLD_SPAM = 15  # it is part of a burst: restore its label, then schedule TRAIN_HELD_SPAM
    TRAIN_HELD_SPAM = 16
    ASSESS_FOLDER = 17  # it is history in a folder of unknown role: score it with the rest of the folder
    INFER_HISTORY_HAM = 18  # like INFER_HAM, but its score is not checked again
    RECORD_SENT = 19  # record its recipients as known correspondents, and its Message-ID as a known thread


class MessageFlags(Flag):
    """The message flags that the policy uses."""

    NONE = 0
    SEEN = auto()
    FLAGGED = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class MessageFingerprint:
    """Identifies one delivery of a message. All fields are None until the content has been read."""

    content_hash: bytes | None = None
    delivery_hash: bytes | None = None  # of `content_hash` and the top Received header
    nonce: str | None = None  # of the signed verdict, if there is a valid one
    message_id_hash: bytes | None = None
    trace_hash: bytes | None = None  # of the top Received header, which is new for each delivery


class StoredLabel(NamedTuple):
    """The label of a message's training example, and its source."""

    label: Label
    source: LabelSource


@dataclass(frozen=True, slots=True, kw_only=True)
class ReversibleMove:
    """A user's move that trains or untrains a label, with the data needed to cancel it."""

    source_folder: str
    source_role: FolderRole
    moved_at: float
    label_before: StoredLabel | None
    label_after: StoredLabel | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TrackedMessage:
    """One copy of a message in one folder, from its arrival to its removal. A move creates another."""

    id: int  # increases in order of arrival
    account_id: int
    folder: str
    role: FolderRole
    location: str  # within `folder`; only the front end interprets it
    storage_id: StorageId
    arrived_at: float
    removed_at: float | None = None
    category: str | None = None  # of `folder`, if `role` is CATEGORY
    flags: MessageFlags = MessageFlags.NONE
    original_role: FolderRole | None = None  # of the folder that nbfilter stored it in, if known
    may_be_appended: bool = False  # an IMAP client may have uploaded it
    fingerprint: MessageFingerprint = MessageFingerprint()
    pending_action: PendingAction | None = None
    due_at: float = 0
    copy_source_id: int | None = None  # the copy becomes a move when that message is removed
    inferred_ham_at: float | None = None
    was_in_junk: bool = False  # it left Junk, and has not reached a ham folder since
    folder_before_junk: str | None = None  # where the user moved it to Junk from
    last_move: ReversibleMove | None = None
    restored_label: StoredLabel | None = None  # the target of RESTORE_LABEL and HOLD_SPAM
    suspect_move_at: float | None = None  # when it entered Junk, if that move counts toward a burst


@dataclass(frozen=True, slots=True, kw_only=True)
class Observation:
    """The result of reading a tracked message."""

    fingerprint: MessageFingerprint
    storage_id: StorageId
    received_at: float
    is_recent: bool  # `received_at` is at or after the cutoff for new mail
    is_tagged_spam: bool  # it has a valid signed spam verdict
    is_synchronized: bool  # it is a local replica of a message on a server
