from statistics import NormalDist, mean, stdev

import numpy as np
import pytest

from nbfilter.naive_bayes import EstimatorError, MixedNB

RECORDS = [("red", 1.0), ("red", 2.0), ("blue", 4.0), ("blue", 7.0), ("green", 9.0)]
LABELS = ["a", "a", "a", "b", "b"]


def compute_joint_probabilities(record, **parameters):
    return np.exp(MixedNB(**parameters).fit(RECORDS, LABELS).predict_joint_log_proba([record])[0])


def test_unsmoothed_joint_is_product_of_frequencies_and_normal_density():
    density = NormalDist(mean([1, 2, 4]), stdev([1, 2, 4])).pdf(3)
    assert compute_joint_probabilities(("red", 3), alpha=0) == pytest.approx([3 / 5 * 2 / 3 * density, 0])


def test_laplace_smoothing_gives_unseen_value_nonzero_probability():
    assert compute_joint_probabilities(("red", None), priors="smoothed") == pytest.approx(
        [4 / 7 * 3 / 6, 3 / 7 * 1 / 5]
    )


def test_a_kernel_density_is_the_mean_of_kernels():
    densities = [mean(NormalDist(x, 2).pdf(3) for x in points) for points in ([1, 2, 4], [7, 9])]
    actual = compute_joint_probabilities((None, 3), density="kernel", bandwidth=2, priors="uniform")
    assert 2 * actual == pytest.approx(densities)


def test_missing_and_unknown_values_are_ignored():
    assert compute_joint_probabilities(("pink", float("nan")), priors={"a": 0.1, "b": 0.9}) == pytest.approx(
        [0.1, 0.9]
    )


@pytest.mark.parametrize("density", ["gaussian", "kernel"])
def test_partial_fit_per_record_equals_fit(density):
    model = MixedNB(density=density)
    for record, label in zip(RECORDS, LABELS, strict=True):
        model.partial_fit([record], [label], classes=["a", "b"])
        assert model.predict_proba(RECORDS).sum() == pytest.approx(5)
    assert np.exp(model.predict_joint_log_proba([("red", 3)])[0]) == pytest.approx(
        compute_joint_probabilities(("red", 3), density=density)
    )


@pytest.mark.parametrize(
    ("record", "expected_error"),
    [(("red", "3"), "mixes numbers"), ({"size": 3}, "not among"), ("red", "records")],
)
def test_invalid_record_raises_error_that_names_the_cause(record, expected_error):
    with pytest.raises(EstimatorError, match=expected_error):
        compute_joint_probabilities(record)
