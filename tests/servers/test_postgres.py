import itertools
import json
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from nbfilter import Filter
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.postgres import PASSWORD, PostgresServer
from tests.support.maildir import create_maildir, list_messages, move_message
from tests.support.samples import train_on_samples
from tests.support.smtp import SmtpClient, SmtpSink
from tests.support.training_log_contract import TrainingLogContract, assert_same_model

_counter = itertools.count()


@pytest.fixture(scope="module")
def postgres():
    with tempfile.TemporaryDirectory(prefix="nbf-") as root:
        server = PostgresServer(Path(root))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture
def url(postgres):
    return postgres.create_database(f"site{next(_counter)}")


@pytest.fixture
def open_filter(tmp_path, url):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Filter.open(tmp_path / f"host_{next(_counter)}", ledger=url))


class TestPostgreSQL(TrainingLogContract):
    pass


def test_three_hosts_keep_classifying_and_converge_after_a_database_outage(
    tmp_path, postgres, url, open_filter
):
    train_on_samples(observer := open_filter())
    maildir = create_maildir(tmp_path / "Maildir", ".Junk")

    unrelated_ham = compose_message(
        "curator@museum.example",
        "Fossil exhibition",
        "The trilobite gallery reopens after its renovation.",
        2,
    )

    def create_daemon(name, *options):
        return DaemonProcess(tmp_path / name, "--ledger", url, *options, config="[proxy]\nworkers = 1")

    def get_verdict(daemon, raw):
        with SmtpClient(daemon.address) as client:
            assert client.send_message(raw) == [250]
        return re.search(rb"Verdict: (\w+)", sink.messages[-1].data)[1].decode()

    def deliver_and_junk(raw):
        with SmtpClient(imap.address) as client:
            assert client.send_message(raw) == [250]
        move_message(list_messages(maildir)[0], maildir, ".Junk")

    with (
        SmtpSink() as sink,
        create_daemon("imap", "--maildir", maildir) as imap,
        create_daemon("mx1", "--relay", sink.relay) as mx1,
    ):
        with create_daemon("mx2", "--relay", sink.relay) as mx2:
            assert [get_verdict(mx, generate_ham(1)) for mx in (mx1, mx2)] == ["ham", "ham"]
            deliver_and_junk(generate_ham(1))
            wait_until(
                lambda: [get_verdict(mx, generate_ham(1)) for mx in (mx1, mx2)] == ["spam", "spam"],
                "spam verdicts on both hosts",
            )
        postgres.stop()
        try:
            with create_daemon("mx2", "--relay", sink.relay) as mx2:
                assert [
                    get_verdict(mx, raw) for mx in (mx1, mx2) for raw in (generate_ham(1), generate_spam(1))
                ] == ["spam"] * 4
                deliver_and_junk(unrelated_ham)
                wait_until(lambda: "Training is delayed" in imap.log, "the delayed training warning")
                assert get_verdict(mx2, unrelated_ham) != "spam"
                postgres.start()
                wait_until(
                    lambda: [get_verdict(mx, unrelated_ham) for mx in (mx1, mx2)] == ["spam", "spam"],
                    "spam verdicts on both hosts",
                )
        except BaseException:
            postgres.stop()
            postgres.start()
            raise
    with ExitStack() as stack:
        assert_same_model(
            observer,
            *(stack.enter_context(Filter.open(daemon.state, ledger=url)) for daemon in (imap, mx1, mx2)),
        )
    assert "cannot use postgresql://postgres@127.0.0.1" in mx2.log
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_close_saves_the_latest_examples_for_a_start_during_an_outage(
    tmp_path, postgres, url, open_filter, monkeypatch
):
    monkeypatch.setattr("nbfilter.storage.synchronizer._POLL_INTERVAL_SECONDS", 3600)
    with Filter.open(tmp_path / "mx", ledger=url):
        train_on_samples(open_filter())
    postgres.stop()
    try:
        with Filter.open(tmp_path / "mx", ledger=url) as restarted:
            assert restarted.classify(generate_spam(1)).verdict == "spam"
    finally:
        postgres.start()


def test_command_without_ledger_option_uses_the_cached_url(tmp_path, url, cli, monkeypatch):
    (tmp_path / "m").write_bytes(generate_spam(1))
    cli("status", "--ledger", url)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert cli("train", "--spam", tmp_path / "m").status == 0
    assert (
        json.loads(cli("status", "--json", "--ledger", url, "--state", tmp_path / "b").out)["learned"]["spam"]
        == 1
    )


@pytest.mark.parametrize(
    "password", ["invalid_url-one", "wro@ng-one", "wro/ng-one", "wro%ng-one", "wro ng-one", "wro?ng-one"]
)
def test_connection_errors_omit_the_password(url, cli, password):
    for invalid_url in (
        url.replace(PASSWORD, password),
        f"{url.replace(':' + PASSWORD, '')}?password={password}",
    ):
        completed = cli("status", "--ledger", invalid_url)
        assert completed.status == 1
        assert not re.search("wro|ng-one", completed.err)


def test_hosts_share_bounded_known_correspondents(tmp_path, url, monkeypatch):
    monkeypatch.setattr("nbfilter.training.retention.MAX_SENT_ENTRIES_PER_TASK", 1)
    senders = ("ann@example.net", "jo@example.net")
    messages = [compose_message(sender, "Saturday", "Shall we walk?", 1) for sender in senders]
    with Filter.open(tmp_path / "imap", ledger=url) as imap, Filter.open(tmp_path / "mx", ledger=url) as mx:
        for sender in senders:
            assert imap.learn_sent(f"From: robin@example.test\nTo: {sender}\n\nHello\n".encode(), "robin")
        wait_until(
            lambda: [result.verdict for result in mx.classify_many(messages, "robin")] == ["unsure", "ham"],
            "the other host to know only the latest correspondent",
        )
