"""Prometheus metrics and a health check, served by a process that handles no mail."""

import multiprocessing
import socket
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, product
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer

from nbfilter.daemon.listeners import MAIL_LISTENERS, PROXY
from nbfilter.daemon.supervisor import Heartbeat
from nbfilter.errors import StateError
from nbfilter.filter import ClassificationEvent, Filter
from nbfilter.mail.result import UNSCORED

# Shared memory has a fixed size, so any `via` that is not listed here is counted as "other".
_VIA_LABELS = (
    "smtp",
    "lmtp",
    "watcher",
    "imap",
    *(item.name for item in MAIL_LISTENERS if item is not PROXY),
    "other",
)
_MESSAGE_LABELS = tuple(product(_VIA_LABELS, ("spam", "ham", "unsure")))
_BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0, float("inf"))
_HEARTBEAT_TIMEOUT_SECONDS = 30


class WorkerMetrics:
    """One worker's counters, in shared memory that outlives a restart of the worker."""

    def __init__(self) -> None:
        self.message_counts = multiprocessing.RawArray("q", len(_MESSAGE_LABELS))
        self.bucket_counts = multiprocessing.RawArray("q", len(_BUCKET_SECONDS))
        self.total_seconds = multiprocessing.RawValue("d")
        self.failure_count = multiprocessing.RawValue("q")
        self._lock = threading.Lock()

    def record_classification(self, event: ClassificationEvent) -> None:
        """Count `event`. Thread-safe, and never raises."""
        via = event.via if event.via in _VIA_LABELS else "other"
        with self._lock:
            self.message_counts[_MESSAGE_LABELS.index((via, event.result.verdict))] += 1
            self.bucket_counts[bisect_left(_BUCKET_SECONDS, event.duration_seconds)] += 1
            self.total_seconds.value += event.duration_seconds
            self.failure_count.value += event.result is UNSCORED


class MetricsApplication:
    """The WSGI application for /metrics and /health. `heartbeats` is keyed by worker name."""

    def __init__(
        self, mail_filter: Filter, metrics: list[WorkerMetrics], heartbeats: Mapping[str, Heartbeat]
    ) -> None:
        self._filter, self._metrics, self._heartbeats = mail_filter, metrics, heartbeats
        registry = CollectorRegistry()
        registry.register(self)
        self._metrics_page: WSGIApplication = make_wsgi_app(registry)

    def _list_unhealthy_workers(self) -> list[str]:
        return [
            name
            for name, heartbeat in self._heartbeats.items()
            if not heartbeat.is_ready or heartbeat.seconds_since_beat > _HEARTBEAT_TIMEOUT_SECONDS
        ]

    def collect(self) -> Iterator[Metric]:
        """Yield every metric, summed over the workers. prometheus_client calls this for each scrape."""
        workers, status = self._metrics, self._filter.get_status()
        messages = CounterMetricFamily("nbfilter_messages", "Messages scored.", labels=["via", "verdict"])
        for index, label_values in enumerate(_MESSAGE_LABELS):
            messages.add_metric(label_values, sum(worker.message_counts[index] for worker in workers))
        yield messages
        failure_count = sum(worker.failure_count.value for worker in workers)
        yield CounterMetricFamily("nbfilter_scoring_failures", "Messages passed on unscored.", failure_count)
        counts = (
            sum(worker.bucket_counts[index] for worker in workers) for index in range(len(_BUCKET_SECONDS))
        )
        bounds = (f"{bound:g}".replace("inf", "+Inf") for bound in _BUCKET_SECONDS)
        buckets = list(zip(bounds, accumulate(counts), strict=True))
        seconds = sum(worker.total_seconds.value for worker in workers)
        yield HistogramMetricFamily("nbfilter_scoring_seconds", "Time to score a message.", buckets, seconds)
        yield _create_label_gauge("nbfilter_lessons", "Training examples.", status.label_counts)
        yield GaugeMetricFamily(
            "nbfilter_workers_down", "Unresponsive workers.", len(self._list_unhealthy_workers())
        )
        try:
            labels = None if status.log_error else [item.label for item in self._filter.list_corrections(1)]
        except StateError:
            labels = None
        yield GaugeMetricFamily(
            "nbfilter_ledger_up", "Whether the training log is readable.", labels is not None
        )
        if labels is not None:
            corrections = {label: labels.count(label) for label in ("spam", "ham")}
            yield _create_label_gauge(
                "nbfilter_corrections_last_day", "Labels against the score.", corrections
            )

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return self._metrics_page(environ, start_response)
        # Mail flows without the training log, so a load balancer must not remove this host for that.
        status, text, worker_names = "200 OK", "ok", self._list_unhealthy_workers()
        if environ["PATH_INFO"] != "/health":
            status, text = "404 Not Found", "try /metrics or /health"
        elif any(self._heartbeats[name].is_essential for name in worker_names):
            status, text = "503 Service Unavailable", f"not answering: {', '.join(worker_names)}"
        elif worker_names:
            text = f"ok, but not answering: {', '.join(worker_names)}"
        elif self._filter.get_status().log_error:
            text = "ok, but the training log cannot be read"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{text}\n".encode()]


def _create_label_gauge(name: str, documentation: str, counts: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, documentation, labels=["label"])
    for label, count in counts.items():
        gauge.add_metric([label], count)
    return gauge


class _SilentRequestHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing: a line for each scrape would dominate the log."""


def serve_metrics(
    application: MetricsApplication, server_socket: socket.socket, heartbeat: Heartbeat, stop: threading.Event
) -> None:
    """Serve `application` on the listening `server_socket`, updating `heartbeat`, until `stop` is set."""
    server = ThreadingWSGIServer(("", 0), _SilentRequestHandler, bind_and_activate=False)
    server.socket.close()
    server.socket, server.server_name, server.server_port, server.timeout = server_socket, "nbfilter", 0, 1
    server.setup_environ()
    server.set_app(application)
    heartbeat.mark_ready()
    while not stop.is_set():
        server.handle_request()
        heartbeat.record_beat()
