"""The feedback policy: pure functions from an event on a message to its next state. No I/O and no clock.

Each `handle_*` function returns the message with its new `pending_action`. `_get_action_for_move` has one
rule for each kind of move, except for a reversal, which `_cancel_move` handles.
"""

from dataclasses import replace

from nbfilter.feedback.bursts import schedule_release
from nbfilter.feedback.move_detection import (
    MAX_LATE_REMOVAL_SECONDS,
    MoveEvidence,
    find_source,
    is_copy_from_junk,
    is_move,
)
from nbfilter.feedback.state import (
    DAY_SECONDS,
    MessageFlags,
    Observation,
    PendingAction,
    ReversibleMove,
    StoredLabel,
    TrackedMessage,
)
from nbfilter.feedback.training_plan import HAM_INFERENCES, INFERRED_HAM, predict_label
from nbfilter.mail.folder_roles import DISCARD_ROLES, FolderRole

MAX_NEW_MAIL_AGE_SECONDS = 30 * DAY_SECONDS
INFER_HAM_DELAY_SECONDS = DAY_SECONDS
REVERSAL_WINDOW_SECONDS = DAY_SECONDS
UNTRAIN_WINDOW_SECONDS = 7 * DAY_SECONDS
# A client that moves by APPEND deletes the source afterwards; until then the copy looks like new mail.
APPEND_GRACE_SECONDS = 2.0

_HAM_FOLDER_ROLES = (FolderRole.INBOX, FolderRole.ARCHIVE, FolderRole.CATEGORY)
_IDENTIFY_ACTIONS = (PendingAction.IDENTIFY_MOVE, PendingAction.IDENTIFY, PendingAction.IDENTIFY_HISTORY)
# These are due immediately and unconditional, so a later move must not drop them.
_ACTIONS_KEPT_ON_MOVE = (
    PendingAction.TRAIN_SPAM,
    PendingAction.TRAIN_HAM,
    PendingAction.INFER_SPAM,
    PendingAction.UNTRAIN_SPAM,
    PendingAction.RESTORE_LABEL,
    PendingAction.HOLD_SPAM,
)
_REVERSIBLE_ACTIONS = (
    PendingAction.TRAIN_SPAM,
    PendingAction.TRAIN_HAM,
    PendingAction.INFER_HAM,
    PendingAction.UNTRAIN_SPAM,
    PendingAction.UNTRAIN_INFERRED_HAM,
)


def get_initial_action(role: FolderRole) -> PendingAction:
    """Return the action for a message that appears, after the first start, in a folder with `role`."""
    return PendingAction.IDENTIFY_MOVE if role is FolderRole.JUNK else PendingAction.IDENTIFY


def handle_arrival(message: TrackedMessage, evidence: MoveEvidence, now: float) -> TrackedMessage:
    """Return `message`, which has just been read, with its fingerprint and its next action."""
    arrival = _interpret_arrival(message, evidence, now)
    if arrival.role is FolderRole.SENT and arrival.pending_action is None:
        is_received = arrival.was_in_junk or arrival.original_role is not None
        return arrival if is_received else _set_action(arrival, PendingAction.RECORD_SENT, now)
    is_new = arrival.pending_action is PendingAction.TAG
    if is_new and any(is_copy_from_junk(candidate, arrival) for candidate in evidence.candidates):
        return _infer_ham(arrival, now)  # not filed again, but such weak evidence gives no user label
    return arrival


def handle_flag_change(message: TrackedMessage, now: float) -> TrackedMessage:
    """Return the next state of `message`, whose flags or location within its folder have been updated."""
    action, is_seen = message.pending_action, MessageFlags.SEEN in message.flags
    if action is PendingAction.INFER_HAM:
        return _infer_ham(message, now, message.due_at if is_seen else None)
    if action is None or (is_seen and action in (PendingAction.TAG, PendingAction.FILE)):
        return _infer_ham(message, now)
    is_delayed = message.copy_source_id or action is PendingAction.TRAIN_HELD_SPAM
    return message if is_delayed else replace(message, due_at=min(message.due_at, now))


