"""The layer that separates a site's spam from the model-written ham that ships with nbfilter.

It adds nothing to the log odds. It only withholds a spam verdict from a message that resembles receipts,
notifications or newsletters more than it resembles the spam examples.
"""

from functools import cache

import numpy as np

from nbfilter.classifier.calibration import Calibration
from nbfilter.classifier.count_table import CountTable, Features
from nbfilter.classifier.features import PRIOR_WEIGHTS, compute_features_batch
from nbfilter.mail.parser import parse_message
lazy from nbfilter.classifier.builtin_ham_generator import generate_builtin_ham

BUILTIN_HAM_LAYER = "built-in ham"
# Real ham differs from generated ham too, so it scores above 0 in this layer.
_MAX_THRESHOLD = 5.7
_ERROR_RATE_FOR_MAX_THRESHOLD = 0.6
_SPAM_EVIDENCE = 3.2


@cache
def compute_builtin_features() -> list[Features]:
    """Return the features of each built-in message, always in the same order."""
    return compute_features_batch(parse_message(raw) for _, raw in generate_builtin_ham())


def compute_builtin_score(table: CountTable, features: Features) -> float:
    """Return the log odds that `features` belong to the spam examples rather than to the built-in ham."""
    return float(table.compute_scores(features, BUILTIN_HAM_LAYER).dot(PRIOR_WEIGHTS))


def compute_builtin_threshold(table: CountTable, calibration: Calibration) -> float:
    """Return the `compute_builtin_score` that a spam verdict needs.

    It grows with the fraction of the built-in ham that the global layer takes for spam, and so falls as
    users' own ham of these kinds arrives.
    """
    scores = np.array([table.compute_scores(features) for features in compute_builtin_features()])
    error_rate = float(np.mean(calibration.compute_evidence(scores) > _SPAM_EVIDENCE))
    return _MAX_THRESHOLD * min(1, error_rate / _ERROR_RATE_FOR_MAX_THRESHOLD)
