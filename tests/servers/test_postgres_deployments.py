"""PostgreSQL with TLS, behind PgBouncer, with legacy encodings, and when it stops responding."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from nbfilter import Filter
from nbfilter.errors import StateError
from nbfilter.storage import postgres as postgres_backend
from nbfilter.storage.postgres import PostgreSQL
from nbfilter.testing.sample_messages import generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.postgres import PASSWORD, PostgresServer
from tests.support.samples import train_on_samples
from tests.support.state import assert_model_matches_log


@pytest.fixture(scope="module")
def cluster_directory():
    with tempfile.TemporaryDirectory(prefix="nbf-") as root:
        yield Path(root)


@pytest.fixture(scope="module")
def postgres(cluster_directory):
    server = PostgresServer(cluster_directory)
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=database"
        " -addext subjectAltName=IP:127.0.0.1 -keyout data/server.key -out data/server.crt"
    )
    subprocess.run(command.split(), user="postgres", cwd=cluster_directory, check=True, capture_output=True)
    server.start("-c ssl=on")
    try:
        yield server
    finally:
        server.stop()


def test_verify_full_uses_the_system_ca_bundle(tmp_path, postgres, cluster_directory, monkeypatch):
    url = postgres.create_database("tls") + "?sslmode=verify-full"
    certificate_path = cluster_directory / "data/server.crt"
    with pytest.raises(StateError, match=r"certificate verify failed.*sslrootcert=PATH"):
        Filter.open(tmp_path / "untrusted", ledger=url)
    Filter.open(tmp_path / "private", ledger=f"{url}&sslrootcert={certificate_path}").close()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    with Filter.open(tmp_path / "system", ledger=url) as mail_filter:
        assert mail_filter.learn(generate_spam(1), "spam")


@pytest.fixture
def pooled_url(postgres, server_root):
    server_port = urlsplit(postgres.create_database("pooled")).port
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (server_root / "users").write_text(f'"postgres" "{PASSWORD}"\n')
    (server_root / "pgbouncer.ini").write_text(
        f"[databases]\npooled = host=127.0.0.1 port={server_port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
    )

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "--quiet", "pgbouncer.ini"]
    with subprocess.Popen(command, user="postgres", cwd=server_root) as process:
        try:
            wait_until(is_listening, "PgBouncer to listen")
            yield f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/pooled"
        finally:
            process.kill()


def test_hosts_share_a_session_of_pgbouncer_in_transaction_mode(tmp_path, pooled_url):
    with (
        Filter.open(tmp_path / "first", ledger=pooled_url) as first,
        Filter.open(tmp_path / "second", ledger=pooled_url) as second,
    ):
        train_on_samples(first)
        for index in range(8):
            assert second.learn(generate_spam(index), "spam", "ann")
        assert first.forget_user("ann") == 8
        assert_model_matches_log(second)
    with closing(PostgreSQL(pooled_url)) as database:
        assert database.execute("SHOW lock_timeout") == [("0",)]  # no setting leaks to other clients


def create_database_with_encoding(postgres, encoding):
    return postgres.create_database(encoding.lower(), f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")


def test_sql_ascii_database_stores_any_user_name(tmp_path, postgres):
    url = create_database_with_encoding(postgres, "SQL_ASCII")
    with Filter.open(tmp_path / "first", ledger=url) as mail_filter:
        assert mail_filter.learn(generate_spam(1), "spam", "小明")
    with Filter.open(tmp_path / "second", ledger=url) as mail_filter:
        assert mail_filter.count_damaged_examples() == 0
        assert mail_filter.forget_user("小明") == 1


def test_latin1_database_names_the_fix_for_other_characters(tmp_path, postgres, cli):
    url = create_database_with_encoding(postgres, "LATIN1")
    with Filter.open(tmp_path / "state", ledger=url) as mail_filter:
        assert mail_filter.learn(generate_spam(1), "spam", "zoë")
        with pytest.raises(StateError, match=r"LATIN1.*--encoding=UTF8"):
            mail_filter.learn(generate_spam(1), "spam", "小明")
        assert mail_filter.create_backup(tmp_path / "backup") == 1
    result = cli("doctor", "--listen", "off", "--state", tmp_path / "state", "--ledger", url)
    assert result.status == 1
    assert "has the encoding LATIN1" in result.out


def test_query_to_a_hung_server_times_out_and_the_next_reconnects(postgres, monkeypatch):
    with closing(PostgreSQL(postgres.create_database("hung"))) as database:
        [(backend_pid,)] = database.execute("SELECT pg_backend_pid()")
        os.kill(backend_pid, signal.SIGSTOP)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(postgres_backend, "_RESPONSE_TIMEOUT_SECONDS", 0.2)
                with pytest.raises(StateError, match=r"/hung: the server did not respond within 0\.2 s"):
                    database.execute("SELECT 1")
            assert database.execute("SELECT 1") == [(1,)]
        finally:
            os.kill(backend_pid, signal.SIGCONT)