def handle_classified(message: TrackedMessage, now: float) -> TrackedMessage:
    """Return the next state of `message` after the front end has completed its TAG or FILE action."""
    return _infer_ham(replace(message, copy_source_id=None), now)


def handle_assessed(message: TrackedMessage, is_ham: bool) -> TrackedMessage:
    """Return the next state of the history `message`, given whether its score permits inferred ham."""
    return replace(message, pending_action=PendingAction.INFER_HISTORY_HAM if is_ham else None)


def handle_trained(message: TrackedMessage, now: float) -> TrackedMessage:
    """Return the next state of `message` after its training plan has been executed."""
    action = message.pending_action
    if action is PendingAction.HOLD_SPAM:
        return schedule_release(message)
    if action is PendingAction.RESTORE_LABEL:
        return _infer_ham(message, now)
    if action in HAM_INFERENCES:
        message = replace(message, inferred_ham_at=now)
    elif action is PendingAction.UNTRAIN_INFERRED_HAM:
        message = replace(message, inferred_ham_at=None)
    return replace(message, pending_action=None)


def is_category_history(role: FolderRole, is_inferred_ham: bool) -> bool:
    """Return whether a message without a pending action gets INFER_CATEGORY when the categories change."""
    return role is FolderRole.CATEGORY or (role is FolderRole.INBOX and is_inferred_ham)


def is_unread_in_inbox(message: TrackedMessage) -> bool:
    """Return whether `message` is in the state in which new mail is classified."""
    return message.role is FolderRole.INBOX and MessageFlags.SEEN not in message.flags


def _interpret_arrival(message: TrackedMessage, evidence: MoveEvidence, now: float) -> TrackedMessage:
    observation = evidence.observation
    arrival = replace(
        message,
        storage_id=observation.storage_id,
        fingerprint=observation.fingerprint,
        copy_source_id=None,
        pending_action=None,
    )
    is_history = message.pending_action is PendingAction.IDENTIFY_HISTORY
    source = None if is_history else find_source(arrival, evidence)
    if source is None:
        moved = _handle_untracked_move(arrival, observation, now)
        return moved or _handle_first_arrival(arrival, observation, now, is_history)
    if source.pending_action in _IDENTIFY_ACTIONS and source.removed_at is not None:
        source = handle_arrival(source, evidence, now)  # it was moved again before it could be read
    if is_move(source, arrival, evidence):
        return _handle_move(source, arrival, evidence.stored_label, now)
    if source.removed_at is None:
        arrival = replace(arrival, copy_source_id=source.id)
    if not evidence.is_delivery_unique:
        arrival = _handle_first_arrival(arrival, observation, now)
    if source.removed_at is not None or arrival.pending_action is None:
        return arrival
    # The copy may still become a move, and an inference before that would replace the label to restore.
    delay = APPEND_GRACE_SECONDS if arrival.pending_action is PendingAction.TAG else MAX_LATE_REMOVAL_SECONDS
    return replace(arrival, due_at=max(arrival.due_at, now + delay))


def _handle_first_arrival(
    arrival: TrackedMessage, observation: Observation, now: float, is_history: bool = False
) -> TrackedMessage:
    if arrival.role is FolderRole.JUNK:
        return arrival if observation.is_tagged_spam else _set_action(arrival, PendingAction.INFER_SPAM, now)
    if not is_history and observation.is_recent and is_unread_in_inbox(arrival):
        return _set_action(arrival, PendingAction.TAG, arrival.arrived_at)
    if is_history and arrival.role is FolderRole.CATEGORY and not arrival.flags:
        return _set_action(arrival, PendingAction.INFER_CATEGORY, now)
    arrival = _infer_ham(
        arrival, now, now if is_history else observation.received_at + INFER_HAM_DELAY_SECONDS
    )
    is_old = is_history or not observation.is_recent
    if is_old and arrival.role is FolderRole.OTHER and arrival.pending_action:
        return replace(arrival, pending_action=PendingAction.ASSESS_FOLDER)
    return arrival


