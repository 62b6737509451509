"""A worker that mail does not depend on may fail without end."""

import os
import socket
import sys

import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_spam
from nbfilter.testing.waiting import wait_until
from tests.daemon.test_metrics import fetch_page
from tests.support.daemon import ONE_WORKER_CONFIG, send_message

# A wrapper for `python -m nbfilter ARGUMENTS`, in which the named worker functions raise at once.
LAUNCHER = """
import sys
from nbfilter.cli import main
from nbfilter.daemon import workers
for name in sys.argv[1].split():
    setattr(workers, name, lambda *_: 1 / 0)
sys.exit(main(sys.argv[5:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("functions", ["run_web_worker run_refit_worker", "run_metrics_worker"])
def test_crash_loop_affects_neither_mail_nor_the_watchdog(tmp_path, functions):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{(name := f'nbfilter-test-{os.getpid()}')}")
        notify_socket.settimeout(20)
        with DaemonProcess(
            tmp_path,
            *("--web", "127.0.0.1:0", "--metrics", "127.0.0.1:0"),
            config=ONE_WORKER_CONFIG,
            wrapper=[sys.executable, "-c", LAUNCHER, functions],
            env=os.environ | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "200000"},
        ) as daemon:
            assert notify_socket.recv(99) == b"READY=1"
            wait_until(lambda: daemon.log.count("died with status 1") >= 2, "two restarts")
            # More than the socket's queue can have held.
            assert {notify_socket.recv(99) for _ in range(20)} == {b"WATCHDOG=1"}
            send_message(daemon, generate_spam(1))
            if "metrics" not in functions:
                expected = (200, "ok, but not answering: refit worker, review page\n")
                assert fetch_page(daemon, "/health") == expected
    assert daemon.process.returncode == 0
    assert "mail worker 1 died" not in daemon.log
