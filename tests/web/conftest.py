import re

import pytest

from nbfilter.config import Config
from nbfilter.web import tokens
from nbfilter.web.app import create_app
from nbfilter.web.database import open_review_database
from nbfilter.web.recorder import VerdictRecorder


@pytest.fixture
def config(empty_filter):
    return Config(state=empty_filter.state_directory)


@pytest.fixture
def record_messages(empty_filter, config):
    """Return a function that classifies messages and records their verdicts."""

    def record_messages(*messages, user=None):
        recorder = VerdictRecorder(config)
        empty_filter.observers[:] = [recorder.observe]
        for raw in messages:
            empty_filter.classify_and_tag(raw, user, "test")
        recorder.close()

    return record_messages


@pytest.fixture
def app(empty_filter, config):
    return create_app(config, empty_filter)


class BrowserSession:
    """An HTTP client that has logged in to `app` with `token`."""

    def __init__(self, app, token):
        self.token, self.client = token, app.test_client()
        self.login_response = self.client.get("/", query_string={"token": token})
        self.path = self.login_response.location

    def get_page(self, query=""):
        return self.client.get(self.path + query)

    def get_form_fields(self):
        """Return the hidden fields of the first message's form."""
        return dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', self.get_page().text)[:2])

    def submit_form(self, button, origin="http://localhost", **fields):
        """Submit the first message's form with `button`. `fields` overrides its hidden fields."""
        data = {**self.get_form_fields(), "button": button, **fields}
        return self.client.post(self.path, data=data, headers={"Origin": origin})


@pytest.fixture
def log_in(app, config):
    """Return a function from a user name to a BrowserSession."""

    def log_in(user=""):
        with open_review_database(config.state) as database:
            token = tokens.get_or_create_token(database, user)
        return BrowserSession(app, token)

    return log_in
