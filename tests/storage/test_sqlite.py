from contextlib import ExitStack

import pytest

from nbfilter import Filter
from tests.support.training_log_contract import TrainingLogContract


class TestSQLite(TrainingLogContract):
    @pytest.fixture
    def open_filter(self, tmp_path):
        with ExitStack() as stack:
            yield lambda: stack.enter_context(Filter.open(tmp_path / "state"))
