"""A fake filter, fake mailboxes, and a proxy that runs on its own thread."""

import asyncio
import socket
import threading

import uvloop

from nbfilter.config import Config, ProxySettings
from nbfilter.config.addresses import SocketAddress
from nbfilter.mail.tagging import TaggedMessage
from nbfilter.net.server import WorkerLimits
from nbfilter.smtp import ProxyServer

MESSAGE = b"Subject: lunch\r\n\r\nAt noon?\r\n"
ALICE, BOB, CAROL = "alice@example.test", "bob@example.test", "carol@example.test"


def add_fake_tag(message, user="alice", via="smtp"):
    """Return `message` with the header that FakeTagger adds for `user` and `via`."""
    return f"X-Tag: {user} {via}\r\n".encode() + message


class FakeTagger:
    def prepare_tagging(self, raw, via):
        assert type(raw) is bytes
        return lambda user: TaggedMessage(add_fake_tag(b"", user, via), memoryview(raw), None)


class FakeMailboxes:
    def __init__(self):
        self.delivered = []
        self.failures = {}

    def get_user(self, address):
        return address.partition("@")[0].partition("+")[0]

    get_destination = get_user

    def has_mailbox(self, address):
        return self.get_user(address) != "nobody"

    def deliver_message(self, address, sender, tagged_message):
        if address in self.failures:
            raise self.failures[address]
        self.delivered.append((address, sender, bytes(tagged_message)))


class RunningProxy:
    """A ProxyServer with `settings`. `close` fails if the event loop had an unhandled exception."""

    def __init__(self, listen=None, loop_factory=uvloop.new_event_loop, tagger=None, **settings):
        listen = listen or SocketAddress("127.0.0.1", 0)
        if listen.socket_path:
            self.listener = socket.socket(socket.AF_UNIX)
            self.listener.bind(listen.socket_path)
            self.address = listen
        else:
            family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
            self.listener = socket.create_server((listen.host, 0), family=family)
            self.address = SocketAddress(listen.host, self.listener.getsockname()[1])
        self.mailboxes = FakeMailboxes()
        config = Config(proxy=ProxySettings(**settings))
        self.server = ProxyServer(config, tagger or FakeTagger(), self.mailboxes, WorkerLimits(config.proxy))
        self.unhandled_errors = []
        self._loop = loop_factory()
        self._loop.set_exception_handler(lambda loop, context: self.unhandled_errors.append(context))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self.server.start([self.listener])).result()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self):
        self.run(self.server.stop(0.01)).result(10)
        self.run(asyncio.sleep(0)).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.listener.close()
        assert not self.unhandled_errors
