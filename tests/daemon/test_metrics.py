import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from nbfilter.daemon.metrics import MetricsApplication, WorkerMetrics
from nbfilter.filter import ClassificationEvent
from nbfilter.mail.result import UNSCORED
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.crashes import list_child_pids
from tests.support.daemon import send_message
from tests.support.maildir import create_maildir, deliver_message


def fetch_page(daemon, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{daemon.addresses['metrics']}{path}") as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def fetch_metrics(daemon):
    families = text_string_to_metric_families(fetch_page(daemon, "/metrics")[1])
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_sum_all_workers_and_health_reports_a_failed_worker(tmp_path, trained_filter):
    maildir = create_maildir(tmp_path / "Maildir", ".Junk")
    with DaemonProcess(tmp_path, "--maildir", maildir, "--metrics", "127.0.0.1:0") as daemon:
        for seed in range(3):
            send_message(daemon, generate_spam(seed))
        deliver_message(maildir, generate_ham(1))
        wait_until(
            lambda: fetch_metrics(daemon)["nbfilter_scoring_seconds_count",] == 4, "four classifications"
        )
        correction_count = fetch_metrics(daemon)["nbfilter_corrections_last_day", "spam"]
        trained_filter.learn(generate_ham(2), "spam")
        samples = fetch_metrics(daemon)
        assert samples["nbfilter_messages_total", "spam", "smtp"] == 3
        assert samples["nbfilter_messages_total", "ham", "watcher"] == 1
        assert (samples["nbfilter_lessons", "spam"], samples["nbfilter_corrections_last_day", "spam"]) == (
            16,
            correction_count + 1,
        )
        assert fetch_page(daemon, "/health") == (200, "ok\n")

        (maildir.parent / "state/maildirs.sqlite").rename(tmp_path / "old-index")
        set_version_script = (
            "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA user_version = 99')"
        )
        for path in daemon.state.glob("maildirs.sqlite-*"):
            path.unlink()
        subprocess.run(
            [sys.executable, "-c", set_version_script, daemon.state / "maildirs.sqlite"], check=True
        )
        os.kill(list_child_pids(daemon.process.pid)[0], signal.SIGKILL)  # its replacement cannot start
        wait_until(
            lambda: fetch_page(daemon, "/health") == (503, "not answering: retraining worker\n"),
            "the health check to fail",
        )


def test_unknown_via_is_counted_as_other(empty_filter):
    metrics = WorkerMetrics()
    metrics.record_classification(ClassificationEvent(None, UNSCORED, "", "new-protocol", 0.001))
    messages = next(MetricsApplication(empty_filter, [metrics], {}).collect())
    counts = [(sample.labels, sample.value) for sample in messages.samples if sample.value]
    assert counts == [({"via": "other", "verdict": "unsure"}, 1)]
