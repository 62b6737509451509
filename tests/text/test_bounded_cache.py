from nbfilter.text.bounded_cache import BoundedCache


def test_full_cache_computes_new_values_without_storing_them():
    cache = BoundedCache(str.upper, max_size=2)
    assert [cache[key] for key in "abca"] == ["A", "B", "C", "A"]
    assert cache == {"a": "A", "b": "B"}
