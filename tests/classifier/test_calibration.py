import numpy as np
import pytest

from nbfilter.classifier.calibration import fit_calibration
from nbfilter.classifier.features import FEATURE_GROUPS


def generate_samples(noise_rate=0.0):
    """Return scores in which the first group is the true log odds and the second is inverse, and labels."""
    rng = np.random.default_rng(0)
    scores = np.zeros((4000, len(FEATURE_GROUPS)))
    scores[:, 0] = rng.normal(0, 6, 4000)
    is_spam = (rng.logistic(size=4000) < scores[:, 0]) ^ (rng.random(4000) < noise_rate)
    scores[:, 1] = rng.normal(0, 2, 4000) - is_spam
    return scores, is_spam


def estimate_spam_label_confidence(calibration, log_odds):
    return calibration.estimate_label_confidence(np.eye(len(FEATURE_GROUPS))[0] * log_odds, True)


@pytest.mark.parametrize("noise_rate", [0, 0.03])
def test_weights_follow_predictive_value_and_are_never_negative(noise_rate):
    calibration = fit_calibration(*generate_samples(noise_rate))
    assert calibration.weights[:2] == pytest.approx([1, 0], abs=0.15)
    assert calibration.noise_rates == pytest.approx([noise_rate] * 2, abs=0.012)


def test_label_confidence_drops_only_with_label_noise():
    assert estimate_spam_label_confidence(fit_calibration(*generate_samples()), -12) == 1
    noisy = fit_calibration(*generate_samples(0.03))
    assert 0 < estimate_spam_label_confidence(noisy, -12) < 0.2
    assert estimate_spam_label_confidence(noisy, 0) > 0.9


def test_labeling_only_errors_is_not_estimated_as_noise():
    scores, is_spam = generate_samples()
    is_labeled = (np.abs(scores[:, 0]) < 3.3) | ((scores[:, 0] > 0) != is_spam)
    assert fit_calibration(scores[is_labeled], is_spam[is_labeled]).noise_rates == (0, 0)


def test_first_examples_of_a_scarce_class_are_never_noise():
    scores, is_spam = generate_samples(0.03)
    is_kept = is_spam | (np.cumsum(~is_spam) < 20)
    assert fit_calibration(scores[is_kept], is_spam[is_kept]).noise_rates == (0, 0)


def test_evidence_does_not_depend_on_the_share_of_spam():
    scores, is_spam = generate_samples()
    is_kept = is_spam | (np.cumsum(~is_spam) < 300)
    calibration = fit_calibration(scores[is_kept], is_spam[is_kept])
    assert calibration.spam_prior > 1.5
    assert calibration.compute_evidence(np.zeros(len(FEATURE_GROUPS))) == pytest.approx(0, abs=0.4)
