"""A real PostgreSQL server of the tests' own, which listens on a Unix socket alone."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.programs import require_extra, require_program
from tests.serving import until

PASSWORD = "not-for-any-log"


class Postgres:
    def __init__(self):
        require_extra("postgres", "psycopg")
        self._programs = require_program("initdb").resolve().parent
        self._names = (f"test{number}" for number in itertools.count())

    def __enter__(self):
        # Not under pytest's folder, which only its owner may enter: PostgreSQL refuses root.
        self._folder = Path(tempfile.mkdtemp(prefix="postgres"))
        self._options = {"cwd": self._folder, "user": "nobody" if os.geteuid() == 0 else None}
        if user := self._options["user"]:
            shutil.chown(self._folder, user)
        (self._folder / "password").write_text(PASSWORD)
        arguments = "--username=bnode --pwfile=password --auth=scram-sha-256 --encoding=UTF8"
        subprocess.run(
            [self._programs / "initdb", *arguments.split(), "--no-locale", "--no-sync", "data"],
            check=True,
            stdout=subprocess.DEVNULL,
            **self._options,
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-F", "-h", "", "-k", self._folder]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stderr=log, **self._options)
        probe = [self._programs / "pg_isready", "--quiet", "--host", self._folder]
        until(lambda: subprocess.run(probe).returncode == 0)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(timeout=60)

    def new_database(self, options=""):
        """Its URL."""
        import psycopg

        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := next(self._names))} {options}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://bnode:{PASSWORD}@/{name}?host={self._folder}"
