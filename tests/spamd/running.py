"""A spamd or milter server that runs on its own thread."""

import asyncio
import socket
import threading

import uvloop

from nbfilter.config import Config, MaildirSettings, ProxySettings, SpamdSettings
from nbfilter.maildir.delivery import MaildirDelivery
from nbfilter.net.server import WorkerLimits


class RunningServer:
    """Runs `server_class` on loopback or `socket_path`. `limits` are fields of ProxySettings."""

    def __init__(self, server_class, mail_filter, maildir=None, learn=True, socket_path=None, **limits):
        config = Config(
            proxy=ProxySettings(**limits), maildir=MaildirSettings(maildir), spamd=SpamdSettings(learn=learn)
        )
        self.server = server_class(
            config, mail_filter, MaildirDelivery(config.maildir), WorkerLimits(config.proxy)
        )
        family = socket.AF_UNIX if socket_path else socket.AF_INET
        self.listener = socket.create_server(socket_path or ("127.0.0.1", 0), family=family)
        self._clients = []
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self.server.start([self.listener])).result()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def connect(self):
        client = socket.socket(self.listener.family)
        self._clients.append(client)
        client.settimeout(20)
        client.connect(self.listener.getsockname())
        return client

    def has_message_in_flight(self):
        return any(connection.has_message_in_flight for connection in list(self.server.connections))

    def close(self):
        for client in self._clients:
            client.close()
        self.run(self.server.stop(0.01)).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.listener.close()
