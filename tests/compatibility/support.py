"""Installs the released fixtures and drives nbfilter through its public interfaces only."""

import io
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from nbfilter.cli import main

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
TIMEOUT_SECONDS = 30
CONFIG = """
state = "state"
[proxy]
listen = "127.0.0.1:0"
workers = 1
[maildir]
path = "mail/{domain}/{user}/Maildir"
categories = ["Bills", "账单"]
"""


def load_json_fixture(filename):
    return json.loads((FIXTURE_DIRECTORY / filename).read_bytes())


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


MESSAGES = {name: text.encode() for name, text in load_json_fixture("messages.json").items()} | {
    path.stem: path.read_bytes() for path in FIXTURE_DIRECTORY.glob("messages/*.eml")
}
EXAMPLES = parse_json_lines((FIXTURE_DIRECTORY / "examples.jsonl").read_text())
EXAMPLE_COUNTS = {"spam": 22, "ham": 23}


def run_command(*arguments, expected_statuses=(0,)):
    """Run the command line in this process, check its exit status and return its standard output."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            exit_status = main(list(map(str, arguments)))
        except SystemExit as error:
            exit_status = error.code
    assert exit_status in expected_statuses, f"{arguments} exited with {exit_status}: {stderr.getvalue()}"
    return stdout.getvalue()


def wait_until(predicate, description):
    """Return the first true result of `predicate`. It is retried if a file is renamed during a call."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError):
            if result := predicate():
                return result
        time.sleep(0.02)
    raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} s waiting for {description}")


def fetch_url(url):
    """Return the response body, following redirects with cookies and without a proxy."""
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    with opener.open(url, timeout=TIMEOUT_SECONDS) as response:
        return response.read().decode()


def read_maildir(maildir):
    """Return the content of each message by its path relative to `maildir`."""
    paths = [*maildir.glob("**/new/*"), *maildir.glob("**/cur/*")]
    return {str(path.relative_to(maildir)): path.read_bytes() for path in paths}


def deliver_message(maildir, filename, content):
    temporary_path = maildir / "tmp" / filename
    temporary_path.write_bytes(content)
    temporary_path.rename(maildir / "new" / filename)


class Installation:
    """A configuration file, a state directory and a mail root under `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.config_path = directory / "config.toml"
        self.state_directory = directory / "state"
        self.log_path = directory / "daemon.log"
        self.config_path.write_text(CONFIG)
        self.state_directory.mkdir(0o700)

    def run_command(self, *arguments, **options):
        return run_command(*arguments, "--config", self.config_path, **options)

    def get_status(self, *arguments):
        return json.loads(self.run_command("status", "--json", *arguments))

    def write_message(self, name):
        path = self.directory / f"{name}.eml"
        path.write_bytes(MESSAGES[name])
        return path

    def get_maildir(self, local_part):
        return self.directory / "mail/example.org" / local_part / "Maildir"

    def create_maildir(self, local_part):
        maildir = self.get_maildir(local_part)
        for folder in ("", ".Junk", ".Bills"):
            for subdirectory in ("cur", "new", "tmp"):
                (maildir / folder / subdirectory).mkdir(parents=True)
        return maildir

    def install_database(self, name, *statements):
        """Load the dump `name`.sql, then execute `statements`, each a pair of SQL and parameters."""
        path = self.state_directory / f"{name}.sqlite"
        path.touch(0o600)
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.executescript((FIXTURE_DIRECTORY / f"{name}.sql").read_text())
            for sql, parameters in statements:
                connection.execute(sql, parameters)

    def install_maildir(self):
        """Install the released maildir and its records, with the path placeholder substituted."""
        maildir = self.create_maildir("ann")
        for relative_path, file in load_json_fixture("maildir.json").items():
            (maildir / relative_path).write_bytes(file["content"].encode())
            os.utime(maildir / relative_path, ns=(file["mtime_ns"], file["mtime_ns"]))
        mail_root = [str(self.directory / "mail")]
        self.install_database(
            "maildirs",
            ("UPDATE started SET pattern = CAST(replace(pattern, '/MAIL_ROOT', ?) AS BLOB)", mail_root),
            ("UPDATE maildirs SET path = CAST(replace(path, '/MAIL_ROOT', ?) AS BLOB)", mail_root),
        )
        return maildir

    def install_review_database(self):
        """Install recent.sqlite with current message timestamps, so that `web.keep_days` expires none."""
        self.install_database("recent", ("UPDATE messages SET time = ?", [time.time()]))

    @contextmanager
    def run_daemon(self, *options):
        """Start `nbfilter run` with `options`, and yield the `daemon` object of `status --json`."""
        command = [sys.executable, "-m", "nbfilter", "run", "--config", self.config_path, *options]
        with self.log_path.open("wb") as log_file:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file)

        def get_ready_daemon():
            assert process.poll() is None, self.log_path.read_text()
            # Polling `status` earlier would make it the first process to open the released state.
            if "ready" not in self.log_path.read_text():
                return None
            daemon = self.get_status()["daemon"]
            return daemon if daemon and daemon["ready"] else None

        try:
            yield wait_until(get_ready_daemon, "the daemon to be ready")
        finally:
            process.terminate()
            process.wait(TIMEOUT_SECONDS)
