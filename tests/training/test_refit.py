"""When refits happen, and which examples they cover."""

from unittest.mock import Mock

import pytest

from nbfilter import Filter
from nbfilter.classifier import features
from nbfilter.classifier.example import CategorizedMessage
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.training import refit, trainer
from tests.support.generated_mail import TOPIC_COUNT, generate_example, generate_examples
from tests.support.scenarios import compute_log_odds, open_trained_filter, train_examples
from tests.support.state import assert_model_matches_log, get_model, get_store, refit_model


@pytest.fixture
def solve_spy(monkeypatch):
    monkeypatch.setattr(trainer, "solve_increments", spy := Mock(wraps=trainer.solve_increments))
    return spy


@pytest.mark.slow
def test_learn_in_a_loop_refits_with_constant_amortized_cost(solve_spy):
    with open_trained_filter() as mail_filter:
        train_examples(mail_filter, generate_examples(80, 80), is_bulk=False)
    refit_sizes = [len(call.args[0]) for call in solve_spy.call_args_list]
    assert refit_sizes[-1] >= 160 / 1.25
    assert sum(refit_sizes) <= 10 * 160  # a refit after every fourth example would cost 20 times 160


def test_sample_of_a_large_log_does_not_depend_on_the_order(monkeypatch):
    monkeypatch.setattr(refit, "MAX_GLOBAL_EXAMPLES", 60)
    examples, test_set = generate_examples(80, 80), generate_examples(10, 10, start=1000)
    with open_trained_filter(examples) as first, open_trained_filter(examples[::-1]) as second:
        assert 0 < (get_model(first).records["feature_checksum"] != 0).sum() <= 60
        assert (compute_log_odds(first, test_set) == compute_log_odds(second, test_set)).all()


def test_sample_of_a_large_log_keeps_corrections(monkeypatch):
    monkeypatch.setattr(refit, "MAX_GLOBAL_EXAMPLES", 60)
    monkeypatch.setattr(refit, "cross_validate", spy := Mock(wraps=refit.cross_validate))
    # The sample is otherwise taken in order of content hash, so this message would be the last choice.
    raw = max((example.raw for example in generate_examples(50, 0, start=1000)), key=compute_content_hash)
    with open_trained_filter(generate_examples(80, 80)) as mail_filter:
        mail_filter.learn(raw, "spam")
        refit_model(mail_filter)
        correction = mail_filter.find_example(compute_content_hash(raw))
    assert correction.sequence_number in {sample.sequence_number for sample in spy.call_args.args[0]}


def test_category_examples_keep_their_prediction_after_a_refit(empty_filter):
    def generate_topic_messages(topic, indices):
        return [generate_example("ham", TOPIC_COUNT * index + topic).raw for index in indices]

    empty_filter.learn_many(generate_examples(60, 60))
    for topic, category in enumerate(["Bills", "Travel", None]):
        empty_filter.learn_many(
            CategorizedMessage(raw, category) for raw in generate_topic_messages(topic, range(20))
        )
    refit_model(empty_filter)
    assert_model_matches_log(empty_filter)
    for topic, category in enumerate(["Bills", "Travel", None]):
        results = empty_filter.classify_many(generate_topic_messages(topic, range(20)))
        categories = [result.category for result in results]
        assert set(categories) <= {category, None}
        assert categories.count(category) > 10


def test_background_refit_completes_interrupted_bulk_training(empty_filter, monkeypatch):
    empty_filter.learn_many(generate_examples(450, 20))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "refit", Mock(side_effect=KeyboardInterrupt))
        empty_filter.learn_many(generate_examples(55, 0, start=1000))
    assert not refit.is_refit_due(get_model(empty_filter))
    with Filter.open(empty_filter.state_directory) as worker_filter:
        worker_filter.refit_if_due()
        worker_filter.refit_if_due()
        assert get_model(worker_filter).fit.class_counts == [505, 20, 0]


def test_process_with_older_features_takes_no_refit_lease(empty_filter, monkeypatch):
    empty_filter.defer_refits()
    empty_filter.learn_many(generate_examples(10, 10))
    with monkeypatch.context() as patch:
        patch.setattr(features, "FEATURE_VERSION", features.FEATURE_VERSION + 1)
        Filter.open(empty_filter.state_directory).close()
    empty_filter.refit_if_due()
    assert not get_store(empty_filter).training_log.has_refit_lease()
