"""The database as one file: whole when its server has stopped, and never trusted when damaged."""

import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pytest
from sqlalchemy import select

from bnode.service.database import jobs, sqlite
from bnode.service.database.connection import LockedError
from bnode.service.database.tables import Job, State
from bnode.service.scheduling import local
from bnode.service.scheduling.scheduler import Scheduler
from bnode.service.server import open_service
from bnode.service.settings import Settings, StartupError
from tests.serving import SMALL_JOB, LiveServer, idle_server, until
from tests.written_job import WrittenJob

# Renames the jobs with a write-ahead log, and ends without folding the log into the file.
LEAVE_A_LOG = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.execute("PRAGMA journal_mode = WAL")
connection.execute("UPDATE jobs SET name = 'only in the log' || hex(zeroblob(50000))")
os._exit(0)
"""
COMMIT = """
import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=20, isolation_level=None).execute("UPDATE jobs SET step = 7")
"""
FREEZE_IN_A_COMMIT = """
import os, signal, sqlite3, time
time.sleep(1)
connection = sqlite3.connect(os.environ["BNODE_HOME"] + "/bnode.sqlite", isolation_level=None)
connection.execute("BEGIN EXCLUSIVE")
os.kill(os.getpid(), signal.SIGSTOP)
"""


def run_on(path, program):
    subprocess.run([sys.executable, "-S", "-c", program, path], check=True)


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return [value for (value,) in connection.execute(statement)]


def database_files(settings):
    return sorted(path.name for path in settings.home.glob("bnode.sqlite*"))


@contextmanager
def committing(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


def test_a_server_that_got_sigterm_leaves_one_file_with_every_job(settings, tmp_path_factory):
    server = LiveServer(settings.home, CUDA_VISIBLE_DEVICES="")
    server.start()
    try:
        ids = [WrittenJob(service := open_service(settings)).id]
        service.database.close()
        server.client.create_token("last")
    finally:
        server.stop()
    assert server.process.returncode == -signal.SIGTERM
    assert database_files(settings) == ["bnode.sqlite"]
    moved = shutil.move(settings.database_file, tmp_path_factory.mktemp("moved"))
    assert query(moved, "SELECT id FROM jobs") == ids
    assert query(moved, "SELECT name FROM tokens") == ["last"]
    assert query(moved, "PRAGMA journal_mode") == ["delete"]


def test_commits_that_are_only_in_a_write_ahead_log_are_folded_in(service, settings, enqueue):
    enqueue()
    service.database.close()
    run_on(settings.database_file, LEAVE_A_LOG)
    assert "bnode.sqlite-wal" in database_files(settings)
    open_service(settings).database.close()
    assert database_files(settings) == ["bnode.sqlite"]
    assert query(settings.database_file, "SELECT substr(name, 1, 15) FROM jobs") == [
        "only in the log"
    ]
    assert query(settings.database_file, "PRAGMA journal_mode") == ["delete"]


def test_another_files_log_is_not_folded_into_a_restored_backup(service, settings, enqueue):
    enqueue()
    backup = settings.database_file.read_bytes()
    WrittenJob(service)
    service.database.close()
    run_on(settings.database_file, LEAVE_A_LOG)
    settings.database_file.write_bytes(backup)
    with pytest.raises(StartupError, match=r"is damaged.*move bnode\.sqlite-wal away"):
        open_service(settings)
    assert settings.database_file.read_bytes() == backup


@pytest.mark.parametrize("checked_whole_bytes", [sqlite.CHECKED_WHOLE_BYTES, 0])
@pytest.mark.parametrize("damage", ["cut short", "a page of zeros"])
def test_a_damaged_database_is_refused_and_left_as_it_is(
    service, settings, monkeypatch, damage, checked_whole_bytes
):
    monkeypatch.setattr(sqlite, "CHECKED_WHOLE_BYTES", checked_whole_bytes)
    WrittenJob(service)
    service.database.close()
    open_service(settings).database.close()
    path = settings.database_file
    (page,) = query(path, "SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    content = bytearray(path.read_bytes())
    if damage == "cut short":
        del content[len(content) // 2 :]
    else:
        content[(page - 1) * 4096 : page * 4096] = bytes(4096)
    path.write_bytes(content)
    with pytest.raises(StartupError, match=r"is damaged.*backup.*bnode recover"):
        open_service(settings)
    assert path.read_bytes() == content


@pytest.mark.parametrize("change", ["is gone", "has been replaced"])
def test_a_database_that_vanishes_under_a_server_is_noticed(tmp_path, caplog, change):
    path = Settings.from_environment(tmp_path).database_file
    with idle_server(tmp_path) as server:
        server.client.submit(SMALL_JOB)
        assert server.http.get("/v1/jobs").status_code == 200
        moved = path.rename(tmp_path / "moved")
        if change == "has been replaced":
            shutil.copy(moved, path)
        assert server.http.get("/v1/jobs").status_code == 503
        assert server.http.post("/v1/jobs", json=SMALL_JOB).status_code == 503
    assert f"{path} {change}" in caplog.text
    assert path.exists() == (change == "has been replaced")


def test_a_request_that_waits_for_a_commit_holds_up_no_other(tmp_path):
    with idle_server(tmp_path) as server, ThreadPoolExecutor(1) as pool:
        job_id = server.client.submit(SMALL_JOB)["id"]
        with committing(tmp_path / "bnode.sqlite"):
            waiting = pool.submit(server.client.job, job_id)
            for _ in range(20):
                assert server.http.get("/healthz", timeout=20).status_code == 200
            assert not waiting.done()
        assert waiting.result()["id"] == job_id


def test_a_servers_overlapping_reads_do_not_keep_a_worker_from_committing(
    service, settings, enqueue
):
    def read_until(done):
        while not done.is_set():
            with service.database.reading() as session:
                session.scalar(select(Job.step))
                done.wait(0.05)

    enqueue()
    done = threading.Event()
    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(read_until, done) for _ in range(8)]
        try:
            run_on(settings.database_file, COMMIT)
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None] * 8
    assert query(settings.database_file, "SELECT step FROM jobs") == [7]


def test_a_worker_that_freezes_in_a_commit_is_killed(service, enqueue, monkeypatch):
    command = [sys.executable, "-S", "-c", FREEZE_IN_A_COMMIT]
    monkeypatch.setattr(local, "module_command", lambda _: command)
    settings, job_id = replace(service.settings, heartbeat_seconds=3, max_retries=0), enqueue()
    executor = local.LocalExecutor(settings, service.hardware)

    def failed():
        with suppress(LockedError), service.database.reading_at_once() as session:
            return jobs.in_state(session, State.FAILED)

    with Scheduler(settings, service.database, executor, service.hardware).running():
        (job,) = until(failed)
    assert job.id == job_id
    assert "gave no sign of life for 3 s" in job.error
