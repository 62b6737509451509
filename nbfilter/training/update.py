"""The margin update: pure functions that compute what one example adds to each layer of the count table."""

from collections.abc import Collection

import numpy as np

from nbfilter.classifier.builtin_ham import BUILTIN_HAM_LAYER
from nbfilter.classifier.calibration import Calibration
from nbfilter.classifier.count_table import GLOBAL_LAYER, CountTable, Features, compute_group_scores
from nbfilter.classifier.example import NO_CATEGORY, Increments, TrainingExample
from nbfilter.classifier.features import CONSISTENCY_GROUP, PRIOR_WEIGHTS
from nbfilter.classifier.model import Model, get_category_layer, get_user_layer
from nbfilter.training.solver import solve_count_increments
from nbfilter.util.arrays import FloatArray

MARGIN = 3.5
MIN_TARGET_LOG_ODDS = 6.0  # a message with few feature groups gets a wider margin, so that they sum to this
OVERSHOOT = 2.2  # a group below the margin is moved beyond it, so that partly similar messages move too
MAX_SCORE_DELTA = 14.0
# A user's layer learns a label unless the evidence for it exceeds this: for ham, then for spam.
# The second covers the widest margin that a spam verdict can need.
_SUFFICIENT_EVIDENCE = (3.0, 5.5)
# Unrelated mail shares consistency features, so one label must not move them. Only the global refit does.
_SPECIFIC_GROUPS = (np.arange(len(PRIOR_WEIGHTS)) != CONSISTENCY_GROUP).astype(float)


def compute_layer_update(
    table: CountTable,
    layer: str,
    features: Features,
    is_spam: bool,
    step_size: FloatArray | float = 1.0,
    base_scores: FloatArray | float = 0.0,
) -> Increments:
    """Return the increments that take each group's score in `layer`, plus `base_scores`, past the margin.

    `step_size` scales the step of all groups, or of each. The result is empty if all reach the margin.
    """
    counts = table.get_counts(features, layer)
    scores = (compute_group_scores(features, counts) + base_scores) * (1 if is_spam else -1)
    margin = max(MARGIN, MIN_TARGET_LOG_ODDS / (PRIOR_WEIGHTS.dot(features.scales > 0) or 1))
    deltas = np.minimum((margin - scores) * OVERSHOOT, MAX_SCORE_DELTA) * step_size
    increments = solve_count_increments(features, counts, deltas, is_spam)
    return {layer: increments} if any(increments) else {}


def compute_user_update(
    table: CountTable, calibration: Calibration, example: TrainingExample, features: Features
) -> Increments:
    """Return the increments with which the layer of the example's user corrects the global layer."""
    is_spam, layer = example.label == "spam", get_user_layer(example.user)
    sign, global_scores = 1 if is_spam else -1, table.compute_scores(features)
    scores = global_scores + table.compute_scores(features, layer)
    if sign * calibration.compute_evidence(scores) > _SUFFICIENT_EVIDENCE[is_spam]:
        return {}
    if example.source == "inferred":
        step_size = _SPECIFIC_GROUPS * calibration.estimate_label_confidence(scores, is_spam)
        return compute_layer_update(table, layer, features, is_spam, step_size, global_scores)
    if sign * calibration.compute_evidence(global_scores) < 0:
        # Other users may yet move the global layer to the opposite margin. This label must outweigh that.
        global_scores = sign * np.minimum(sign * global_scores, -MARGIN)
    # The consistency group is not trained here, so the other groups make up for its opposing score.
    deficit = max(0.0, -sign * scores[CONSISTENCY_GROUP]) * PRIOR_WEIGHTS[CONSISTENCY_GROUP]
    trained_weight = (PRIOR_WEIGHTS * _SPECIFIC_GROUPS).dot(features.scales > 0) or 1
    global_scores = global_scores - sign * deficit / trained_weight
    return compute_layer_update(table, layer, features, is_spam, _SPECIFIC_GROUPS, global_scores)


def compute_spam_update(model: Model, example: TrainingExample, features: Features) -> TrainingExample:
    """Return the spam or ham `example` with the increments that give it an effect until the next refit.

    At a site with several users, a label that contradicts the global layer changes only its user's layer.
    """
    table, calibration, is_spam = model.table, model.calibration, example.label == "spam"
    scores, is_shared_site = table.compute_scores(features), model.has_other_users(example.user)
    increments: Increments = {}
    if not is_shared_site or (calibration.compute_evidence(scores) > 0) == is_spam:
        step_size = _SPECIFIC_GROUPS * calibration.estimate_label_confidence(scores, is_spam)
        increments = compute_layer_update(table, GLOBAL_LAYER, features, is_spam, step_size)
    if is_shared_site:
        increments = {**increments, **compute_user_update(table, calibration, example, features)}
    if is_spam and model.fit.builtin_increments:
        increments = {**increments, **compute_layer_update(table, BUILTIN_HAM_LAYER, features, is_spam)}
    return example._replace(log_odds=model.compute_log_odds(features, example.user), increments=increments)


def compute_category_update(
    table: CountTable, example: TrainingExample, features: Features, categories: Collection[str]
) -> Increments:
    """Return the increments for the category of `example`, and against each other one in `categories`."""
    return {
        **compute_layer_update(table, get_category_layer(example.user, name), features, name == example.label)
        for name in sorted({example.label, *categories} - {NO_CATEGORY})
    }
