import logging
import random
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import pytest

from nbfilter import Filter
from nbfilter.classifier import analyzer
from nbfilter.classifier.example import LabeledMessage
from nbfilter.errors import StateError
from nbfilter.mail.parser import parse_message
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.training import trainer
from tests.support.samples import train_on_samples
from tests.support.state import assert_model_matches_log, get_model, get_store

UNSEEN_SPAM_TEXT = (
    "Our agency puts your website on the first page of every search engine, with premium backlinks."
)


def test_verdicts_need_ten_examples_of_each_class(empty_filter):
    train_on_samples(empty_filter, 9)
    assert {empty_filter.classify(raw).verdict for raw in (generate_spam(1), generate_ham(1))} == {"unsure"}
    assert empty_filter.get_missing_example_counts() == {"spam": 1, "ham": 1}
    train_on_samples(empty_filter, 10)
    assert [empty_filter.classify(raw).verdict for raw in (generate_spam(1), generate_ham(1))] == [
        "spam",
        "ham",
    ]


def test_with_only_spam_examples_other_mail_is_unsure(empty_filter):
    for index in range(30):
        empty_filter.learn(generate_spam(index), "spam")
    assert empty_filter.classify(generate_ham(1)).verdict == "unsure"
    assert empty_filter.classify(generate_spam(1)).verdict == "spam"
    assert empty_filter.get_missing_example_counts() == {"ham": 10}


def test_chinese_is_not_spam_until_chinese_ham_is_known(trained_filter):
    for index in range(100, 130):
        trained_filter.learn(generate_spam(index, "zh"), "spam")
    results = trained_filter.classify_many(generate_ham(index, "zh") for index in range(20))
    assert {(result.verdict, "in Chinese script" in result.reason) for result in results} == {
        ("unsure", True)
    }
    train_on_samples(trained_filter, language="zh")
    assert [
        trained_filter.classify(generate(1, "zh")).verdict for generate in (generate_spam, generate_ham)
    ] == [
        "spam",
        "ham",
    ]


def test_learning_is_idempotent_and_another_label_replaces_the_first(empty_filter):
    assert [empty_filter.learn(generate_ham(1), label) for label in ("spam", "spam", "ham")] == [
        True,
        False,
        True,
    ]
    assert empty_filter.get_example_counts() == {"spam": 0, "ham": 1}


def test_user_label_applies_to_redelivered_message(trained_filter):
    trained_filter.learn(
        trained_filter.tag(generate_spam(1), trained_filter.classify(generate_spam(1))), "ham"
    )
    again = b"Received: by mx\n" + generate_spam(1)
    assert trained_filter.classify(again.replace(b"\n", b"\r\n")).verdict == "ham"


def test_inferred_label_does_not_replace_user_label(empty_filter):
    empty_filter.learn(generate_ham(1), "spam")
    assert not empty_filter.learn(generate_ham(1), "ham", source="inferred")
    assert not empty_filter.forget(generate_ham(1), source="inferred")
    assert empty_filter.classify(generate_ham(1)).verdict == "spam"


def test_near_duplicate_of_spam_from_another_sender_scores_as_spam(trained_filter):
    trained_filter.learn(compose_message("seo@agency.example", "Your website", UNSEEN_SPAM_TEXT, 1), "spam")
    result = trained_filter.classify(
        compose_message("team@example.org", "Your website", UNSEEN_SPAM_TEXT + " Hello!", 2)
    )
    assert result.verdict != "ham"
    assert result.log_odds > 0


def test_forget_after_relabeling_restores_the_model(trained_filter):
    counts, result = (
        get_model(trained_filter).table.global_counts.copy(),
        trained_filter.classify(generate_ham(1)),
    )
    for label in ("spam", "ham", "spam"):
        trained_filter.learn(generate_ham(1), label)
    assert (get_model(trained_filter).table.global_counts != counts).any()
    assert trained_filter.forget(generate_ham(1))
    assert (get_model(trained_filter).table.global_counts == counts).all()
    assert trained_filter.classify(generate_ham(1)) == result
    assert not trained_filter.forget(generate_ham(1))


