import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from sklearn import naive_bayes as sklearn_naive_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from nbfilter.naive_bayes import EstimatorError, TextNB

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXTS = [
    "the goal the match 90",
    "the late goal",
    "the bank rate",
    "bank loan rate",
    "rain wind",
    "cold rain",
]
LABELS = ["sport", "sport", "money", "money", "weather", "weather"]
TEST_TEXTS = ["goal goal rate unheard", "cold wind", ""]


@pytest.mark.parametrize(
    ("method", "sklearn_name"),
    [
        ("bag", "MultinomialNB"),
        ("set", "MultinomialNB"),
        ("bernoulli", "BernoulliNB"),
        ("complement", "ComplementNB"),
    ],
)
def test_the_textbook_methods_agree_with_scikit_learn(method, sklearn_name):
    pipeline = make_pipeline(
        CountVectorizer(binary=method == "set"), getattr(sklearn_naive_bayes, sklearn_name)(alpha=0.5)
    )
    actual = TextNB(method=method, alpha=0.5).fit(TEXTS[:5], LABELS[:5]).predict_log_proba(TEST_TEXTS)
    assert_allclose(
        actual, pipeline.fit(TEXTS[:5], LABELS[:5]).predict_log_proba(TEST_TEXTS), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize(
    ("settings", "expected_words"),
    [
        ({"keep": 2}, "bank the"),
        ({"drop_top": 1, "keep": 3}, "bank goal rain"),
        ({"stop_words": "en", "max_length": 3}, "90"),
        ({"drop_numbers": True, "max_length": 3}, "the"),
        ({"stop_words": ["GOAL", "match"], "min_length": 4, "keep": 2}, "bank rain"),
    ],
)
def test_vocabulary_settings_select_expected_words(settings, expected_words):
    assert (
        sorted(word.word for word in TextNB(**settings).fit(TEXTS, LABELS).list_informative_words())
        == expected_words.split()
    )


@pytest.mark.parametrize("method", ["weighted", "set", "bag", "bernoulli", "complement"])
def test_an_unsmoothed_model_survives_saving_and_further_training(tmp_path, method):
    model = TextNB(method=method, alpha=0).partial_fit(TEXTS[:3], LABELS[:3], classes=set(LABELS))
    assert model.predict_proba(TEST_TEXTS)[:, 2].tolist() == [0, 0, 0]
    model.save(tmp_path / "model")
    model = TextNB.load(tmp_path / "model").partial_fit(TEXTS[3:], LABELS[3:])
    single_batch_model = TextNB(method=method, alpha=0).fit(TEXTS, LABELS)
    assert_allclose(
        model.predict_proba(TEST_TEXTS), single_batch_model.predict_proba(TEST_TEXTS), equal_nan=False
    )
    assert model.score(TEXTS, LABELS) == 1


def test_text_nb_supports_cross_val_score():
    assert cross_val_score(TextNB(stop_words="en"), TEXTS, LABELS, cv=2).tolist() == [1, 1]


def test_single_string_is_rejected():
    with pytest.raises(EstimatorError, match="in a list"):
        TextNB().fit(TEXTS, LABELS).predict("goal")


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def test_example_scripts_print_expected_results(tmp_path):
    assert [line.split()[0] for line in run_example("abusive_posts")] == ["harmless", "abusive"]
    assert [line.split()[1] for line in run_example("mixed_records")] == ["stays", "stays"]
    assert float(run_example("counts_in_batches")[0].split()[1]) > 0.9
    rows = [("浊响", 0.7, "是"), ("浊响", 0.6, "是"), ("清脆", 0.3, "否"), ("浊响", 0.5, "否")]
    table = "header\n" + "".join(f"1,a,b,{sound},c,d,e,{x},{x},{label}\n" for sound, x, label in rows)
    (tmp_path / "melons.csv").write_text(table)
    _, unsmoothed, smoothed = (
        float(line.split()[-1]) for line in run_example("watermelon", tmp_path / "melons.csv")
    )
    assert unsmoothed == 0 < smoothed


@pytest.mark.parametrize(
    "change", [{"method": "bernoulli"}, {"split": "lines"}, {"dictionary": ["足球比 100000000"]}], ids=str
)
def test_counting_parameter_applies_only_at_the_next_fit(tmp_path, change):
    texts, labels = [*TEXTS, "足球比赛", "银行"], [*LABELS, "sport", "money"]
    test_texts = [*TEST_TEXTS, "足球比赛", "足球比"]
    expected = TextNB(alpha=0.5).fit(texts, labels).predict_proba(test_texts)
    model = TextNB().fit(texts, labels).set_params(alpha=0.5, **change)
    model.save(tmp_path / "model")
    loaded_model = TextNB.load(tmp_path / "model")
    assert_allclose(loaded_model.predict_proba(test_texts), expected)
    assert_allclose(model.predict_proba(test_texts), expected)

    expected_after_fit = TextNB(alpha=0.5, **change).fit(texts, labels).predict_proba(test_texts)
    assert expected_after_fit != pytest.approx(expected)
    model.fit(texts, labels).save(tmp_path / "model")
    assert_allclose(TextNB.load(tmp_path / "model").predict_proba(test_texts), expected_after_fit)
