"""A private PostgreSQL on loopback."""

import shutil
import socket
import subprocess
from pathlib import Path

import psycopg

PASSWORD = "s3cret-word"


class PostgresServer:
    """A database cluster in `directory`, run as the postgres user."""

    def __init__(self, directory):
        self._bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self._directory = directory
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        shutil.chown(directory, "postgres")
        (directory / "password").write_text(PASSWORD)
        self._run_program(
            "initdb", "--no-sync", "--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8"
        )

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, "-D", "data", *arguments]
        subprocess.run(command, user="postgres", cwd=self._directory, check=True, stdout=subprocess.DEVNULL)

    def start(self, extra_options=""):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._directory} -c fsync=off {extra_options}"
        self._run_program("pg_ctl", "start", "--wait", "-l", "log", "-o", options)

    def stop(self):
        if (self._directory / "data/postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "--wait", "--mode=fast")

    def get_url(self, database):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self._port}/{database}"

    def create_database(self, database, options=""):
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database} {options}")
        return self.get_url(database)
