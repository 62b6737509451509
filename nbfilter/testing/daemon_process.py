"""Runs the real daemon as a child process."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from nbfilter.config.addresses import SocketAddress
from nbfilter.daemon.lock_file import DaemonStatus, read_daemon_status
from nbfilter.errors import NBFilterError
from nbfilter.testing.waiting import wait_until


class DaemonProcess:
    """Starts `nbfilter run` with `options`, by default on a free port. Its files are in `directory`.

    `config` is the text of the configuration file, and `wrapper` a command prefix. Entering the context
    waits until the daemon is ready, and sets `address` (the proxy) and `addresses` (the other listeners).
    """

    def __init__(
        self,
        directory: Path,
        *options: object,
        config: str = "",
        wrapper: Sequence[str] = (),
        **popen_options: Any,
    ) -> None:
        self.state, self._log_path = directory / "state", directory / "daemon.log"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "config.toml").write_text(config)
        command = [*wrapper, sys.executable, "-m", "nbfilter", "run", "--listen", "127.0.0.1:0"]
        command += map(str, ("--state", self.state, "--config", directory / "config.toml", *options))
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen_options
            )

    def __enter__(self) -> Self:
        try:
            status = wait_until(self._get_ready_status, "the daemon to start", 120)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        self.addresses = {name: SocketAddress.parse(address) for name, address in status.services.items()}
        if status.listen:
            self.address = SocketAddress.parse(status.listen.split()[0])
        return self

    def _get_ready_status(self) -> DaemonStatus | None:
        if self.process.poll() is not None:
            raise NBFilterError(f"the daemon stopped: {self.log[-2000:]}")
        status = read_daemon_status(self.state)
        return status if status and status.ready and status.pid == self.process.pid else None

    def __exit__(self, *exception: object) -> None:
        self.process.terminate()
        self.process.wait()

    @property
    def log(self) -> str:
        """Everything that the daemons in this directory have logged."""
        return self._log_path.read_text()
