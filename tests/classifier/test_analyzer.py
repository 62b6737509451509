import pytest

from nbfilter.classifier.example import CategorizedMessage
from nbfilter.testing.sample_messages import generate_ham


@pytest.mark.parametrize("source", ["user", "Person", "rehearsal", "", None])
def test_unknown_source_is_rejected_and_nothing_is_learned(empty_filter, source):
    with pytest.raises(ValueError, match="source must be 'person' or 'inferred'"):
        empty_filter.learn(generate_ham(1), "ham", source=source)
    with pytest.raises(ValueError, match="source must be 'person' or 'inferred'"):
        empty_filter.learn_many([CategorizedMessage(generate_ham(1), "Bills", None, source)])
    assert not empty_filter.forget(generate_ham(1))
