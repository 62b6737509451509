"""The main functions of the worker processes. Each opens its own filter, and runs until `stop` is set."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event, Thread

import uvloop

from nbfilter.config import Config
from nbfilter.daemon.listeners import MAIL_LISTENERS, METRICS, WEB, Listener
from nbfilter.daemon.supervisor import Heartbeat
from nbfilter.errors import StateError
from nbfilter.filter import Filter
from nbfilter.maildir.delivery import MaildirDelivery
from nbfilter.net.server import WorkerLimits
from nbfilter.rules import RuleSet
from nbfilter.util.error_reporting import ErrorReporter
from nbfilter.util.process_tuning import reduce_event_loop_latency
from nbfilter.util.progress import show_progress
from nbfilter.watcher.service import MaildirWatcher
from nbfilter.web.recorder import VerdictRecorder, delete_expired_records
lazy from nbfilter.daemon.metrics import MetricsApplication, WorkerMetrics, serve_metrics
lazy from nbfilter.imap.service import watch_accounts
lazy from nbfilter.web.server import serve_review_page

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.7
_REFIT_POLL_SECONDS = 1.0
_REFIT_NICENESS = 10
_EXPIRY_INTERVAL_SECONDS = 600


@dataclass(frozen=True)
class WorkerContext:
    """What every worker inherits from the supervisor."""

    config: Config
    rule_set: RuleSet
    sockets: dict[Listener, list[socket.socket]]

    @contextmanager
    def open_filter(
        self,
        listeners: Collection[Listener],
        metrics: WorkerMetrics | None = None,
        save_snapshot: bool = False,
    ) -> Iterator[Filter]:
        """Yield a filter that reports to `metrics`, and close it with `save_snapshot`.

        First close this process's copy of each socket but those of `listeners`, or it would stay open
        after its own workers have closed it.
        """
        for listener in self.sockets.keys() - listeners:
            for server_socket in self.sockets[listener]:
                server_socket.close()
        mail_filter = Filter.from_config(self.config, self.rule_set)
        mail_filter.defer_refits()
        with ExitStack() as stack:
            stack.callback(mail_filter.close, save_snapshot=save_snapshot)
            if metrics:
                mail_filter.observers.append(metrics.record_classification)
            if self.config.web.listen:
                mail_filter.observers.append(
                    stack.enter_context(closing(VerdictRecorder(self.config))).observe
                )
            yield mail_filter


def run_mail_worker(
    context: WorkerContext, metrics: WorkerMetrics | None, heartbeat: Heartbeat, stop: Event
) -> None:
    """Serve every mail listener in `context` on one event loop."""

    async def serve_mail(mail_filter: Filter) -> None:
        delivery, limits = MaildirDelivery(context.config.maildir), WorkerLimits(context.config.proxy)
        servers = {
            listener.create_server(context.config, mail_filter, delivery, limits): sockets
            for listener, sockets in context.sockets.items()
            if listener.create_server
        }
        for server, sockets in servers.items():
            await server.start(sockets)
        reduce_event_loop_latency()
        stop_task = asyncio.create_task(asyncio.to_thread(stop.wait))
        heartbeat.mark_ready()
        try:
            # Replay new training examples as they arrive, so that no message waits for a backlog.
            while not (await asyncio.wait([stop_task], timeout=_TICK_SECONDS))[0]:
                await asyncio.to_thread(mail_filter.refresh)
                heartbeat.record_beat()
        finally:
            stop.set()  # The loop cannot close while the thread of `stop_task` waits.
        await asyncio.gather(*(server.stop() for server in servers))

    with context.open_filter(MAIL_LISTENERS, metrics) as mail_filter:
        mail_filter.defer_long_replays()
        uvloop.run(serve_mail(mail_filter))


def run_retraining_worker(
    context: WorkerContext, metrics: WorkerMetrics | None, heartbeat: Heartbeat, stop: Event
) -> None:
    """Watch the maildirs, if any, and run periodic maintenance."""
    config, next_expiry_time = context.config, 0.0

    def report_ready() -> None:
        _run_logging_state_errors(mail_filter.publish_model)  # So that the first message is scored with it.
        heartbeat.mark_ready()

    def run_maintenance() -> None:
        nonlocal next_expiry_time
        heartbeat.record_beat()
        _run_logging_state_errors(mail_filter.run_maintenance)
        if time.monotonic() >= next_expiry_time:
            next_expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
            _run_logging_state_errors(partial(delete_expired_records, config))

    with context.open_filter((), metrics, save_snapshot=True) as mail_filter:
        if config.maildir.path:
            watcher = MaildirWatcher(mail_filter, config.maildir, config.state, show_progress)
            watcher.run(stop, report_ready, run_maintenance)
        else:
            heartbeat.mark_ready()
            while not stop.wait(_TICK_SECONDS):
                run_maintenance()


def run_imap_worker(
    context: WorkerContext, metrics: WorkerMetrics | None, heartbeat: Heartbeat, stop: Event
) -> None:
    """Watch the IMAP accounts, each on its own thread."""
    with context.open_filter((), metrics) as mail_filter:
        watch_accounts(
            mail_filter, context.config, stop, heartbeat.mark_ready, heartbeat.record_beat, show_progress
        )


def run_refit_worker(context: WorkerContext, heartbeat: Heartbeat, stop: Event) -> None:
    """Refit whenever a refit is due. In a process of its own, it delays neither mail nor moves."""

    def send_heartbeats() -> None:
        while not stop.wait(_TICK_SECONDS):
            heartbeat.record_beat()
        os._exit(0)  # A refit can be abandoned at any point, and may take longer than a stop should.

    os.nice(_REFIT_NICENESS)
    with context.open_filter(()) as mail_filter:
        heartbeat.mark_ready()
        Thread(target=send_heartbeats, daemon=True).start()
        errors = ErrorReporter(log, "the refit is postponed: %s")
        while not stop.wait(_REFIT_POLL_SECONDS):
            try:
                mail_filter.refit_if_due()
                errors.clear()
            except StateError as error:
                errors.report(error)


def run_web_worker(context: WorkerContext, heartbeat: Heartbeat, stop: Event) -> None:
    """Serve the review page."""
    with context.open_filter([WEB]) as mail_filter:
        sockets = context.sockets[WEB]
        serve_review_page(
            context.config, mail_filter, sockets, stop, heartbeat.mark_ready, heartbeat.record_beat
        )


def run_metrics_worker(
    context: WorkerContext,
    metrics: list[WorkerMetrics],
    heartbeats: Mapping[str, Heartbeat],
    heartbeat: Heartbeat,
    stop: Event,
) -> None:
    """Serve the sum of the other workers' `metrics`, and a health check of their `heartbeats`."""
    with context.open_filter([METRICS]) as mail_filter:
        application = MetricsApplication(mail_filter, metrics, heartbeats)
        serve_metrics(application, context.sockets[METRICS][0], heartbeat, stop)


def _run_logging_state_errors(task: Callable[[], None]) -> None:
    try:
        task()
    except StateError as error:
        log.warning("%s; trying again later", error)
