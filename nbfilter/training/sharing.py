"""Decides which examples of a site with several users train the global layer."""

from collections import Counter
from collections.abc import Sequence

from nbfilter.classifier.calibration import (
    compute_label_posterior,
    estimate_noise_rate,
    get_default_calibration,
)
from nbfilter.classifier.example import GLOBAL_USER
from nbfilter.classifier.model import MIN_EXAMPLES
from nbfilter.training.cross_validation import Sample, cross_validate, score_samples

_USER_GROUP_COUNT = 3
_MAX_REFERENCE_EXAMPLES = 600  # of each class
_MIN_SHARED_CONFIDENCE = 0.9


def select_shared_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return `samples` without the spam labels that other users' examples make doubtful.

    The more often a user's spam looks like the others' ham, the more evidence each of their labels needs.
    Ham is always shared, because it cannot cause a false positive.
    """
    spam_counts = Counter(sample.user for sample in samples if sample.is_spam and sample.user != GLOBAL_USER)
    users = sorted(spam_counts, key=lambda user: (-spam_counts[user], user))
    private_numbers = set()
    for group_index in range(min(_USER_GROUP_COUNT, len(users))):
        group = set(users[group_index::_USER_GROUP_COUNT])
        ham, spam = (
            [item for item in samples if item.is_spam == is_spam and item.user not in group][
                :_MAX_REFERENCE_EXAMPLES
            ]
            for is_spam in (False, True)
        )
        if min(len(ham), len(spam)) < MIN_EXAMPLES:
            continue
        calibration, reference_set = cross_validate(ham + spam)
        calibration = calibration or get_default_calibration(len(ham), len(spam))
        candidates = [sample for sample in samples if sample.is_spam and sample.user in group]
        evidence = calibration.compute_evidence(score_samples(reference_set, candidates))
        indices_by_user: dict[str, list[int]] = {}
        for index, sample in enumerate(candidates):
            indices_by_user.setdefault(sample.user, []).append(index)
        for indices in indices_by_user.values():
            confidences = compute_label_posterior(evidence[indices], estimate_noise_rate(evidence[indices]))
            private_numbers |= {
                candidates[index].sequence_number
                for index, confidence in zip(indices, confidences, strict=True)
                if confidence < _MIN_SHARED_CONFIDENCE
            }
    return [sample for sample in samples if sample.sequence_number not in private_numbers]
