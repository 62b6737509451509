import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.evaluation import metrics

score_lists = st.lists(st.integers(-4, 4), min_size=1, max_size=12)


def build_labeled_scores(spam, ham):
    return np.array([*spam, *ham], dtype=float), np.array([True] * len(spam) + [False] * len(ham))


@given(score_lists, score_lists)
def test_one_minus_roca_counts_pairs_in_the_wrong_order_and_ties_half(spam, ham):
    misordered_count = sum(
        (spam_score < ham_score) + (spam_score == ham_score) / 2 for spam_score in spam for ham_score in ham
    )
    assert metrics.compute_roc_area_above(*build_labeled_scores(spam, ham)) == pytest.approx(
        misordered_count / len(spam) / len(ham)
    )


@given(score_lists, score_lists)
def test_area_above_roc_curve_equals_one_minus_roca(spam, ham):
    false_positive_rates, false_negative_rates = metrics.compute_roc_curve(*build_labeled_scores(spam, ham))
    assert np.trapezoid(false_positive_rates, false_negative_rates) == pytest.approx(
        metrics.compute_roc_area_above(*build_labeled_scores(spam, ham))
    )


@pytest.mark.parametrize(("ham_count", "expected_rate"), [(999, 0.75), (1000, 0.5), (2000, 0.0)])
def test_false_negative_rate_respects_max_false_positive_rate(ham_count, expected_rate):
    labeled_scores = build_labeled_scores(spam=[1, 5, 7, 10], ham=[9, 5] + [0] * (ham_count - 2))
    assert (
        metrics.compute_false_negative_rate(*labeled_scores, max_false_positive_rate=0.001) == expected_rate
    )


def test_learning_curve_starts_after_both_classes_occur():
    assert metrics.compute_learning_curve(*build_labeled_scores(spam=[1, 3], ham=[2, 0])) == (
        [3, 4],
        [0.5, 0.25],
    )


def test_calibration_includes_scores_0_and_1_and_omits_empty_bins():
    bins = metrics.compute_calibration(*build_labeled_scores(spam=[1.0, 0.9, 0.85], ham=[0.0, 0.8]))
    assert bins == [
        (0.0, 0.01, 1, 0.0, 0.0),
        pytest.approx((0.8, 0.95, 3, 0.85, 2 / 3)),
        (0.99, 1.0, 1, 1.0, 1.0),
    ]
