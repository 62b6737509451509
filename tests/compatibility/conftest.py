from types import SimpleNamespace

import pytest
from aiosmtpd.controller import UnixSocketController
from aiosmtpd.lmtp import LMTP

from tests.compatibility.support import Installation


@pytest.fixture
def installation(tmp_path):
    """An installation with an empty state directory."""
    return Installation(tmp_path)


@pytest.fixture
def released_installation(installation):
    """An installation with the released training log."""
    installation.install_database("ledger")
    return installation


class RecordingLMTPServer(UnixSocketController):
    """A next hop that stores the content of each message in `messages`."""

    def __init__(self, socket_path):
        super().__init__(self, unix_socket=socket_path)
        self.messages = []

    def factory(self):
        return LMTP(self, hostname="localhost")

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(envelope.content)
        return "250 OK"


@pytest.fixture(scope="package")
def next_hop(tmp_path_factory):
    server = RecordingLMTPServer(tmp_path_factory.mktemp("hop") / "lmtp")
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="package")
def daemon(tmp_path_factory, next_hop):
    """A shared daemon on the released state. Tests must not change its training examples."""
    installation = Installation(tmp_path_factory.mktemp("daemon"))
    installation.install_database("ledger")
    installation.install_review_database()
    installation.install_maildir()
    installation.create_maildir("signatures")
    with installation.run_daemon(
        "--relay", f"lmtp://{next_hop.unix_socket}", "--web", "127.0.0.1:0", "--metrics", "127.0.0.1:0"
    ) as status:
        yield SimpleNamespace(installation=installation, **status)
