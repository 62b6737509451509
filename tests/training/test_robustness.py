"""No ordinary user action may damage the model. benchmarks/robustness.py runs these on corpora."""

import pytest

from tests.support import scenarios
from tests.support.generated_mail import generate_examples
from tests.support.scenarios import measure_rates, open_trained_filter, replace_fields, select_examples
from tests.support.state import get_model

pytestmark = pytest.mark.slow

HISTORY = generate_examples(250, 150)
TEST_SET = generate_examples(500, 200, start=10_000)

for_bulk_and_single_calls = pytest.mark.parametrize("is_bulk", [True, False], ids=["bulk", "single"])


def test_log_odds_do_not_depend_on_the_training_order():
    differences = scenarios.measure_order_differences(generate_examples(90, 70), TEST_SET[:50])
    assert max(differences.values()) <= 0.01, differences


@for_bulk_and_single_calls
def test_mistaken_move_junks_little_ham_and_its_reversal_restores_the_rates(is_bulk):
    moved_ham = select_examples(HISTORY, "ham")[:80]
    before, during, after = scenarios.measure_reversed_move(HISTORY, moved_ham, TEST_SET, is_bulk)
    assert before.catch_rate > 0.5
    assert during.false_positive_rate <= 0.01
    assert after.catch_rate >= before.catch_rate - 0.01
    assert after.false_positive_rate <= before.false_positive_rate + 0.002


@for_bulk_and_single_calls
@pytest.mark.parametrize(
    ("first_counts", "later_counts"),
    [((20, 0), (0, 300)), ((0, 20), (300, 0)), ((100, 100), (0, 150))],
    ids=["few ham", "few spam", "later spam"],
)
def test_class_imbalance_junks_little_ham(first_counts, later_counts, is_bulk):
    first, later = generate_examples(*first_counts), generate_examples(*later_counts, start=1000)
    assert scenarios.measure_later_training(first, later, TEST_SET, is_bulk).false_positive_rate <= 0.005


@pytest.mark.parametrize("count_per_class", [0, 3])
def test_new_user_benefits_from_the_history_of_another(count_per_class):
    second_user_examples = generate_examples(count_per_class, count_per_class, start=1000)
    first, new = scenarios.measure_new_user(HISTORY, second_user_examples, TEST_SET)
    assert new.catch_rate >= 0.9 * first.catch_rate > 0.45


@for_bulk_and_single_calls
def test_user_who_junks_ham_does_not_affect_other_users(is_bulk):
    ham = generate_examples(120, 0, start=1000)
    before, *all_rates = scenarios.measure_other_users(HISTORY, ham, TEST_SET, is_bulk)
    for rates in all_rates:
        assert rates.false_positive_rate <= before.false_positive_rate
        assert rates.catch_rate > 0.5


def test_wrong_labels_are_detected_and_junk_little_ham():
    mislabeled = replace_fields(generate_examples(12, 0, start=1000), label="spam")
    with open_trained_filter(HISTORY + mislabeled) as mail_filter:
        assert any(get_model(mail_filter).fit.calibration.noise_rates)
        rates = measure_rates(mail_filter, TEST_SET)
    assert rates.false_positive_rate <= 0.005
    assert rates.catch_rate > 0.5
