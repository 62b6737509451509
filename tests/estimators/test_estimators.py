import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import exceptions as sklearn_exceptions
from sklearn import naive_bayes as sklearn_naive_bayes
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from nbfilter import naive_bayes

ESTIMATOR_NAMES = ["MultinomialNB", "BernoulliNB", "ComplementNB", "CategoricalNB", "GaussianNB"]


def generate_dataset(class_count=3):
    rng = np.random.default_rng(class_count)
    y = rng.integers(class_count, size=200)
    return rng.poisson(rng.uniform(0.2, 3, (class_count, 12))[y]), y, rng.uniform(0.1, 2, 200)


@pytest.mark.parametrize("class_count", [3, 9])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *((name, {}) for name in ESTIMATOR_NAMES),
        ("MultinomialNB", {"alpha": np.linspace(0.1, 2, 12), "fit_prior": False}),
        ("BernoulliNB", {"alpha": 0.3, "binarize": 1.5}),
        ("ComplementNB", {"alpha": 0.3, "norm": True}),
        ("CategoricalNB", {"alpha": 0.3, "min_categories": 20}),
        ("GaussianNB", {"var_smoothing": 0.01}),
    ],
)
def test_log_probabilities_agree_with_scikit_learn(name, parameters, class_count):
    X, y, weights = generate_dataset(class_count)
    for sample_weight in (None, weights):
        actual, expected = (
            getattr(module, name)(**parameters).fit(X, y, sample_weight)
            for module in (naive_bayes, sklearn_naive_bayes)
        )
        assert_allclose(actual.predict_log_proba(X), expected.predict_log_proba(X), rtol=0, atol=1e-9)
        assert_allclose(
            actual.predict_joint_log_proba(X), expected.predict_joint_log_proba(X), rtol=0, atol=1e-9
        )
        assert actual.score(X, y, sample_weight) == pytest.approx(expected.score(X, y, sample_weight))


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_sparse_batches_give_the_same_model_as_one_dense_array(name):
    X, y, _ = generate_dataset()
    model = getattr(naive_bayes, name)()
    for batch in np.array_split(y.argsort(), 7):
        model.partial_fit(sparse.csc_array(X[batch]), y[batch], classes=[0, 1, 2])
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    single_batch_model = getattr(naive_bayes, name)().fit(X, y)
    assert_allclose(
        model.predict_log_proba(sparse.coo_matrix(X)), single_batch_model.predict_log_proba(X), atol=1e-9
    )


@pytest.mark.parametrize("name", [*ESTIMATOR_NAMES, "MixedNB"])
def test_estimator_supports_cross_val_score(name):
    X, y, _ = generate_dataset()
    assert cross_val_score(getattr(naive_bayes, name)(), X, y, cv=2).mean() > 0.6


@pytest.mark.parametrize("class_count", [2, 8])
@pytest.mark.parametrize("name", ESTIMATOR_NAMES[:4])
def test_no_smoothing_gives_certainty_or_a_tie_and_never_nan(name, class_count):
    X = np.eye(class_count, class_count + 1)
    model = getattr(naive_bayes, name)(alpha=0).fit(X, range(class_count))
    assert_allclose(model.predict_proba(X), np.eye(class_count))
    assert_allclose(model.predict_proba(np.ones((1, class_count + 1))), 1 / class_count)


@pytest.mark.parametrize(
    ("call", "expected_error"),
    [
        (lambda model: model.predict([[1, 2, 3]]), "3 features, but MultinomialNB is expecting 2"),
        (lambda model: model.predict([1, 2]), "one row per sample"),
        (lambda model: model.predict([[np.nan, 1]]), "NaN"),
        (lambda model: model.predict([["text", 1]]), "array of numbers"),
        (lambda model: model.fit([[-1, 1]], ["a"]), "negative"),
        (lambda model: model.fit([[1, 1]], ["a", "b"]), "a label for each of 1"),
        (lambda model: model.fit([[1, 1]], ["a"], [-1]), "sample_weight"),
        (lambda model: model.partial_fit([[1, 1]], ["c"]), "classes="),
        (lambda model: model.set_params(alpha=-1).fit([[1, 1]], ["a"]), "alpha"),
        (lambda model: model.set_params(class_prior=[1, 1]).fit([[1, 1]], ["a"]), "priors"),
        (lambda model: model.set_params(alfa=1), "alfa"),
        (lambda model: type(model)().predict([[1, 1]]), "call fit"),
    ],
)
def test_invalid_input_raises_error_that_names_the_cause(call, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        call(naive_bayes.MultinomialNB().fit([[1, 0], [0, 1]], ["a", "b"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does not inherit from")
@pytest.mark.parametrize("name", [*ESTIMATOR_NAMES, "MixedNB"])
def test_estimator_passes_the_checks_of_scikit_learn(name):
    results = check_estimator(getattr(naive_bayes, name)(), on_skip=None, on_fail=None)
    errors = [
        str(result["exception"].__cause__ or result["exception"])
        for result in results
        if result["status"] == "failed"
    ]
    # Three checks ignore the `categorical` tag. scikit-learn truncates their fractions, and we refuse them.
    assert [error.partition(":")[0] for error in errors] == ["Fractions in data"] * (
        3 if name == "CategoricalNB" else 0
    )
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_data_frame_with_reordered_columns_is_refused(name):
    frame, labels = pd.DataFrame({"a": [3, 0], "b": [0, 3]}), ["x", "y"]
    model = getattr(naive_bayes, name)().fit(frame, labels)
    reordered = frame[["b", "a"]]
    with pytest.raises(naive_bayes.EstimatorError, match="names and order"):
        model.predict(reordered)
    with pytest.raises(naive_bayes.EstimatorError, match="names and order"):
        model.partial_fit(reordered, labels)
    assert model.predict(reordered[model.feature_names_in_]).tolist() == labels
    assert model.fit(reordered, labels).predict(reordered).tolist() == labels


def test_mixed_estimator_matches_columns_by_name():
    frame = pd.DataFrame({"a": ["p", "q"], "b": ["q", "p"]})
    assert naive_bayes.MixedNB().fit(frame, ["x", "y"]).predict(frame[["b", "a"]]).tolist() == ["x", "y"]


def test_text_estimator_refuses_a_data_frame():
    frame = pd.DataFrame({"text": ["a goal", "a loan"]})
    model = naive_bayes.TextNB().fit(frame["text"], ["sport", "money"])
    with pytest.raises(naive_bayes.EstimatorError, match="text column"):
        model.predict(frame)


def test_not_fitted_error_is_that_of_scikit_learn_also_after_pickling():
    with pytest.raises(naive_bayes.NotFittedError) as raised:
        naive_bayes.GaussianNB().predict([[1]])
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), sklearn_exceptions.NotFittedError)
