"""The only test code that accesses a filter's store and analyzer."""

from nbfilter.classifier.model import Model, compute_example_features


def get_store(mail_filter):
    return mail_filter._store


def get_analyzer(mail_filter):
    return mail_filter._analyzer


def get_model(mail_filter):
    return get_store(mail_filter).model


def read_examples(mail_filter):
    """Return the live entries of the training log."""
    training_log = get_store(mail_filter).training_log
    return list(training_log.read_added(0, training_log.read_metadata().last_sequence_number))


def assert_model_matches_log(mail_filter):
    """Assert that the filter's model equals a replay of the whole training log into an empty model."""
    store = get_store(mail_filter)
    store.synchronize(store.training_log)
    actual, expected = store.model, Model(fit=store.training_log.read_fit())
    for example in read_examples(mail_filter):
        expected.add(example, compute_example_features(example))
    assert (actual.table.global_counts == expected.table.global_counts).all()
    assert (actual.table.layer_counts == expected.table.layer_counts).all()
    assert actual.fit.to_json() == expected.fit.to_json()
    assert actual.statistics == expected.statistics
    assert (actual.records == expected.records).all()


def refit_model(mail_filter):
    """Refit now, whether or not that is due."""
    mail_filter._trainer.refit(is_required=True)
