"""Pure functions that translate a pending action into changes to the model."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from nbfilter.classifier.example import LabelSource
from nbfilter.feedback.state import PendingAction, StoredLabel, TrackedMessage
from nbfilter.mail.folder_roles import FolderRole
from nbfilter.mail.result import Label

INFERRED_HAM = StoredLabel("ham", "inferred")
HAM_INFERENCES = (PendingAction.INFER_HAM, PendingAction.INFER_HISTORY_HAM)


class CategoryChange(Enum):
    """A change to a message's category example. Training uses `TrackedMessage.category`, even if None."""

    TRAIN = auto()
    UNTRAIN = auto()  # the user's own example only
    UNTRAIN_ELSE_TRAIN = auto()  # with no earlier move of theirs to undo, the user is correcting nbfilter


@dataclass(frozen=True, slots=True)
class TrainingPlan:
    """The changes to the model that one pending action requires."""

    source: LabelSource
    label: Label | None = None
    category_change: CategoryChange | None = None
    untrains_label: bool = False  # the stored label is removed or replaced, as `predict_label` specifies
    records_sent: bool = False


_TRAINING_PLANS: frozendict[PendingAction | None, TrainingPlan] = frozendict(
    {
        PendingAction.TRAIN_SPAM: TrainingPlan("person", "spam"),
        PendingAction.TRAIN_HAM: TrainingPlan("person", "ham"),
        PendingAction.TRAIN_CATEGORY: TrainingPlan("person"),
        PendingAction.INFER_SPAM: TrainingPlan("inferred", "spam"),
        PendingAction.INFER_HAM: TrainingPlan("inferred", "ham"),
        PendingAction.INFER_CATEGORY: TrainingPlan("inferred"),
        PendingAction.UNTRAIN_INFERRED_HAM: TrainingPlan("inferred", untrains_label=True),
        PendingAction.UNTRAIN_SPAM: TrainingPlan("person", untrains_label=True),
        PendingAction.RESTORE_LABEL: TrainingPlan("person", untrains_label=True),
        PendingAction.HOLD_SPAM: TrainingPlan("person", untrains_label=True),
        PendingAction.TRAIN_HELD_SPAM: TrainingPlan("person", "spam"),
        PendingAction.RECORD_SENT: TrainingPlan("inferred", records_sent=True),
        PendingAction.INFER_HISTORY_HAM: TrainingPlan("inferred", "ham"),
    }
)


def is_training_action(action: PendingAction | None) -> bool:
    """Return whether `plan_training` accepts a message with `action`."""
    return action in _TRAINING_PLANS


def plan_training(message: TrackedMessage, has_categories: bool, has_category_tag: bool) -> TrainingPlan:
    """Return the changes to the model for the pending action of `message`.

    `has_categories` is whether any are configured; `has_category_tag` whether nbfilter tagged it with one.
    """
    change = _get_category_change(message, has_category_tag) if has_categories else None
    return replace(_TRAINING_PLANS[message.pending_action], category_change=change)


def predict_label(message: TrackedMessage, stored_label: StoredLabel | None) -> StoredLabel | None:
    """Return the label that replaces `stored_label` when the pending action of `message` is executed."""
    match message.pending_action:
        case PendingAction.RESTORE_LABEL | PendingAction.HOLD_SPAM:
            return message.restored_label
        case PendingAction.UNTRAIN_SPAM:
            return None if stored_label and stored_label.label == "spam" else stored_label
        case PendingAction.UNTRAIN_INFERRED_HAM:
            return None if stored_label == INFERRED_HAM else stored_label
    plan = _TRAINING_PLANS.get(message.pending_action)
    if plan is None or plan.label is None:
        return stored_label
    has_user_label = stored_label is not None and stored_label.source == "person"
    is_overridden = has_user_label and plan.source == "inferred"
    return stored_label if is_overridden else StoredLabel(plan.label, plan.source)


def _get_category_change(message: TrackedMessage, has_category_tag: bool) -> CategoryChange | None:
    is_own_prediction = has_category_tag or message.original_role is FolderRole.CATEGORY
    match message.pending_action:
        case PendingAction.TRAIN_CATEGORY | PendingAction.TRAIN_HAM | PendingAction.RESTORE_LABEL if (
            message.category
        ):
            return CategoryChange.TRAIN
        case PendingAction.TRAIN_CATEGORY:
            return CategoryChange.UNTRAIN_ELSE_TRAIN
        case PendingAction.RESTORE_LABEL if message.role is FolderRole.JUNK:
            return CategoryChange.UNTRAIN
        case PendingAction.TRAIN_SPAM | PendingAction.TRAIN_HELD_SPAM:
            return CategoryChange.UNTRAIN
        case PendingAction.INFER_HAM | PendingAction.INFER_HISTORY_HAM | PendingAction.INFER_CATEGORY if (
            not is_own_prediction
        ):
            return CategoryChange.TRAIN if message.category or message.role is FolderRole.INBOX else None
    return None