def test_users_with_opposite_labels_get_their_own_verdicts(trained_filter):
    def compose_newsletter(index):
        return compose_message("news@shop.example", "Shop news", f"{UNSEEN_SPAM_TEXT} Issue {index}.", index)

    trained_filter.learn(compose_newsletter(1), "spam", user="Ann")
    trained_filter.learn(compose_newsletter(1), "ham", user="bo")
    for index in (1, 2):
        assert [
            trained_filter.classify(compose_newsletter(index), user).verdict for user in ("ann", "bo")
        ] == [
            "spam",
            "ham",
        ]


def test_invalid_label_is_rejected(empty_filter):
    with pytest.raises(ValueError, match="'spam' or 'ham'"):
        empty_filter.learn(generate_ham(1), "junk")


def test_scoring_failure_tags_unsure_and_removes_forged_headers(trained_filter, monkeypatch, caplog):
    monkeypatch.setattr("nbfilter.classifier.analyzer.parse_message", Mock(side_effect=ValueError("promo")))
    tagged = bytes(trained_filter.classify_and_tag(b"X-Spam-Flag: YES\n" + generate_spam(1), None, "test"))
    assert tagged.startswith(b"X-NBFilter-Verdict: unsure\n")
    assert tagged.endswith(generate_spam(1))
    assert b"X-Spam-Flag" not in tagged
    assert "ValueError" in caplog.text
    assert "promo" not in caplog.text


def test_scoring_failure_does_not_affect_the_rest_of_the_batch(trained_filter, monkeypatch):
    def parse_or_raise(raw, *arguments):
        if raw == generate_ham(2):
            raise ValueError("injected failure")
        return parse_message(raw, *arguments)

    monkeypatch.setattr(analyzer, "parse_message", parse_or_raise)
    tagged_messages = trained_filter.classify_and_tag_many(
        [generate_ham(1), generate_ham(2), generate_spam(1)], [None] * 3, "test"
    )
    assert [tagged.result.verdict for tagged in tagged_messages] == ["ham", "unsure", "spam"]
    assert [trained_filter.read_signed_verdict(bytes(tagged)).verdict for tagged in tagged_messages] == [
        "ham",
        "unsure",
        "spam",
    ]


def test_batch_results_equal_individual_results(trained_filter):
    trained_filter.learn(generate_spam(1), "ham", "ann")
    gtube = b"\nXJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
    messages = [
        *map(generate_spam, range(40)),
        b"",
        gtube,
        generate_ham(1) + b"long " * 300_000,
        *map(generate_ham, range(40)),
    ]
    assert trained_filter.classify_many(iter(messages), "ann") == [
        trained_filter.classify(raw, "ann") for raw in messages
    ]
    tagged_messages = trained_filter.classify_and_tag_many([generate_spam(1)] * 2, ["Ann", "bob"], "test")
    assert [tagged.result for tagged in tagged_messages] == [
        trained_filter.classify(generate_spam(1), user) for user in ("ann", "bob")
    ]


def test_a_large_message_ends_its_batch():
    sizes = [10, 25 << 20, 25 << 20, 10, 10]
    assert list(analyzer.batch_messages(sizes, int)) == [sizes[:2], sizes[2:3], sizes[3:]]


def test_logs_hold_no_message_text(trained_filter, caplog):
    caplog.set_level(logging.DEBUG, "nbfilter")
    trained_filter.classify_and_tag(generate_ham(1), None, "test")
    trained_filter.learn(generate_ham(1), "ham")
    assert len(caplog.records) == 2
    assert "example" not in caplog.text


def test_threads_classify_while_others_train(trained_filter, monkeypatch):
    compute_update, verdicts = trainer.compute_spam_update, []

    def classify_during_update(*arguments, **options):
        verdicts.append(readers.submit(trained_filter.classify, generate_ham(1)).result(timeout=10).verdict)
        return compute_update(*arguments, **options)

    monkeypatch.setattr(trainer, "compute_spam_update", classify_during_update)
    with ThreadPoolExecutor(1) as readers, ThreadPoolExecutor(8) as writers:
        assert all(writers.map(trained_filter.learn, map(generate_spam, range(8)), ["spam"] * 8))
    assert verdicts == ["ham"] * 8
    assert trained_filter.get_example_counts()["spam"] == 23


