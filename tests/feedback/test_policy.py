"""The feedback policy as tables, without any mailbox."""

from dataclasses import replace

import pytest

from nbfilter.feedback import policy
from nbfilter.feedback.move_detection import MoveEvidence
from nbfilter.feedback.state import (
    DAY_SECONDS,
    MessageFingerprint,
    MessageFlags,
    Observation,
    ReversibleMove,
    StoredLabel,
    TrackedMessage,
)
from nbfilter.feedback.state import PendingAction as Action
from nbfilter.feedback.training_plan import INFERRED_HAM, CategoryChange, plan_training, predict_label
from nbfilter.mail.folder_roles import FolderRole

NOW = 1_000_000_000.0
TOMORROW = NOW + DAY_SECONDS
SEEN, FLAGGED = {"flags": MessageFlags.SEEN}, {"flags": MessageFlags.FLAGGED}
SPAM, HAM = StoredLabel("spam", "person"), StoredLabel("ham", "person")
HISTORY = {"pending_action": Action.IDENTIFY_HISTORY}
UNTAGGED = MessageFingerprint(content_hash=b"content", delivery_hash=b"delivery")
TAGGED = replace(UNTAGGED, nonce="nonce")
TRACED = replace(UNTAGGED, trace_hash=b"trace", message_id_hash=b"id")


def make_message(role, **attributes):
    defaults = {"id": 2, "account_id": 1, "location": "arrival", "storage_id": (2, 2), "arrived_at": NOW}
    return TrackedMessage(folder=role, role=FolderRole(role), **defaults | attributes)


def make_source(role, **attributes):
    defaults = {"id": 1, "location": "source", "storage_id": (1, 1), "arrived_at": NOW - 3600}
    return make_message(role, **defaults | {"fingerprint": UNTAGGED, "removed_at": NOW} | attributes)


def simulate_arrival(role, candidates=(), observed=frozendict(), stored_label=None, **attributes):
    """Return the state of a message that arrives in `role`. `observed` overrides observation fields."""
    message = make_message(role, **{"pending_action": Action.IDENTIFY} | attributes)
    observation = Observation(
        fingerprint=UNTAGGED,
        storage_id=message.storage_id,
        received_at=NOW - 60,
        is_recent=True,
        is_tagged_spam=False,
        is_synchronized=False,
    )
    evidence = MoveEvidence(
        replace(observation, **observed),
        candidates,
        lambda old, new: old.location == new.location,
        stored_label,
    )
    return policy.handle_arrival(message, evidence, NOW)


def get_schedule(message):
    return message.pending_action and (message.pending_action, message.due_at)


@pytest.mark.parametrize(
    ("role", "attributes", "observed", "expected"),
    [
        ("inbox", {}, {}, (Action.TAG, NOW)),
        ("inbox", {}, {"is_recent": False}, None),
        ("inbox", SEEN, {}, (Action.INFER_HAM, TOMORROW - 60)),
        ("inbox", HISTORY, {}, None),
        ("inbox", HISTORY | SEEN, {}, (Action.INFER_HAM, NOW)),
        ("junk", {}, {}, (Action.INFER_SPAM, NOW)),
        ("junk", {}, {"is_tagged_spam": True}, None),
        ("archive", {}, {}, None),
        ("other", FLAGGED, {}, (Action.INFER_HAM, NOW)),
        ("other", HISTORY | SEEN, {}, (Action.ASSESS_FOLDER, NOW)),
        ("other", HISTORY, {}, None),
        ("other", FLAGGED, {"is_recent": False}, (Action.ASSESS_FOLDER, NOW)),
        ("category", {}, {}, None),
        ("category", HISTORY, {}, (Action.INFER_CATEGORY, NOW)),
        ("category", HISTORY | SEEN, {}, (Action.INFER_HAM, NOW)),
        *[(role, FLAGGED, {}, None) for role in ("trash", "drafts", "all_mail", "ambiguous")],
        ("sent", FLAGGED, {}, (Action.RECORD_SENT, NOW)),
        ("sent", HISTORY | SEEN, {}, (Action.RECORD_SENT, NOW)),
        ("sent", {"original_role": FolderRole.INBOX}, {}, None),
        ("junk", {"original_role": FolderRole.INBOX}, {}, (Action.TRAIN_SPAM, NOW)),
        ("junk", {"original_role": FolderRole.INBOX}, {"is_tagged_spam": True}, None),
        ("inbox", {"original_role": FolderRole.JUNK}, {}, (Action.TRAIN_HAM, NOW)),
        ("other", {"original_role": FolderRole.JUNK} | FLAGGED, {}, None),
        ("category", {"original_role": FolderRole.INBOX}, {}, (Action.TRAIN_CATEGORY, NOW)),
        ("inbox", {"original_role": FolderRole.CATEGORY}, {}, (Action.TRAIN_CATEGORY, NOW)),
    ],
)
def test_action_for_arrival_without_source(role, attributes, observed, expected):
    assert get_schedule(simulate_arrival(role, (), observed, **attributes)) == expected


