"""Trains a layer on a set of examples in a canonical order, and calibrates it on out-of-sample scores."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.calibration import Calibration, fit_calibration, get_default_calibration
from nbfilter.classifier.count_table import GLOBAL_LAYER, CountTable, Features
from nbfilter.classifier.example import Increments
from nbfilter.classifier.features import CONSISTENCY_GROUP, FEATURE_GROUPS, compute_text_fingerprint
from nbfilter.training.update import compute_layer_update
from nbfilter.util.arrays import FloatArray
from nbfilter.util.iteration import interleave

_FOLD_COUNT = 3
_MIN_CLUSTERS = 2 * _FOLD_COUNT  # of each class
_MIN_CONSISTENCY_EXAMPLES = 30  # likewise


class Sample(NamedTuple):
    """What a refit keeps in memory of one spam or ham example."""

    sequence_number: int
    user: str
    sender: str
    is_spam: bool
    features: Features
    confidence: float = 1.0  # the probability that the label is correct


def train_layer(
    table: CountTable, samples: Sequence[Sample], layer: str = GLOBAL_LAYER
) -> dict[int, Increments]:
    """Apply the margin update of each of `samples` to `layer`, with the two classes interleaved.

    Return the increments by sequence number.
    """
    increments = {}
    for sample in interleave(
        *([item for item in samples if item.is_spam == label] for label in (True, False))
    ):
        update = compute_layer_update(table, layer, sample.features, sample.is_spam, sample.confidence)
        table.add_increments(sample.features, update)
        increments[sample.sequence_number] = update
    return increments


def score_samples(training_set: Sequence[Sample], test_set: Sequence[Sample]) -> FloatArray:
    """Return the group scores of each sample in `test_set` after training on `training_set` alone."""
    train_layer(table := CountTable(), training_set)
    return np.reshape(
        [table.compute_scores(sample.features) for sample in test_set], (-1, len(FEATURE_GROUPS))
    )


def cross_validate(samples: Sequence[Sample]) -> tuple[Calibration | None, Sequence[Sample]]:
    """Return the calibration of `samples`, and the samples with the confidence of their labels.

    The calibration is None if a class has too few independent examples and the default applies unchanged.
    """
    is_spam = np.array([sample.is_spam for sample in samples], np.bool_)
    folds, is_usable = _assign_folds(samples), _find_usable_groups(samples, is_spam)
    if folds is None:
        if is_usable.all() or not any(sample.sender for sample in samples):
            return None, samples
        default = get_default_calibration(*np.bincount(is_spam, minlength=2).tolist())
        return default._replace(weights=default.weights * is_usable), samples
    scores = np.zeros((len(samples), len(FEATURE_GROUPS)))
    for _ in range(2):  # wrong labels also degrade the first round's scores
        for fold in range(_FOLD_COUNT):
            scores[folds == fold] = score_samples(
                *(list(compress(samples, mask)) for mask in (folds != fold, folds == fold))
            )
        calibration = fit_calibration(scores * is_usable, is_spam)
        calibration = calibration._replace(weights=calibration.weights * is_usable)
        confidences = calibration.estimate_label_confidence(scores, is_spam).tolist()
        samples = [item._replace(confidence=value) for item, value in zip(samples, confidences, strict=True)]
        if not any(calibration.noise_rates):
            break
    return calibration, samples


def _find_usable_groups(samples: Sequence[Sample], is_spam: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which feature groups may have a weight.

    Examples from older releases lack the consistency group. If it were used while only one class has newer
    examples, all new mail would resemble that class.
    """
    is_present = np.array([sample.features.scales[CONSISTENCY_GROUP] > 0 for sample in samples])
    is_usable = np.ones(len(FEATURE_GROUPS), np.bool_)
    is_usable[CONSISTENCY_GROUP] = all(
        np.count_nonzero(is_present[mask]) >= min(_MIN_CONSISTENCY_EXAMPLES, np.count_nonzero(mask) / 2)
        for mask in (is_spam, ~is_spam)
    )
    return is_usable


def _assign_folds(samples: Sequence[Sample]) -> NDArray[np.intp] | None:
    """Return a fold for each sample, or None if a class has fewer than _MIN_CLUSTERS clusters.

    A cluster joins the samples that share a sender or have nearly the same text. It stays in one fold, since
    a model scores a copy of its own training example too well.
    """
    parents = list(range(len(samples)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    first_indices: dict[str | bytes, int] = {}
    for index, sample in enumerate(samples):
        for key in filter(None, (sample.sender, compute_text_fingerprint(sample.features))):
            parents[find_root(index)] = find_root(first_indices.setdefault(key, index))  # type: ignore[arg-type]

    folds_by_root: dict[int, int] = {}
    cluster_counts = [0, 0]
    for index, sample in enumerate(samples):
        if (root := find_root(index)) not in folds_by_root:
            folds_by_root[root] = cluster_counts[sample.is_spam] % _FOLD_COUNT
            cluster_counts[sample.is_spam] += 1
    if min(cluster_counts) < _MIN_CLUSTERS:
        return None
    return np.array([folds_by_root[find_root(index)] for index in range(len(samples))])
