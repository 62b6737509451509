"""Pure functions that hold the training of a burst of ham into Junk, which is probably a mistake."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nbfilter.feedback.state import PendingAction, StoredLabel, TrackedMessage
from nbfilter.mail.folder_roles import FolderRole

MAX_UNHELD_MOVES = 20  # within BURST_WINDOW_SECONDS
BURST_WINDOW_SECONDS = 60
HOLD_SECONDS = 3600
HELD_ACTIONS = (PendingAction.HOLD_SPAM, PendingAction.TRAIN_HELD_SPAM)


def is_move_to_junk(message: TrackedMessage) -> bool:
    """Return whether `message` awaits training for a tracked move to Junk."""
    return message.pending_action is PendingAction.TRAIN_SPAM and message.last_move is not None


def handle_move_to_junk(
    message: TrackedMessage,
    stored_label: StoredLabel | None,
    verdicts: Iterable[str],
    recent_moves: Sequence[TrackedMessage],
) -> list[TrackedMessage]:
    """Return the messages whose state changes because `message` was moved to Junk.

    `stored_label` is its current label, and `verdicts` are its tagged and its current verdict.
    `recent_moves` is the result of `ActionQueue.list_suspect_moves` for the last BURST_WINDOW_SECONDS.
    A burst starts with the suspect move after MAX_UNHELD_MOVES, and lasts until a window passes without one.
    """
    others = [other for other in recent_moves if other.id != message.id]
    if not _is_suspect(message, verdicts, others):
        return []
    message = replace(message, suspect_move_at=message.suspect_move_at or message.arrived_at)
    unheld = [other for other in others if other.pending_action not in HELD_ACTIONS]
    if len(unheld) == len(others) < MAX_UNHELD_MOVES:
        return [message]
    is_label_intact = message.last_move is not None and message.last_move.label_before == stored_label
    return [
        *map(_hold_training, unheld),
        schedule_release(message) if is_label_intact else _hold_training(message),
    ]


def get_release_time(suspect_move_at: float) -> float:
    """Return when a held message that entered Junk at `suspect_move_at` is trained on."""
    return suspect_move_at + HOLD_SECONDS


def schedule_release(message: TrackedMessage) -> TrackedMessage:
    """Return the held `message` with its training scheduled, or with no action if it has left Junk."""
    if message.role is not FolderRole.JUNK or message.suspect_move_at is None:
        return replace(message, pending_action=None)
    due_at = get_release_time(message.suspect_move_at)
    return replace(message, pending_action=PendingAction.TRAIN_HELD_SPAM, due_at=due_at)


def _is_suspect(message: TrackedMessage, verdicts: Iterable[str], others: Sequence[TrackedMessage]) -> bool:
    move = message.last_move
    if move is None:
        return False
    if (move.label_before is not None and move.label_before.label == "ham") or "ham" in verdicts:
        return True
    # Training on the first messages of a folder raises the scores of the rest, so those cannot be relied
    # on. The Inbox is exempt: real spam comes from there, and its messages have tags.
    return move.source_role is not FolderRole.INBOX and any(
        other.folder_before_junk == move.source_folder for other in others
    )


def _hold_training(message: TrackedMessage) -> TrackedMessage:
    move = message.last_move
    if move is None or move.label_before == move.label_after:
        return schedule_release(message)
    return replace(message, pending_action=PendingAction.HOLD_SPAM, restored_label=move.label_before)