@pytest.mark.parametrize(
    ("source_role", "source_attributes", "role", "expected_action"),
    [
        ("inbox", {}, "junk", Action.TRAIN_SPAM),
        ("trash", {}, "junk", Action.TRAIN_SPAM),
        ("inbox", {"pending_action": Action.FILE}, "junk", None),
        *[("junk", {}, role, Action.TRAIN_HAM) for role in ("inbox", "archive", "category")],
        *[("junk", {}, role, None) for role in ("trash", "ambiguous")],
        *[("junk", {}, role, Action.UNTRAIN_SPAM) for role in ("other", "sent", "drafts", "all_mail")],
        ("junk", {"folder_before_junk": "other"}, "other", Action.TRAIN_HAM),
        ("junk", {"folder_before_junk": "trash"}, "trash", None),
        ("other", {"was_in_junk": True}, "inbox", Action.TRAIN_HAM),
        ("trash", {"was_in_junk": True}, "inbox", Action.TRAIN_HAM),
        ("trash", {"was_in_junk": True}, "other", Action.UNTRAIN_SPAM),
        ("trash", {"was_in_junk": True}, "junk", None),
        ("other", {"was_in_junk": True}, "junk", Action.TRAIN_SPAM),
        ("junk", {"pending_action": Action.TRAIN_HELD_SPAM, "suspect_move_at": NOW}, "trash", None),
        ("junk", {"pending_action": Action.HOLD_SPAM}, "trash", Action.HOLD_SPAM),
        ("junk", {"pending_action": Action.TRAIN_SPAM}, "trash", Action.TRAIN_SPAM),
        ("junk", {"pending_action": Action.INFER_SPAM}, "trash", Action.INFER_SPAM),
        ("inbox", {"pending_action": Action.TRAIN_HAM}, "other", Action.TRAIN_HAM),
        ("inbox", {}, "category", Action.TRAIN_CATEGORY),
        ("inbox", {"pending_action": Action.FILE}, "category", None),
        ("category", {}, "inbox", Action.TRAIN_CATEGORY),
        ("category", {"pending_action": Action.TRAIN_CATEGORY}, "inbox", None),
        ("category", {}, "trash", None),
        ("inbox", {}, "archive", Action.INFER_HAM),
        ("inbox", {"inferred_ham_at": NOW - 1}, "archive", None),
        ("inbox", {"inferred_ham_at": NOW - 6 * DAY_SECONDS}, "trash", Action.UNTRAIN_INFERRED_HAM),
        ("inbox", {"inferred_ham_at": NOW - 7 * DAY_SECONDS}, "trash", None),
        ("junk", {"inferred_ham_at": NOW - 1}, "trash", None),
        ("archive", {}, "inbox", None),
    ],
)
def test_action_for_move(source_role, source_attributes, role, expected_action):
    arrival = simulate_arrival(role, [make_source(source_role, **source_attributes)])
    assert get_schedule(arrival) == (expected_action and (expected_action, NOW))


