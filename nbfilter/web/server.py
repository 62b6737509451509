"""The HTTP server of the review page: waitress, on sockets that are already bound."""

import logging
import socket
import threading
from collections.abc import Callable
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from nbfilter.config import Config
from nbfilter.filter import Filter
from nbfilter.web.app import create_app

_POLL_SECONDS = 0.5


def serve_review_page(
    config: Config,
    mail_filter: Filter,
    sockets: list[socket.socket],
    stop_event: threading.Event,
    on_ready: Callable[[], None],
    heartbeat: Callable[[], None],
) -> None:
    """Serve the review page on `sockets` until `stop_event` is set.

    Call `on_ready` once before the first request, and `heartbeat` after every poll.
    """
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
    channels: dict[int, Any] = {}
    server = create_server(
        create_app(config, mail_filter),
        channels,
        sockets=sockets,
        ident="nbfilter",
        max_request_header_size=32_768,
        max_request_body_size=4096,
        channel_timeout=30,
        log_socket_errors=False,
    )
    try:
        on_ready()
        while not stop_event.is_set():
            wasyncore.loop(_POLL_SECONDS, use_poll=True, map=channels, count=1)
            mail_filter.refresh()
            heartbeat()
    finally:
        server.task_dispatcher.shutdown()
        wasyncore.close_all(channels)
