import pytest

from tests.support.crashes import run_crash_test


@pytest.mark.slow
def test_random_kills_lose_no_mail_and_no_training_example():
    counts = run_crash_test(kill_count=5, seed=1)
    assert counts["kills of a daemon"] and counts["kills of a worker"]
    assert counts["acknowledged over SMTP"] and counts["delivered for the watcher to rewrite"]
    assert counts["moves that train spam"] + counts["moves that train ham"]
