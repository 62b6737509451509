"""The detection of bursts, as tables."""

from dataclasses import replace

import pytest

from nbfilter.feedback.bursts import handle_move_to_junk
from nbfilter.feedback.state import PendingAction as Action
from nbfilter.feedback.state import ReversibleMove, StoredLabel, TrackedMessage
from nbfilter.feedback.training_plan import INFERRED_HAM
from nbfilter.mail.folder_roles import FolderRole

NOW = 1_000_000_000.0


def make_junk_arrival(message_id, origin="inbox", label_before=None):
    return TrackedMessage(
        id=message_id,
        account_id=1,
        folder="junk",
        role=FolderRole.JUNK,
        location=str(message_id),
        storage_id=(1, message_id),
        arrived_at=NOW,
        pending_action=Action.TRAIN_SPAM,
        folder_before_junk=origin,
        last_move=ReversibleMove(
            source_folder=origin,
            source_role=FolderRole(origin),
            moved_at=NOW,
            label_before=label_before,
            label_after=StoredLabel("spam", "person"),
        ),
    )


def make_recent_moves(count, action=None, origin="inbox"):
    return [
        replace(
            make_junk_arrival(index, origin, INFERRED_HAM), pending_action=action, suspect_move_at=NOW - 5
        )
        for index in range(count)
    ]


@pytest.mark.parametrize(
    ("origin", "label_before", "verdicts", "recent_origin", "is_suspect"),
    [
        ("inbox", None, ["ham"], "inbox", True),
        ("inbox", None, ["ham", "spam"], "inbox", True),
        ("inbox", INFERRED_HAM, ["unsure"], "inbox", True),
        ("inbox", None, ["unsure"], "inbox", False),
        ("other", None, ["spam"], "other", True),
        ("other", None, ["unsure"], "inbox", False),
    ],
)
def test_which_moves_count_toward_a_burst(origin, label_before, verdicts, recent_origin, is_suspect):
    message = make_junk_arrival(99, origin, label_before)
    changed = handle_move_to_junk(message, label_before, verdicts, make_recent_moves(1, origin=recent_origin))
    assert changed == ([replace(message, suspect_move_at=NOW)] if is_suspect else [])


@pytest.mark.parametrize(
    ("recent_count", "recent_action", "stored_label", "expected"),
    [
        (19, None, None, [(Action.TRAIN_SPAM, None)]),
        (20, None, None, [(Action.HOLD_SPAM, INFERRED_HAM)] * 20 + [(Action.TRAIN_HELD_SPAM, None)]),
        (1, Action.TRAIN_HELD_SPAM, None, [(Action.TRAIN_HELD_SPAM, None)]),
        (1, Action.TRAIN_HELD_SPAM, StoredLabel("spam", "person"), [(Action.HOLD_SPAM, None)]),
    ],
)
def test_burst_starts_at_move_21_and_continues_while_one_is_held(
    recent_count, recent_action, stored_label, expected
):
    changed = handle_move_to_junk(
        make_junk_arrival(99), stored_label, ["ham"], make_recent_moves(recent_count, recent_action)
    )
    assert [(message.pending_action, message.restored_label) for message in changed] == expected
