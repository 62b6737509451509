"""The refit: solves the increments of all examples again, as a function of the current labels alone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nbfilter.classifier.builtin_ham import BUILTIN_HAM_LAYER, compute_builtin_features
from nbfilter.classifier.calibration import Calibration, get_default_calibration
from nbfilter.classifier.count_table import CountTable, Features
from nbfilter.classifier.example import (
    CATEGORY_TASK,
    GLOBAL_USER,
    SPAM_TASK,
    ExampleSummary,
    Increments,
    TrainingExample,
)
from nbfilter.classifier.features import compute_features
from nbfilter.classifier.model import MIN_EXAMPLES, Model
from nbfilter.training.cross_validation import Sample, cross_validate, train_layer
from nbfilter.training.sharing import select_shared_samples
from nbfilter.training.update import compute_category_update, compute_user_update
from nbfilter.util.iteration import interleave

MAX_GLOBAL_EXAMPLES = 20_000  # the global layer is fitted on a sample of a larger log
_MIN_CHANGE_COUNT = 4
_MAX_CHANGED_FRACTION = 0.125
_DELETION_WEIGHT = 5  # the other examples' increments still compensate for a deleted one
_MIN_SPAM_EXCESS = 8
_EXAMPLES_PER_SPAM_EXCESS = 150
_CONFIDENT_LOG_ODDS = 4.0

type ExampleReader = Callable[[Sequence[int]], Iterable[TrainingExample]]  # by sequence number


class Solution(NamedTuple):
    """The result of `solve_increments`. Both mappings are keyed by sequence number."""

    calibration: Calibration | None
    increments: dict[int, Increments]
    builtin_increments: list[Increments]
    features: dict[int, Features]  # those that are still in memory


def is_refit_due(model: Model) -> bool:
    """Return whether the examples have changed enough since the last refit.

    Every threshold is proportional to the number of examples, so the cost of refits per change is constant.
    """
    fitted_counts = np.array(model.fit.class_counts)
    added_counts, deleted_counts = model.count_changes()
    thresholds = np.maximum(_MAX_CHANGED_FRACTION * fitted_counts, _MIN_CHANGE_COUNT)
    # Incremental spam updates raise the scores of ham, unless the usual amount of ham offsets them.
    spam_excess = added_counts[1] - added_counts[0] * (fitted_counts[1] + 1) / (fitted_counts[0] + 1)
    return bool(
        (added_counts + _DELETION_WEIGHT * deleted_counts >= thresholds).any()
        or spam_excess >= _MIN_SPAM_EXCESS + fitted_counts.sum() / _EXAMPLES_PER_SPAM_EXCESS
    )


def solve_increments(
    summaries: Iterable[ExampleSummary], read_examples: ExampleReader, categories: Collection[str]
) -> Solution:
    """Return the increments and the calibration for the examples that `summaries` lists.

    The result does not depend on the order of the examples: they are sorted by content hash.
    """
    summaries = sorted(summaries, key=lambda summary: (summary.content_hash, summary.user))
    samples = [
        Sample(
            example.sequence_number,
            example.user,
            example.parsed_message.sender,
            example.label == "spam",
            compute_features(example.parsed_message),
        )
        for example in read_examples(_select_global_examples(summaries))
    ]
    features = {sample.sequence_number: sample.features for sample in samples}
    calibration, shared_samples = cross_validate(select_shared_samples(samples))
    increments = train_layer(table := CountTable(), shared_samples)

    spam_count = sum(sample.is_spam for sample in shared_samples)
    user_calibration = calibration or get_default_calibration(len(shared_samples) - spam_count, spam_count)
    groups: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for summary in summaries:
        groups[summary.task, summary.user][summary.label].append(summary.sequence_number)
    has_several_users = sum(task == SPAM_TASK for task, _ in groups) > 1
    for (task, user), by_label in sorted(groups.items()):
        if task == CATEGORY_TASK or (task == SPAM_TASK and has_several_users and user != GLOBAL_USER):
            for example in read_examples(interleave(*(by_label[label] for label in sorted(by_label)))):
                number = example.sequence_number
                example_features = features.get(number) or compute_features(example.parsed_message)
                if task == CATEGORY_TASK:
                    update = compute_category_update(
                        table, example, example_features, {*by_label, *categories}
                    )
                else:
                    update = compute_user_update(table, user_calibration, example, example_features)
                table.add_increments(example_features, update)
                increments[number] = {**increments.get(number, {}), **update}
    builtin_increments = _train_builtin_layer(table, samples, increments)
    return Solution(calibration, increments, builtin_increments, features)


def _train_builtin_layer(
    table: CountTable, samples: Sequence[Sample], increments: dict[int, Increments]
) -> list[Increments]:
    """Train the built-in ham against the spam in `samples`, and add the spam's updates to `increments`.

    Return the increments of the built-in messages, or none while there is too little spam.
    """
    spam = [sample for sample in samples if sample.is_spam]
    if len(spam) < MIN_EXAMPLES:
        return []
    builtin = [
        Sample(~index, GLOBAL_USER, "", False, features)
        for index, features in enumerate(compute_builtin_features())
    ]
    updates = train_layer(
        table, [*spam, *sorted(builtin, key=lambda item: item.features.checksum)], BUILTIN_HAM_LAYER
    )
    for number in (sample.sequence_number for sample in spam):
        increments[number] = {**increments.get(number, {}), **updates[number]}
    return [updates[sample.sequence_number] for sample in builtin]


def _select_global_examples(summaries: Sequence[ExampleSummary]) -> list[int]:
    """Return the sequence numbers of up to MAX_GLOBAL_EXAMPLES spam and ham examples, in the given order.

    Each class may fill half of the sample, and whatever the other leaves. Corrections are taken first.
    """
    ham, spam = (
        sorted(
            (item for item in summaries if item.task == SPAM_TASK and item.label == label), key=_was_predicted
        )
        for label in ("ham", "spam")
    )
    selected = {
        *(
            summary.sequence_number
            for summary in own[: max(MAX_GLOBAL_EXAMPLES // 2, MAX_GLOBAL_EXAMPLES - len(other))]
        )
        for own, other in ((ham, spam), (spam, ham))
    }
    return [summary.sequence_number for summary in summaries if summary.sequence_number in selected]


def _was_predicted(summary: ExampleSummary) -> bool:
    """Return False for a user label that the model of its time did not predict with confidence."""
    label_log_odds = summary.log_odds * (1 if summary.label == "spam" else -1)
    return summary.source != "person" or not summary.log_odds or label_log_odds > _CONFIDENT_LOG_ODDS
