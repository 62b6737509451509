"""Tests for every log backend. A subclass provides `open_filter`, which opens another filter on one log."""

import random
import threading
from contextlib import contextmanager

import pytest

from nbfilter import Filter
from nbfilter.classifier.example import CategorizedMessage, LabeledMessage
from nbfilter.errors import StateError
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.training import trainer
from tests.support.generated_mail import generate_examples
from tests.support.samples import train_on_samples
from tests.support.state import (
    assert_model_matches_log,
    get_analyzer,
    get_model,
    get_store,
    read_examples,
    refit_model,
)


def assert_same_model(*filters):
    for mail_filter in filters:
        assert_model_matches_log(mail_filter)
    assert len({mail_filter.classify(generate_ham(99), "ann") for mail_filter in filters}) == 1


def run_during_next_refit(monkeypatch, action):
    """Call `action` once, after the next refit has solved its increments and before it stores them."""
    solve_increments = trainer.solve_increments

    def solve_and_run_action(*arguments):
        monkeypatch.setattr(trainer, "solve_increments", solve_increments)
        solution = solve_increments(*arguments)
        action()
        return solution

    monkeypatch.setattr(trainer, "solve_increments", solve_and_run_action)


class TrainingLogContract:
    def test_example_round_trips_through_the_log(self, open_filter):
        first = open_filter()
        raw = compose_message("=?utf-8?q?a=00b?=@c.example", "发票 100% ?", "text\0 'quoted'", 1)
        first.learn(raw, "spam", "Ann's \0 name")
        [example] = read_examples(open_filter())
        [(expected, _)] = get_analyzer(first).prepare_examples([LabeledMessage(raw, "spam", "Ann's \0 name")])
        for name in ("user", "content_hash", "task", "label", "source"):
            assert getattr(example, name) == getattr(expected, name)
        assert example.parsed_message == get_analyzer(first).analyze(raw).parsed_message

    def test_hosts_verify_each_others_signed_verdicts(self, open_filter):
        assert (
            open_filter()
            .read_signed_verdict(bytes(open_filter().classify_and_tag(generate_ham(1), None, "test")))
            .verdict
            == "unsure"
        )

    @pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
    @pytest.mark.slow
    def test_model_matches_the_log_after_random_operations(self, open_filter, seed):
        rng, filters = random.Random(seed), [open_filter(), open_filter()]
        for _ in range(120):
            mail_filter, user = rng.choice(filters), rng.choice([None, "ann", "bo"])
            raw = rng.choice([generate_spam, generate_ham])(rng.randrange(8))
            action = rng.choices(
                ["spam", "ham", "Bills", "forget", "checkpoint", "refresh"], [9, 9, 3, 9, 1, 2]
            )[0]
            if action == "forget":
                mail_filter.forget(raw, user)
            elif action == "Bills":
                mail_filter.learn_many([CategorizedMessage(raw, action, user)])
            elif action == "checkpoint":
                get_store(mail_filter).checkpoint()
            elif action == "refresh":
                mail_filter.refresh()
            else:
                mail_filter.learn(raw, action, user, source=rng.choice(["person", "inferred"]))
        assert_same_model(*filters, open_filter())

    @pytest.mark.slow
    def test_concurrent_writers_end_with_identical_models(self, open_filter):
        def run_writer(writer_index, mail_filter):
            for index in range(15):
                mail_filter.learn(generate_spam(100 * writer_index + index), "spam")
                mail_filter.learn(generate_ham(index), "spam" if writer_index == 1 else "ham")

        filters = [open_filter() for _ in range(3)]
        threads = [threading.Thread(target=run_writer, args=pair) for pair in enumerate(filters)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert_same_model(*filters)
        assert sum(filters[0].get_example_counts().values()) == 60

    def test_a_writer_that_started_first_and_commits_last_is_not_skipped(self, open_filter):
        first_writer, second_writer, reader = open_filter(), open_filter(), open_filter()
        train_on_samples(first_writer, 2)
        second_thread = threading.Thread(target=second_writer.learn, args=(generate_spam(1), "spam"))
        with get_store(first_writer).open_synchronized_transaction():
            get_store(first_writer).remove_example(read_examples(first_writer)[0])
            second_thread.start()
            assert_model_matches_log(reader)
            assert reader.get_example_counts() == {"spam": 2, "ham": 2}
        second_thread.join()
        assert_same_model(first_writer, second_writer, reader)
        assert get_model(reader).sequence_number == 6

    def test_failed_transaction_is_rolled_back(self, open_filter):
        first = open_filter()
        train_on_samples(first, 2)
        with pytest.raises(ValueError, match="injected"), get_store(first).open_synchronized_transaction():
            get_store(first).remove_example(read_examples(first)[0])
            raise ValueError("injected failure")
        assert_same_model(first, open_filter())
        assert first.get_example_counts() == {"spam": 2, "ham": 2}

    def test_user_deletion_reaches_a_lagging_host(self, open_filter):
        first, lagging = open_filter(), open_filter()
        train_on_samples(first, 3, user="ann")
        assert_model_matches_log(lagging)
        first.learn(generate_ham(1), "ham", "bo")
        assert first.forget_user("ann") == 6
        assert not get_store(first).training_log.has_deleted_entries()
        assert_same_model(first, lagging)
        assert lagging.get_example_counts() == {"spam": 0, "ham": 1}

    def test_corrections_are_labels_against_the_score(self, open_filter):
        first = open_filter()
        first.learn_many(
            LabeledMessage(generate(1), generate.__name__.removeprefix("generate_"), None, "inferred")
            for generate in (generate_spam, generate_ham)
        )
        first.learn(generate_spam(2), "spam")
        first.learn(generate_ham(2), "spam", "ann")
        assert [(entry.user, entry.label) for entry in open_filter().list_corrections(1)] == [("ann", "spam")]
        assert first.list_corrections(1, "") == first.list_corrections(-1) == []

    def test_backup_round_trips_through_sqlite(self, open_filter, tmp_path):
        first, follower = open_filter(), open_filter()
        train_on_samples(first)
        first.create_backup(tmp_path / "out")
        with Filter.open(tmp_path / "local") as local:
            local.restore_backup(tmp_path / "out")
            assert_same_model(first, local)
            local.learn(generate_ham(1), "spam")
            local.create_backup(tmp_path / "back")
            assert first.restore_backup(tmp_path / "back") == 31
            assert_same_model(first, follower, local)

    def test_three_hosts_have_identical_models_after_concurrent_refits(self, open_filter):
        filters = [open_filter() for _ in range(3)]
        threads = [
            threading.Thread(target=mail_filter.learn_many, args=[generate_examples(30, 30, 100 * index)])
            for index, mail_filter in enumerate(filters)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert_same_model(*filters)
        assert get_model(filters[0]).fit.class_counts == [90, 90, 0]
        assert get_model(filters[0]).fit.calibration

    @pytest.mark.parametrize("is_compacted", [False, True])
    def test_changes_during_a_refit_are_kept(self, open_filter, monkeypatch, is_compacted):
        first, second = open_filter(), open_filter()
        second.defer_refits()
        first.learn_many(generate_examples(30, 30))
        forgotten, relabeled, *_ = generate_examples(30, 0)

        def change_examples():
            second.learn(generate_spam(1), "spam")
            second.learn(relabeled.raw, "spam")
            second.forget(forgotten.raw)
            get_store(second).checkpoint(compact_all=is_compacted)

        run_during_next_refit(monkeypatch, change_examples)
        refit_model(first)
        assert_same_model(first, second, open_filter())
        assert first.get_example_counts() == {"spam": 32, "ham": 28}
        assert first.classify(relabeled.raw).verdict == "spam"
        assert get_model(first).fit.class_counts == ([28, 32, 0] if is_compacted else [30, 30, 0])

    def test_restore_during_a_refit_is_kept(self, open_filter, monkeypatch, tmp_path):
        first, second = open_filter(), open_filter()
        train_on_samples(first, 3)
        first.create_backup(tmp_path / "backup")
        expected = first.classify(generate_spam(1))
        run_during_next_refit(monkeypatch, lambda: second.restore_backup(tmp_path / "backup"))
        first.learn_many(generate_examples(30, 30))
        assert_same_model(first, second)
        assert first.get_example_counts() == {"spam": 3, "ham": 3}
        assert first.classify(generate_spam(1)) == expected

    def test_refit_is_stored_when_the_snapshot_cannot_be_written(self, open_filter):
        first = open_filter()
        (first.state_directory / "table.lock").mkdir()
        first.learn_many(generate_examples(30, 30))
        assert get_model(first).fit.class_counts == [30, 30, 0]
        assert_same_model(first, open_filter())

    def test_failed_commit_of_a_refit_keeps_the_current_model(self, open_filter, monkeypatch):
        first = open_filter()
        train_on_samples(first)
        database, expected = get_store(first).training_log.database, get_model(first).sequence_number
        open_transaction = database.transaction

        @contextmanager
        def fail_before_commit():
            with open_transaction():
                yield
                raise StateError("injected failure")

        run_during_next_refit(
            monkeypatch, lambda: monkeypatch.setattr(database, "transaction", fail_before_commit)
        )
        with pytest.raises(StateError, match="injected"):
            refit_model(first)
        assert get_model(first).sequence_number == expected  # without a refresh, which an outage prevents
        assert_same_model(first, open_filter())
