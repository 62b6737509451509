"""Training examples, and the labeled messages that they are created from."""

import time
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from nbfilter.mail.parser import ParsedMessage
from nbfilter.mail.result import Label
from nbfilter.util.formatting import escape_unprintable

# All of these strings are stored in the training log.
LabelSource = Literal["person", "inferred"]  # a user label, or a label inferred from mailbox state
GLOBAL_USER = ""  # the user of an example that applies to all users
SPAM_TASK = "spam"
CATEGORY_TASK = "category"
# The tasks of sent entries, which record a hash from a user's sent mail, and are not training examples.
CORRESPONDENT_TASK = "correspondent"
THREAD_TASK = "thread"
OWN_ADDRESS_TASK = "own_address"
SENT_TASKS = (CORRESPONDENT_TASK, THREAD_TASK, OWN_ADDRESS_TASK)
NO_CATEGORY = ""  # the category label of a message that belongs to no category

type Increments = Mapping[str, Sequence[int]]  # by layer, then by feature group


class TrainingExample(NamedTuple):
    """One entry of the training log. The fields with defaults are computed by an update rule."""

    sequence_number: int  # 0 until the example is stored
    user: str
    content_hash: bytes
    task: str
    label: str
    source: LabelSource
    timestamp: float
    parsed_message: ParsedMessage
    log_odds: float = 0.0  # before the incremental update; 0 in bulk training, which has none
    increments: Increments = frozendict()


class ExampleSummary(NamedTuple):
    """The fields of a `TrainingExample` that can be read without its message."""

    sequence_number: int
    user: str
    content_hash: bytes
    task: str
    label: str
    source: LabelSource
    log_odds: float


class LabeledMessage(NamedTuple):
    """A raw message with its spam or ham label."""

    raw: bytes
    label: Label
    user: str | None = None
    source: LabelSource = "person"


class CategorizedMessage(NamedTuple):
    """A raw message with its category, which is None if it belongs to no category."""

    raw: bytes
    category: str | None
    user: str | None = None
    source: LabelSource = "person"


def create_example(
    content_hash: bytes,
    parsed_message: ParsedMessage,
    task: str,
    label: str,
    user: str | None,
    source: LabelSource,
) -> TrainingExample:
    """Return an example without an update. Raise ValueError if `label` or `source` is invalid."""
    if task == SPAM_TASK and label not in ("spam", "ham"):
        raise ValueError(f"label must be 'spam' or 'ham', not {label!r}")
    validate_source(source)
    if not label.isprintable():
        raise ValueError(f"category must be printable, but is {label!r}")
    return TrainingExample(
        0, normalize_username(user), content_hash, task, label, source, time.time(), parsed_message
    )


def validate_source(source: str) -> None:
    """Raise ValueError unless `source` is a `LabelSource`."""
    if source not in get_args(LabelSource):
        raise ValueError(f"source must be 'person' or 'inferred', not {source!r}")


def normalize_username(user: str | None) -> str:
    """Return `user` stripped, in lower case and printable, or GLOBAL_USER if it is None."""
    return escape_unprintable(user.strip().lower()) if user else GLOBAL_USER
