"""The PostgreSQL implementation of the `Database` protocol."""

import os
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from nbfilter.errors import ConfigError, StateError
from nbfilter.storage.database import LOCK_TIMEOUT_SECONDS

_WRITE_LOCK_ID = int.from_bytes(b"nbfilter")
# An unreachable host must neither block the others nor keep the write lock.
_CONNECTION_TIMEOUTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 20_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
}
# A pooler such as PgBouncer may run each transaction in another session, so no state outlives one.
_BEGIN_TRANSACTION = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS:g}s';"
    " SET LOCAL idle_in_transaction_session_timeout = '60s'"
)
# The TCP timeouts miss a server that has hung, because its kernel still acknowledges.
_RESPONSE_TIMEOUT_SECONDS = 2 * LOCK_TIMEOUT_SECONDS
_BULK_RESPONSE_TIMEOUT_SECONDS = 600.0
_BULK_STATEMENTS = ("CREATE", "DELETE", "UPDATE lessons SET retracted_at = ? WHERE retracted_at", "VACUUM")
_UNICODE_ENCODINGS = ("UTF8", "SQL_ASCII")  # SQL_ASCII stores the client's bytes unchanged
_ENCODING_HINT = (
    "Run nbfilter backup, and restore the file into a database from createdb --encoding=UTF8"
    " --template=template0"
)
_CA_BUNDLE_PATHS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


class _ConnectionWithTimeout(psycopg.Connection[Any]):
    """A connection that raises TimeoutError if a response takes more than `timeout_seconds`."""

    timeout_seconds = _RESPONSE_TIMEOUT_SECONDS

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """Run the protocol operation `gen`. psycopg calls this for every statement."""
        try:
            return super().wait(gen, interval, timeout or self.timeout_seconds)
        except psycopg.errors._WaitTimeout:
            raise TimeoutError(f"the server did not respond within {self.timeout_seconds:g} s") from None


def _get_default_ca_settings(settings: dict[str, Any]) -> dict[str, str]:
    """Return the system's CA bundle as `sslrootcert`, if sslmode is verify-full and libpq has no other."""
    if (
        settings.get("sslmode", os.environ.get("PGSSLMODE")) != "verify-full"
        or "PGSSLROOTCERT" in os.environ
        or "service" in settings
        or os.access(os.path.expanduser("~/.postgresql/root.crt"), os.R_OK)  # noqa: PTH111 (never raises)
    ):
        return {}
    # For "system", the OpenSSL in psycopg's wheel searches a directory of its own, which does not exist.
    paths = filter(None, (ssl.get_default_verify_paths().cafile, *_CA_BUNDLE_PATHS))
    return {"sslrootcert": next((path for path in paths if Path(path).exists()), "system")}


def remove_password(url: str) -> str:
    """Return `url` without any password, for logs and error messages."""
    url = re.sub(r"(?<=://)([^:/@]*):[^@/]*@", r"\1@", url)
    return re.sub(r"(?<=[?&])(?:ssl)?password=[^&]*&?", "", url).rstrip("?&")


def _get_hint(error: Exception) -> str:
    if isinstance(error, psycopg.errors.UntranslatableCharacter):
        return _ENCODING_HINT
    if "certificate verify failed" in str(error):
        return "For a private certificate authority, add sslrootcert=PATH to the URL"
    return ""


class PostgreSQL:
    """A connection to `url`, opened on first use and again after any failure."""

    def __init__(self, url: str) -> None:
        self.column_types = {"serial": "BIGINT", "bytes": "BYTEA"}
        self._name = remove_password(url)
        try:
            self._settings: dict[str, Any] = _CONNECTION_TIMEOUTS | conninfo_to_dict(url)
            # An unescaped @ or / would put part of the password into the host or port, and so into errors.
            is_valid = not re.search(r"://[^@/]*(?:@[^/?]*|/[^?]*)@", url)
        except psycopg.Error:
            is_valid = False  # its message quotes the URL
        if not is_valid:
            raise ConfigError(
                "the training log's URL (ledger) is invalid",
                hint="Write postgresql://USER:PASSWORD@HOST/DATABASE, and percent-encode"
                " any @, /, % or space in the password",
            )
        self._settings = (
            _get_default_ca_settings(self._settings) | self._settings | {"client_encoding": "UTF8"}
        )
        self._connection: _ConnectionWithTimeout | None = None
        self._in_transaction = False

    def __str__(self) -> str:
        return self._name

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run `statement` with `values` for its ? placeholders, and return all rows."""
        # A server restart may have broken the connection. Only reads run outside a transaction.
        may_retry = self._connection is not None and not self._in_transaction
        try:
            if self._connection is None:
                self._connection = _ConnectionWithTimeout.connect(
                    autocommit=True, prepare_threshold=None, **self._settings
                )
            is_bulk = statement.startswith(_BULK_STATEMENTS)
            self._connection.timeout_seconds = (
                _BULK_RESPONSE_TIMEOUT_SECONDS if is_bulk else _RESPONSE_TIMEOUT_SECONDS
            )
            cursor = self._connection.execute(statement.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []
        except (psycopg.Error, TimeoutError) as error:
            is_broken = self._connection is not None and self._connection.broken
            self.close()
            if may_retry and is_broken:
                return self.execute(statement, values)
            cause = str(error).partition("\n")[0]
            raise StateError(f"cannot use {self}: {cause}", hint=_get_hint(error)) from None

    def has_table(self, name: str) -> bool:
        """Return whether the table `name` exists."""
        return self.execute("SELECT to_regclass(?)", (name,)) != [(None,)]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block atomically, excluding other writers."""
        self.execute(_BEGIN_TRANSACTION)
        self._in_transaction = True
        try:
            self.execute(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_ID})")
            yield
            self.execute("COMMIT")
        except BaseException:
            self.close()  # which rolls back
            raise
        finally:
            self._in_transaction = False

    def check_storage(self) -> None:
        """Raise StateError if the database's encoding cannot store every user name and category."""
        [(encoding,)] = self.execute("SHOW server_encoding")
        if encoding not in _UNICODE_ENCODINGS:
            raise StateError(
                f"{self} has the encoding {encoding}, which cannot store every name", hint=_ENCODING_HINT
            )

    def purge_deleted_data(self) -> None:
        """Vacuum the tables of training examples."""
        self.execute("VACUUM lessons, increments")

    def close(self) -> None:
        """Close the connection."""
        if self._connection:
            self._connection.close()
        self._connection = None
