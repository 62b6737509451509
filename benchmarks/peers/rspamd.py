"""Rspamd's Bayes classifier alone, on loopback, with a private Redis."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.peers.peer import Peer, PeerError
from benchmarks.processes import list_process_tree
from nbfilter.classifier.example import LabelSource
from nbfilter.mail.result import Label

_HOST = "127.0.0.1"
_TIMEOUT_SECONDS = 120


class Rspamd(Peer):
    """Rspamd with `scanner_count` workers. `address` scores over HTTP, and `controller` trains."""

    name = "Rspamd"
    programs = ("rspamd", "redis-server")
    spam_threshold = 0.95  # From here, its stock learn condition counts a message as already spam.

    def __init__(self, scanner_count: int = 1) -> None:
        super().__init__()
        self._scanner_count = scanner_count

    def start(self) -> None:
        redis_socket, self._log_path = self.directory / "redis.sock", self.directory / "log"
        log = self.cleanup.enter_context(self._log_path.open("ab"))
        redis = ["redis-server", "--port", "0", "--unixsocket", str(redis_socket), "--save", ""]
        self._servers = [self.start_process(*redis, stdout=log, stderr=log)]
        self._wait_until(redis_socket.exists)

        # Rspamd requires a resolver, so it gets a local socket that never answers.
        dummy_resolver = self.cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        dummy_resolver.bind((_HOST, 0))
        with socket.create_server((_HOST, 0)) as first, socket.create_server((_HOST, 0)) as second:
            self.address, self.controller = first.getsockname(), second.getsockname()
        addresses = {
            "SCANNER": self.address,
            "CONTROLLER": self.controller,
            "DUMMY_DNS": dummy_resolver.getsockname(),
        }
        variables = {
            **{name: f"{host}:{port}" for name, (host, port) in addresses.items()},
            **dict.fromkeys(("DIRECTORY", "DBDIR", "RUNDIR", "LOGDIR", "LOCAL_CONFDIR"), self.directory),
            "SCRIPT": Path(__file__).with_suffix(".lua"),
        }
        # A variable cannot be used as a number.
        settings = Path(__file__).with_suffix(".conf").read_text()
        (self.directory / "rspamd.conf").write_text(
            settings.replace("SCANNER_COUNT", str(self._scanner_count))
        )
        # --insecure only lets it run as root, as in a container.
        rspamd = ["rspamd", "--no-fork", "--insecure", "--config", str(self.directory / "rspamd.conf")]
        rspamd += [f"--var={name}={value}" for name, value in variables.items()]
        self._servers.append(self.start_process(*rspamd, stdout=log, stderr=log))
        self._wait_until(
            lambda: _send_request(self.address, "/ping") and _send_request(self.controller, "/ping")
        )

    def list_process_ids(self) -> list[int]:
        """Return the process ids of Redis, Rspamd's main process and its workers."""
        return [pid for server in self._servers for pid in list_process_tree(server.pid)]

    def get_spam_probability(self, raw: bytes) -> float:
        status, body = _send_request(self.address, "/checkv2", raw)
        try:
            return float(json.loads(body.decode(errors="replace"))["symbols"]["BAYES_PROB"]["options"][0])
        except (KeyError, ValueError) as error:
            raise PeerError(f"Rspamd gave no probability: {status} {body[:300]!r}") from error

    def learn(self, raw: bytes, label: Label, *, source: LabelSource = "person") -> None:
        status, body = _send_request(self.controller, f"/learn{label}", raw)
        # It declines a message whose words it has already learned.
        if status >= HTTPStatus.BAD_REQUEST and b"already learned" not in body:
            raise PeerError(f"Rspamd did not learn: {status} {body[:300]!r}")

    def _wait_until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline and all(server.poll() is None for server in self._servers):
            with suppress(ConnectionError):
                if is_ready():
                    return
            time.sleep(0.05)
        raise PeerError(
            f"Rspamd or Redis did not start: {self._log_path.read_text(errors='replace')[-1000:]}"
        )


def _send_request(address: tuple[str, int], path: str, raw: bytes | None = None) -> tuple[int, bytes]:
    with closing(HTTPConnection(*address, timeout=_TIMEOUT_SECONDS)) as connection:
        connection.request("GET" if raw is None else "POST", path, raw)
        response = connection.getresponse()
        return response.status, response.read()