@pytest.mark.parametrize("source", ["user", "Person", "rehearsal", ""])
def test_forget_rejects_unknown_source(trained_filter, source):
    with pytest.raises(ValueError, match="source must be 'person' or 'inferred'"):
        trained_filter.forget(generate_spam(1000), source=source)
    assert trained_filter.get_example_counts() == {"spam": 15, "ham": 15}


def test_state_is_accessible_only_to_its_owner(tmp_path):
    with Filter.open(tmp_path / "state") as mail_filter:
        train_on_samples(mail_filter)
        get_store(mail_filter).save_snapshot()
        assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "state").iterdir()} == {0o600}
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o700


def test_a_state_from_a_newer_release_is_refused(empty_filter):
    with closing(
        sqlite3.connect(empty_filter.state_directory / "ledger.sqlite", autocommit=True)
    ) as database:
        database.execute("UPDATE ledger SET format = 99")
    with pytest.raises(StateError, match="newer nbfilter"):
        Filter.open(empty_filter.state_directory)


def test_a_very_short_text_is_unsure(trained_filter):
    result = trained_filter.classify(
        compose_message("promo@best-deals1.example", "WON", "cash!", 1, "BulkBlast Pro")
    )
    assert (result.verdict, result.reason) == ("unsure", "too little text to classify")


def test_ham_mislabeled_by_one_user_stays_ham_for_others(trained_filter):
    trained_filter.learn_many(
        LabeledMessage(generate_ham(index), "spam", "mislabeler") for index in range(500)
    )
    for user in (None, "ann"):
        assert {trained_filter.classify(generate_ham(index), user).verdict for index in range(480, 520)} == {
            "ham"
        }
    assert trained_filter.classify(generate_ham(600), "mislabeler").verdict == "spam"


def generate_message(label, index):
    """Return a message of mostly words that both classes use, and a few that are specific to `label`."""
    rng = random.Random(f"{label}{index}")
    words = [f"word{rng.randrange(60)}" for _ in range(50)] + [
        f"{label}{rng.randrange(30)}" for _ in range(8)
    ]
    return compose_message(
        f"s{index}@example.org", "A subject", " ".join(rng.sample(words, len(words))), index
    )


@pytest.mark.parametrize("order", [("ham", "spam"), ("spam", "ham")])
@pytest.mark.slow
def test_training_one_class_at_a_time_is_unbiased_and_reversible(empty_filter, order):
    for label in order:
        before = get_model(empty_filter).table.global_counts.copy()
        empty_filter.learn_many(LabeledMessage(generate_message(label, index), label) for index in range(40))
    assert empty_filter.get_example_counts() == {"spam": 40, "ham": 40}
    for label, opposite_label in (("ham", "spam"), ("spam", "ham")):
        results = empty_filter.classify_many(generate_message(label, index) for index in range(100, 130))
        assert opposite_label not in {result.verdict for result in results}
        assert sum((result.log_odds > 0) == (label == "spam") for result in results) > len(results) / 2
    assert_model_matches_log(empty_filter)
    for index in range(40):
        empty_filter.forget(generate_message(order[1], index))
    assert (get_model(empty_filter).table.global_counts == before).all()


def test_mislabeling_by_one_user_does_not_bias_an_undertrained_model(empty_filter):
    empty_filter.learn_many(
        LabeledMessage(generate_message(label, index), label)
        for index in range(10)
        for label in ("ham", "spam")
    )
    empty_filter.learn_many(
        LabeledMessage(generate_message("ham", index), "spam", "mislabeler") for index in range(100, 300)
    )
    assert "spam" not in {
        empty_filter.classify(generate_message("ham", index), "ann").verdict for index in range(280, 320)
    }