def _handle_untracked_move(
    arrival: TrackedMessage, observation: Observation, now: float
) -> TrackedMessage | None:
    """Handle a move from the folder that nbfilter stored `arrival` in, made before it was tracked there."""
    origin, role = arrival.original_role, arrival.role
    if {origin, role} == {FolderRole.INBOX, FolderRole.CATEGORY}:
        return _set_action(arrival, PendingAction.TRAIN_CATEGORY, now)
    if origin in _HAM_FOLDER_ROLES and role is FolderRole.JUNK and not observation.is_tagged_spam:
        return _set_action(arrival, PendingAction.TRAIN_SPAM, now)
    if origin is FolderRole.JUNK and role in _HAM_FOLDER_ROLES:
        return _set_action(arrival, PendingAction.TRAIN_HAM, now)
    return replace(arrival, was_in_junk=True) if origin is FolderRole.JUNK and role is not origin else None


def _handle_move(
    source: TrackedMessage, arrival: TrackedMessage, stored_label: StoredLabel | None, now: float
) -> TrackedMessage:
    arrival = _inherit_state(source, replace(arrival, due_at=now))
    if source.folder == arrival.folder:
        return handle_flag_change(_set_action(arrival, source.pending_action, source.due_at), now)
    is_source_pending = source.pending_action in _ACTIONS_KEPT_ON_MOVE
    label = predict_label(source, stored_label) if is_source_pending else stored_label
    if (move := source.last_move) and _is_reversal(move, source, arrival):
        # A label that was set by other means since the move is kept.
        restored_label = move.label_before if label == move.label_after else label
        return _cancel_move(arrival, restored_label, is_source_pending or restored_label != stored_label, now)
    action = _get_action_for_move(source, arrival, now)
    if action in _REVERSIBLE_ACTIONS:
        return _record_move(source, replace(arrival, pending_action=action), label)
    if is_source_pending and source.removed_at is not None:
        return replace(arrival, pending_action=source.pending_action)
    if action:
        return replace(arrival, pending_action=action)
    if source.pending_action is PendingAction.TRAIN_HELD_SPAM:
        return schedule_release(arrival)
    return _infer_ham(
        arrival, now, source.due_at if source.pending_action is PendingAction.INFER_HAM else None
    )


def _inherit_state(source: TrackedMessage, arrival: TrackedMessage) -> TrackedMessage:
    """Return `arrival` with the state that follows a message from `source`."""
    arrival = replace(arrival, inferred_ham_at=source.inferred_ham_at, restored_label=source.restored_label)
    if _has_been_in_junk(source) and not _is_ham_destination(source, arrival):
        arrival = replace(arrival, was_in_junk=True, folder_before_junk=source.folder_before_junk)
    if source.folder == arrival.folder or (source.role in DISCARD_ROLES and arrival.role in DISCARD_ROLES):
        arrival = replace(arrival, last_move=source.last_move, suspect_move_at=source.suspect_move_at)
    return arrival


def _has_been_in_junk(message: TrackedMessage) -> bool:
    return message.role is FolderRole.JUNK or message.was_in_junk


def _is_ham_destination(source: TrackedMessage, arrival: TrackedMessage) -> bool:
    is_origin = arrival.folder == source.folder_before_junk and arrival.role not in DISCARD_ROLES
    return is_origin or arrival.role in _HAM_FOLDER_ROLES


def _is_reversal(move: ReversibleMove, source: TrackedMessage, arrival: TrackedMessage) -> bool:
    is_recent = arrival.arrived_at - move.moved_at < REVERSAL_WINDOW_SECONDS
    is_deletion_of_spam = source.role is FolderRole.JUNK and arrival.role in DISCARD_ROLES
    return arrival.folder == move.source_folder and is_recent and not is_deletion_of_spam


