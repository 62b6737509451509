import contextlib

import pytest

from tests.smtp.fakes import RunningProxy
from tests.support.smtp import SmtpClient, SmtpSink


@pytest.fixture
def exit_stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_sink(exit_stack):
    return lambda **options: exit_stack.enter_context(SmtpSink(**options))


@pytest.fixture
def start_proxy(exit_stack):
    return lambda **settings: exit_stack.enter_context(contextlib.closing(RunningProxy(**settings)))


@pytest.fixture
def connect(exit_stack):
    return lambda proxy, greeting="EHLO": exit_stack.enter_context(SmtpClient(proxy.address, greeting))


@pytest.fixture
def sink(start_sink):
    return start_sink()


@pytest.fixture
def proxy(start_proxy, sink):
    return start_proxy(relay=sink.relay)


@pytest.fixture
def client(connect, proxy):
    return connect(proxy)
