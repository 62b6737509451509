"""Turns group scores into log odds, and estimates label noise. See docs/algorithm.md."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.features import PRIOR_WEIGHTS
from nbfilter.util.arrays import FloatArray

_PRIOR_PRECISIONS = np.append(np.full(len(PRIOR_WEIGHTS), 10.0), 2.0)  # of the weights, then the intercept
_NEWTON_STEPS = 10
_EM_STEPS = 6
_MAX_INTERCEPT = 3.0  # so that a message without known features is never spam
_HAM_MAJORITY_FACTOR = 0.2
_CONFIDENT_LOG_ODDS = 3.3
_MIN_NOISE_EXAMPLES = 20  # of each class; with fewer, every label is believed
_MIN_CONFIDENT_FRACTION = 0.25  # with fewer confident scores, the examples are hard ones, not wrong ones
_MIN_NOISE_RATE = 0.005  # below this, labels that contradict a confident score are valid corrections
_MIN_LABEL_CONFIDENCE = 0.1  # so that repeated corrections always win


class Calibration(NamedTuple):
    """A linear map from group scores to log odds, and the fraction of each label that is wrong."""

    weights: FloatArray
    intercept: float
    spam_prior: float = 0.0  # the part of `intercept` that is due to spam being the majority class
    noise_rates: tuple[float, float] = (0.0, 0.0)  # of ham labels, then of spam labels

    def compute_evidence(self, scores: FloatArray) -> FloatArray:
        """Return the log odds of each row of `scores` without `spam_prior`: what the content indicates."""
        evidence: FloatArray = scores @ self.weights + (self.intercept - self.spam_prior)
        return evidence

    def estimate_label_confidence(self, scores: FloatArray, is_spam: NDArray[np.bool_] | bool) -> FloatArray:
        """Return the probability that the label `is_spam` is correct, for each row of `scores`."""
        label_log_odds = self.compute_evidence(scores) * np.where(is_spam, 1, -1)
        noise_rates = np.where(is_spam, self.noise_rates[1], self.noise_rates[0])
        return np.maximum(compute_label_posterior(label_log_odds, noise_rates), _MIN_LABEL_CONFIDENCE)


def compute_probability(log_odds: float) -> float:
    """Return the logistic function of `log_odds`."""
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def compute_label_posterior(label_log_odds: FloatArray, noise_rate: FloatArray | float) -> FloatArray:
    """Return the probability that a label is correct, given its evidence and the rate of wrong labels."""
    posterior: FloatArray = 1 / (1 + np.exp(-label_log_odds.clip(-30, 30)) * noise_rate / (1 - noise_rate))
    return posterior


def estimate_noise_rate(label_log_odds: FloatArray) -> float:
    """Return the most likely fraction of wrong labels, given the evidence for each label, by EM."""
    noise_rate = 0.1
    for _ in range(30):
        noise_rate = float((1 - compute_label_posterior(label_log_odds, noise_rate)).sum())
        noise_rate /= len(label_log_odds) + 2
    return noise_rate


def get_default_calibration(ham_count: int, spam_count: int) -> Calibration:
    """Return the calibration of a model that has too few examples to fit one."""
    shrinkage = min(1, 0.5 + 0.025 * min(ham_count, spam_count))
    return Calibration(PRIOR_WEIGHTS * shrinkage, -0.3 * _compute_log_ratio(ham_count, spam_count))


def fit_calibration(scores: FloatArray, is_spam: NDArray[np.bool_]) -> Calibration:
    """Fit a class-balanced logistic regression on the out-of-sample `scores`. Both classes must occur."""
    ham_count, spam_count = np.bincount(is_spam).tolist()
    log_ratio = _compute_log_ratio(ham_count, spam_count)
    # Raw scores lean toward the class that has more examples, which the intercept must offset.
    prior = np.append(get_default_calibration(ham_count, spam_count).weights, -log_ratio)
    inputs = np.column_stack([scores, np.ones(len(scores))]) * np.where(is_spam, 1, -1)[:, None]
    coefficients, noise_rates = _fit_regression(inputs, is_spam, np.ones(len(scores)), prior), (0.0, 0.0)

    if min(ham_count, spam_count) >= _MIN_NOISE_EXAMPLES:
        robust_coefficients, rates = coefficients, (0.03, 0.03)
        for _ in range(_EM_STEPS):
            posteriors = compute_label_posterior(inputs @ robust_coefficients, np.take(rates, is_spam))
            robust_coefficients = _fit_regression(inputs, is_spam, posteriors, prior)
            label_log_odds = inputs @ robust_coefficients
            rates = (
                estimate_noise_rate(label_log_odds[~is_spam]),
                estimate_noise_rate(label_log_odds[is_spam]),
            )
        if _has_label_noise(label_log_odds):
            coefficients, noise_rates = robust_coefficients, rates

    spam_prior = max(log_ratio, 0)
    intercept = min(float(coefficients[-1]) + _HAM_MAJORITY_FACTOR * min(log_ratio, 0), _MAX_INTERCEPT)
    return Calibration(coefficients[:-1], intercept + spam_prior, spam_prior, noise_rates)


def _compute_log_ratio(ham_count: int, spam_count: int) -> float:
    return math.log((spam_count + 10) / (ham_count + 10))


def _fit_regression(
    inputs: FloatArray, is_spam: NDArray[np.bool_], example_weights: FloatArray, prior: FloatArray
) -> FloatArray:
    """Return the coefficients for `inputs`, which are signed by label. All but the last are non-negative."""
    class_totals = np.bincount(is_spam, example_weights)
    # Each class gets the harmonic mean of the totals, so a scarce class limits the influence of the data.
    example_weights = example_weights * (2 / (1 / class_totals).sum() / class_totals).take(is_spam)
    coefficients = np.zeros(len(prior))
    for _ in range(_NEWTON_STEPS):
        errors = 0.5 - 0.5 * np.tanh(inputs @ coefficients / 2)
        gradient = _PRIOR_PRECISIONS * (coefficients - prior) - inputs.T @ (example_weights * errors)
        hessian = (inputs.T * (example_weights * errors * (1 - errors))) @ inputs + np.diag(_PRIOR_PRECISIONS)
        is_free = np.append((coefficients[:-1] > 0) | (gradient[:-1] < 0), True)
        coefficients[is_free] -= np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        coefficients[:-1] = coefficients[:-1].clip(0)
    return coefficients


def _has_label_noise(label_log_odds: FloatArray) -> bool:
    """Return whether labels contradict confident scores more often than those scores predict."""
    confident = label_log_odds[np.abs(label_log_odds) > _CONFIDENT_LOG_ODDS]
    if len(confident) < _MIN_CONFIDENT_FRACTION * len(label_log_odds):
        return False
    excess_count = np.count_nonzero(confident < 0) - np.exp(-np.abs(confident)).sum() - 1
    return bool(excess_count >= _MIN_NOISE_RATE * (len(confident) + 20))
