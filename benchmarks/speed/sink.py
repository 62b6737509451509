"""An SMTP sink that serves clients concurrently. smtp-sink blocks them while it reads a large message."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from benchmarks.speed.load import Address

_DATA_TERMINATOR = b"\r\n.\r\n"


class _SmtpHandler(StreamRequestHandler):
    rbufsize = 1 << 18

    def handle(self) -> None:
        with suppress(ConnectionError):
            self.wfile.write(b"220 sink.example\r\n")
            for line in self.rfile:
                if line == b"DATA\r\n":
                    self.wfile.write(b"354 go on\r\n")
                    self._skip_message()
                self.wfile.write(b"250 OK\r\n")

    def _skip_message(self) -> None:
        tail = b""
        while tail != _DATA_TERMINATOR and (chunk := self.rfile.read1()):
            tail = (tail + chunk[-len(_DATA_TERMINATOR) :])[-len(_DATA_TERMINATOR) :]


@contextmanager
def run_threaded_sink() -> Iterator[Address]:
    """Run the sink on a free loopback port, and yield its address."""
    with ThreadingTCPServer(("127.0.0.1", 0), _SmtpHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.socket.getsockname()
        finally:
            server.shutdown()
