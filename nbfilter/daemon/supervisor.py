"""Runs worker processes, and restarts any that dies or hangs. The supervisor handles no mail."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from nbfilter.daemon import systemd
from nbfilter.errors import NBFilterError
from nbfilter.util.parallel import exit_with_parent

log = logging.getLogger(__name__)

_HEARTBEAT_TIMEOUT_SECONDS = 120.0
_STOP_TIMEOUT_SECONDS = 100.0
_RESTART_INTERVAL_SECONDS = 1.0  # The minimum between two starts of one worker.
_MAX_RESTART_INTERVAL_SECONDS = 60.0  # The interval of a non-essential worker doubles up to this.
_NON_ESSENTIAL_STARTUP_SECONDS = 15.0  # How long readiness waits for a non-essential worker.
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_SIGNALS = {*_STOP_SIGNALS, signal.SIGHUP}

_fork_context = multiprocessing.get_context("fork")


class Heartbeat:
    """A worker's readiness and the time of its last heartbeat, in memory shared with the supervisor.

    Mail depends only on workers with `is_essential`. No other affects startup, the watchdog or health.
    """

    def __init__(self, is_essential: bool = True) -> None:
        self.is_essential = is_essential
        self._values = _fork_context.RawArray("d", 2)

    def reset(self) -> None:
        """Record a heartbeat, and mark the worker as not ready."""
        self._values[:] = [time.monotonic(), 0.0]

    def record_beat(self) -> None:
        """Record that the worker is responsive now."""
        self._values[0] = time.monotonic()

    def mark_ready(self) -> None:
        """Record a heartbeat, and mark the worker as ready."""
        self._values[:] = [time.monotonic(), 1.0]

    @property
    def is_ready(self) -> bool:
        """Whether the worker has finished starting."""
        return bool(self._values[1])

    @property
    def seconds_since_beat(self) -> float:
        """The time since the last heartbeat."""
        return time.monotonic() - float(self._values[0])


type WorkerTarget = Callable[[Heartbeat, threading.Event], None]  # Runs until the event is set.


class Worker:
    """A restartable process that runs `target`, and calls `reload` on SIGHUP."""

    process: BaseProcess

    def __init__(
        self, name: str, target: WorkerTarget, reload: Callable[[], bool], *, is_essential: bool = True
    ) -> None:
        self.name = name
        self.heartbeat = Heartbeat(is_essential)
        self.restart_interval_seconds = _RESTART_INTERVAL_SECONDS
        self.has_died = False
        self._target = target
        self._reload = reload

    def start(self) -> None:
        """Fork a new process for this worker."""
        self.start_time = time.monotonic()
        self.heartbeat.reset()
        self.process = _fork_context.Process(target=self._run_target, name=self.name)
        # Until the child has its own handlers, a signal would run the supervisor's.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    def _run_target(self) -> None:
        signal.set_wakeup_fd(-1)
        stop = threading.Event()
        # The signals stay blocked in every thread and are received here, where setting the event is safe.
        threading.Thread(target=self._handle_signals, args=(stop,), daemon=True).start()
        exit_with_parent()
        try:
            self._target(self.heartbeat, stop)
        except NBFilterError as error:
            log.error("%s: %s", self.name, error)
            sys.exit(1)
        except Exception:
            log.exception("%s failed", self.name)
            sys.exit(1)

    def _handle_signals(self, stop: threading.Event) -> None:
        while signal.sigwait(_SIGNALS) == signal.SIGHUP:
            self._reload()
        stop.set()


def supervise_workers(workers: list[Worker], on_ready: Callable[[], None], reload: Callable[[], bool]) -> int:
    """Run `workers` until SIGTERM or SIGINT, and return 0; or 1 if an essential one fails to start.

    Call `on_ready` once they have started. On SIGHUP, call `reload`, and forward the signal if that succeeds.
    """
    signal_reader, signal_writer = socket.socketpair()
    signal_writer.setblocking(False)
    signal.set_wakeup_fd(signal_writer.fileno())
    for signal_number in _SIGNALS:
        signal.signal(signal_number, lambda *_: None)
    poll_seconds = min(1.0, (systemd.get_watchdog_seconds() or 4) / 4)
    for worker in workers:
        worker.start()
    essential_workers = [worker for worker in workers if worker.heartbeat.is_essential]
    is_ready = False
    try:
        while True:
            sentinels = [worker.process.sentinel for worker in workers if worker.process.is_alive()]
            is_steady = is_ready and all(worker.process.is_alive() for worker in essential_workers)
            readable = wait([signal_reader, *sentinels], poll_seconds if is_steady else 0.02)
            signal_numbers = signal_reader.recv(64) if signal_reader in readable else b""
            if _STOP_SIGNALS.intersection(signal_numbers):
                return 0
            # Reload here first, since a restarted worker inherits the rules of this process.
            if signal_numbers and reload():
                for worker in workers:
                    if worker.process.is_alive() and worker.process.pid:
                        os.kill(worker.process.pid, signal.SIGHUP)
            if not is_ready and not all(worker.process.is_alive() for worker in essential_workers):
                return 1
            for worker in workers:
                _restart_if_unhealthy(worker)
            if all(worker.heartbeat.is_ready for worker in essential_workers):
                if not is_ready and not any(map(_is_starting, workers)):
                    is_ready = True
                    on_ready()
                    systemd.send_notification("READY=1")
                if is_ready:
                    systemd.send_notification("WATCHDOG=1")
    finally:
        _stop_workers(workers)


def _is_starting(worker: Worker) -> bool:
    is_overdue = time.monotonic() - worker.start_time > _NON_ESSENTIAL_STARTUP_SECONDS
    return not (worker.heartbeat.is_ready or worker.has_died or is_overdue)


def _restart_if_unhealthy(worker: Worker) -> None:
    if worker.process.is_alive():
        if worker.heartbeat.seconds_since_beat > _HEARTBEAT_TIMEOUT_SECONDS:
            log.error(
                "%s has sent no heartbeat for %d s; killing it", worker.name, _HEARTBEAT_TIMEOUT_SECONDS
            )
            worker.process.kill()
        return
    worker.has_died = True
    worker.heartbeat.reset()
    if (elapsed_seconds := time.monotonic() - worker.start_time) > worker.restart_interval_seconds:
        if worker.heartbeat.is_essential or elapsed_seconds > 2 * _MAX_RESTART_INTERVAL_SECONDS:
            worker.restart_interval_seconds = _RESTART_INTERVAL_SECONDS
        else:
            worker.restart_interval_seconds = min(
                2 * worker.restart_interval_seconds, _MAX_RESTART_INTERVAL_SECONDS
            )
        log.error("%s died with status %s; starting another", worker.name, worker.process.exitcode)
        worker.process.close()
        worker.start()


def _stop_workers(workers: list[Worker]) -> None:
    systemd.send_notification("STOPPING=1")
    for worker in workers:
        worker.process.terminate()
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        worker.process.kill()