@pytest.mark.parametrize(
    ("source_attributes", "observed", "expected"),
    [
        ({"removed_at": NOW - 1}, {}, (Action.TRAIN_HAM, NOW)),
        ({"removed_at": NOW - 2}, {}, (Action.TAG, NOW)),
        ({"removed_at": NOW + 600}, {}, (Action.TRAIN_HAM, NOW)),
        ({"removed_at": NOW + 601}, {}, (Action.TAG, NOW)),
        ({"removed_at": None}, {}, (Action.TAG, NOW + 2)),
        ({"removed_at": None, "location": "arrival"}, {}, (Action.TRAIN_HAM, NOW)),
        ({"removed_at": None, "fingerprint": TAGGED}, {"fingerprint": TAGGED}, None),
        ({"removed_at": NOW - 2, "fingerprint": TAGGED}, {"fingerprint": TAGGED}, None),
        ({"removed_at": NOW + 601, "fingerprint": TAGGED}, {"fingerprint": TAGGED}, (Action.TRAIN_HAM, NOW)),
        ({"fingerprint": TAGGED}, {}, (Action.TAG, NOW)),
        (
            {"removed_at": NOW - 6 * DAY_SECONDS, "fingerprint": replace(TRACED, nonce="nonce")},
            {"fingerprint": TRACED, "is_synchronized": True},
            (Action.TRAIN_HAM, NOW),
        ),
        ({"fingerprint": TRACED}, {"fingerprint": replace(TRACED, delivery_hash=b"rebuilt")}, None),
        (
            {"fingerprint": TRACED},
            {"fingerprint": replace(TRACED, delivery_hash=b"second", trace_hash=b"second")},
            (Action.TAG, NOW),
        ),
    ],
)
def test_move_from_junk_is_distinguished_from_copy_and_second_delivery(source_attributes, observed, expected):
    assert (
        get_schedule(simulate_arrival("inbox", [make_source("junk", **source_attributes)], observed))
        == expected
    )


@pytest.mark.parametrize(
    ("origin", "role", "age", "before", "after", "stored", "expected"),
    [
        ("inbox", "junk", 60, None, SPAM, SPAM, (Action.RESTORE_LABEL, None)),
        ("other", "junk", 60, INFERRED_HAM, SPAM, SPAM, (Action.RESTORE_LABEL, INFERRED_HAM)),
        ("inbox", "junk", DAY_SECONDS - 1, HAM, SPAM, SPAM, (Action.RESTORE_LABEL, HAM)),
        ("inbox", "junk", DAY_SECONDS, None, SPAM, SPAM, (Action.TRAIN_HAM, HAM)),
        ("junk", "inbox", 60, None, HAM, HAM, (Action.RESTORE_LABEL, None)),
        ("junk", "inbox", DAY_SECONDS, None, HAM, HAM, (Action.TRAIN_SPAM, SPAM)),
        ("junk", "other", 60, SPAM, None, None, (Action.RESTORE_LABEL, SPAM)),
        ("inbox", "archive", 60, None, INFERRED_HAM, INFERRED_HAM, (Action.RESTORE_LABEL, None)),
        ("inbox", "trash", 60, INFERRED_HAM, None, None, (Action.RESTORE_LABEL, INFERRED_HAM)),
        ("inbox", "junk", 60, None, SPAM, HAM, (None, HAM)),  # relabeled since the move
        ("inbox", "junk", 60, SPAM, SPAM, None, (None, None)),  # a duplicate was moved back first
        ("trash", "junk", 60, None, SPAM, SPAM, (None, SPAM)),  # deleting spam is never a reversal
    ],
)
def test_action_and_label_for_move_back_to_origin(origin, role, age, before, after, stored, expected):
    move = ReversibleMove(
        source_folder=origin,
        source_role=FolderRole(origin),
        moved_at=NOW - age,
        label_before=before,
        label_after=after,
    )
    arrival = simulate_arrival(origin, [make_source(role, last_move=move)], stored_label=stored)
    assert (arrival.pending_action, predict_label(arrival, stored)) == expected


