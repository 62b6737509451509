"""Several processes that open a state with an older feature version."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from nbfilter import Filter
from nbfilter.classifier import features
from nbfilter.config import FilterSettings
from nbfilter.rules import RuleSet
from nbfilter.storage.model_store import ModelStore
from nbfilter.training.trainer import Trainer
from tests.support.state import assert_model_matches_log


@pytest.fixture
def outdated_stores(trained_filter, monkeypatch):
    """Two connections that have both read the old feature version."""
    monkeypatch.setattr(features, "FEATURE_VERSION", features.FEATURE_VERSION + 1)
    return [ModelStore(trained_filter.state_directory) for _ in range(2)]


def open_and_verify(store):
    with Filter(store, FilterSettings(), RuleSet(), None) as mail_filter:
        assert mail_filter.get_example_counts() == {"spam": 15, "ham": 15}
        assert_model_matches_log(mail_filter)


def test_only_one_process_retrains(outdated_stores, caplog):
    for store in outdated_stores:
        open_and_verify(store)
    assert caplog.text.count("retraining on all examples") == 1


def test_waiting_for_retraining_outlasts_the_write_lock_timeout(outdated_stores, monkeypatch):
    first_store, second_store = outdated_stores
    second_store.training_log.database.execute("PRAGMA busy_timeout = 0")
    retrain, futures = Trainer.refit, []

    def retrain_with_second_process_waiting(trainer, **options):
        assert threading.current_thread() is threading.main_thread()
        futures.append(executor.submit(open_and_verify, second_store))
        assert not wait(futures, timeout=0.2).done
        retrain(trainer, **options)

    monkeypatch.setattr(Trainer, "refit", retrain_with_second_process_waiting)
    with ThreadPoolExecutor(1) as executor:
        open_and_verify(first_store)
        futures[0].result()