def _cancel_move(
    arrival: TrackedMessage, label: StoredLabel | None, needs_training: bool, now: float
) -> TrackedMessage:
    """Return `arrival` in the state before the move that it reverses, in which it had `label`."""
    arrival = replace(
        arrival,
        last_move=None,
        suspect_move_at=None,
        restored_label=label,
        inferred_ham_at=(arrival.inferred_ham_at or now) if label == INFERRED_HAM else None,
    )
    if needs_training or arrival.role is FolderRole.CATEGORY:  # a move to Junk untrains the category
        return replace(arrival, pending_action=PendingAction.RESTORE_LABEL)
    return _infer_ham(arrival, now)


def _record_move(
    source: TrackedMessage, arrival: TrackedMessage, label: StoredLabel | None
) -> TrackedMessage:
    """Return `arrival` with the data needed to cancel its pending action, which replaces `label`."""
    move = ReversibleMove(
        source_folder=source.folder,
        source_role=source.role,
        moved_at=arrival.arrived_at,
        label_before=label,
        label_after=predict_label(arrival, label),
    )
    origin = source.folder if arrival.role is FolderRole.JUNK else arrival.folder_before_junk
    return replace(arrival, last_move=move, folder_before_junk=origin, suspect_move_at=None)


def _get_action_for_move(source: TrackedMessage, arrival: TrackedMessage, now: float) -> PendingAction | None:
    """Return the action of the first rule that matches the move from `source` to `arrival`."""
    is_own_move = source.pending_action is PendingAction.FILE
    is_discarded_spam = _has_been_in_junk(source) and source.role in DISCARD_ROLES
    if arrival.role is FolderRole.JUNK and source.role is not FolderRole.JUNK:
        is_undeleted = is_discarded_spam and arrival.arrived_at - source.arrived_at < REVERSAL_WINDOW_SECONDS
        return None if is_own_move or is_undeleted else PendingAction.TRAIN_SPAM
    if _has_been_in_junk(source) and _is_ham_destination(source, arrival):
        return PendingAction.TRAIN_HAM
    if is_discarded_spam and arrival.role not in DISCARD_ROLES:
        return PendingAction.UNTRAIN_SPAM
    if source.pending_action in _ACTIONS_KEPT_ON_MOVE and source.removed_at is not None:
        return None
    if arrival.role is FolderRole.CATEGORY:
        return None if is_own_move else PendingAction.TRAIN_CATEGORY
    if source.role is FolderRole.CATEGORY and arrival.role is FolderRole.INBOX:
        is_undone_before_training = source.pending_action is PendingAction.TRAIN_CATEGORY
        return None if is_undone_before_training else PendingAction.TRAIN_CATEGORY
    if arrival.inferred_ham_at is None:
        return PendingAction.INFER_HAM if arrival.role is FolderRole.ARCHIVE else None
    is_deleted_soon = (
        arrival.role is FolderRole.TRASH and now - arrival.inferred_ham_at < UNTRAIN_WINDOW_SECONDS
    )
    return PendingAction.UNTRAIN_INFERRED_HAM if is_deleted_soon and not arrival.was_in_junk else None


def _infer_ham(message: TrackedMessage, now: float, due_at: float | None = None) -> TrackedMessage:
    """Schedule INFER_HAM: `now` if flagged, at `due_at` (default: in a day) if read, otherwise no action."""
    is_eligible = message.inferred_ham_at is None and not message.was_in_junk
    if is_eligible and message.role in (*_HAM_FOLDER_ROLES, FolderRole.OTHER):
        if MessageFlags.FLAGGED in message.flags:
            return _set_action(message, PendingAction.INFER_HAM, now)
        if MessageFlags.SEEN in message.flags:
            due_at = now + INFER_HAM_DELAY_SECONDS if due_at is None else due_at
            return _set_action(message, PendingAction.INFER_HAM, due_at)
    return message if message.pending_action is None else replace(message, pending_action=None)


def _set_action(message: TrackedMessage, action: PendingAction | None, due_at: float) -> TrackedMessage:
    return replace(message, pending_action=action, due_at=due_at)