def test_move_that_was_never_read_is_interpreted_with_the_next_move():
    unread_source = make_source(
        "junk",
        id=2,
        location="arrival",
        fingerprint=MessageFingerprint(),
        arrived_at=NOW,
        pending_action=Action.IDENTIFY_MOVE,
    )
    arrival = simulate_arrival("trash", [make_source("inbox"), unread_source], id=3)
    assert (arrival.pending_action, arrival.was_in_junk) == (Action.TRAIN_SPAM, True)


@pytest.mark.parametrize(
    ("action", "attributes", "expected"),
    [
        (None, SEEN, (Action.INFER_HAM, TOMORROW)),
        (None, FLAGGED, (Action.INFER_HAM, NOW)),
        (None, SEEN | {"was_in_junk": True}, None),
        (None, SEEN | {"inferred_ham_at": NOW - 1}, None),
        (Action.INFER_HAM, SEEN, (Action.INFER_HAM, NOW + 5)),
        (Action.INFER_HAM, {}, None),
        (Action.TAG, SEEN, (Action.INFER_HAM, TOMORROW)),
        (Action.TAG, {}, (Action.TAG, NOW)),
        (Action.TAG, {"copy_source_id": 1}, (Action.TAG, NOW + 5)),
        (Action.TRAIN_HAM, SEEN, (Action.TRAIN_HAM, NOW)),
        (Action.TRAIN_HELD_SPAM, SEEN, (Action.TRAIN_HELD_SPAM, NOW + 5)),
    ],
)
def test_action_after_flag_change(action, attributes, expected):
    message = make_message("inbox", pending_action=action, due_at=NOW + 5, **attributes)
    assert get_schedule(policy.handle_flag_change(message, NOW)) == expected


@pytest.mark.parametrize(
    ("action", "role", "has_category_tag", "expected"),
    [
        (Action.TRAIN_SPAM, "junk", False, ("person", "spam", CategoryChange.UNTRAIN)),
        (Action.TRAIN_HAM, "inbox", False, ("person", "ham", None)),
        (Action.TRAIN_HAM, "category", True, ("person", "ham", CategoryChange.TRAIN)),
        (Action.TRAIN_CATEGORY, "category", True, ("person", None, CategoryChange.TRAIN)),
        (Action.TRAIN_CATEGORY, "inbox", False, ("person", None, CategoryChange.UNTRAIN_ELSE_TRAIN)),
        (Action.INFER_SPAM, "junk", False, ("inferred", "spam", None)),
        (Action.INFER_HAM, "inbox", False, ("inferred", "ham", CategoryChange.TRAIN)),
        (Action.INFER_HAM, "archive", False, ("inferred", "ham", None)),
        (Action.INFER_HAM, "category", True, ("inferred", "ham", None)),
        (Action.INFER_CATEGORY, "category", False, ("inferred", None, CategoryChange.TRAIN)),
        (Action.UNTRAIN_INFERRED_HAM, "trash", False, ("inferred", None, None)),
    ],
)
def test_training_plan_for_action(action, role, has_category_tag, expected):
    message = make_message(role, pending_action=action, category="Bills" if role == "category" else None)
    plan = plan_training(message, True, has_category_tag)
    assert (plan.source, plan.label, plan.category_change) == expected
    assert plan.untrains_label == (action is Action.UNTRAIN_INFERRED_HAM)
    assert plan_training(message, False, has_category_tag) == replace(plan, category_change=None)
