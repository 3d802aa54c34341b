"""What only PostgreSQL has: a URL, a server that restarts, and several bnode servers on it."""

import os
import socket
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
from sqlalchemy.exc import DBAPIError

from bnode.service.database import jobs
from bnode.service.database.connection import Database, now
from bnode.service.server import open_service
from bnode.service.settings import Settings, StartupError
from tests.dynamics.subjects import study_on
from tests.postgres import PASSWORD
from tests.serving import LINEAR_JOB, LiveServer, idle_server, until


@pytest.fixture
def backend():
    return "postgres"


def refusal(home, url):
    settings = replace(Settings.from_environment(home), database_url=url)
    with pytest.raises(StartupError) as caught:
        open_service(settings)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + repr(settings)
    return str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "{}",
        "mysql://bnode:{}@/name",
        "sqlite:///{}",
        "postgresql://bnode:{}/name",
        "postgresql://bnode:half@{}@/name",
    ],
)
def test_a_malformed_url_is_explained_and_never_quoted(tmp_path, url):
    assert "postgresql://USER:PASSWORD@HOST" in refusal(tmp_path, url.format(PASSWORD))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "[postgres]" in refusal(tmp_path, "postgresql:///name")


def test_a_database_that_cannot_be_used_is_explained(tmp_path, postgres):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        unreachable = f"postgres://bnode:{PASSWORD}@127.0.0.1:{deaf.getsockname()[1]}/name"
        assert "Connection refused" in refusal(tmp_path, unreachable)
    url = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    assert "UTF8" in refusal(tmp_path, url)
    assert "authentication failed" in refusal(tmp_path, url.replace(PASSWORD, f"{PASSWORD}2"))
    assert "does not exist" in refusal(tmp_path, url.replace("/test", "/absent"))


def test_the_time_is_the_databases_and_not_this_machines(service, monkeypatch):
    with service.database.reading() as session:
        before = now(session)
        monkeypatch.setattr("time.time", lambda: 0.0)
        assert now(session) > before


@pytest.mark.parametrize("in_a_message", [False, True])
def test_a_frozen_writer_loses_its_turn_and_its_writes(service, enqueue, in_a_message):
    job_id = enqueue()

    def freeze_while_another_writes():
        with service.database.writing() as frozen:
            jobs.find(frozen, job_id).step = 1
            frozen.flush()
            if in_a_message:
                driver = frozen.connection().connection.driver_connection
                os.write(driver.fileno(), b"Q\0\0\1\0SELECT")
            with other.writing() as session:
                jobs.find(session, job_id).draws = 2

    other = Database(replace(service.settings, heartbeat_seconds=2))
    with closing(other), pytest.raises(DBAPIError):
        freeze_while_another_writes()
    with service.database.reading() as session:
        job = jobs.find(session, job_id)
    assert (job.step, job.draws) == (0, 2)


def test_links_and_sessions_hold_and_end_on_every_server(settings):
    home, url, path = settings.home, settings.database_url, "/dashboard/session"
    with idle_server(home, database_url=url) as one, idle_server(home, database_url=url) as other:
        link = {"Authorization": f"Bearer {one.client.sign_in_link().partition('key=')[2]}"}
        del one.http.headers["Authorization"], other.http.headers["Authorization"]
        one.http.cookies = other.http.post(path, headers=link).raise_for_status().cookies
        assert one.http.post(path, headers=link).status_code == 401
        assert one.http.get("/v1/jobs").status_code == 200
        other.http.delete(path).raise_for_status()
        assert one.http.get("/v1/jobs").status_code == 401


def test_two_servers_run_each_job_once_and_outlast_a_restart_of_the_database(postgres, tmp_path):
    environment = {"BNODE_DATABASE_URL": postgres.new_database(), "CUDA_VISIBLE_DEVICES": ""}
    with LiveServer(tmp_path, **environment) as one, LiveServer(tmp_path, **environment) as other:
        with ThreadPoolExecutor(2) as pool:
            options = {"json": LINEAR_JOB, "headers": {"Idempotency-Key": "once"}}
            answers = pool.map(lambda each: each.http.post("/v1/jobs", **options), (one, other))
            (first,) = {answer.json()["id"] for answer in answers}
        endless = other.start_drawing()
        worker = psutil.Process(endless["worker"]["pid"])
        assert PASSWORD not in " ".join(worker.cmdline())

        finished = other.client.job(first)
        assert (finished["state"], finished["attempt"], finished["draws"]) == ("succeeded", 1, 10)
        assert finished["finished_at"] <= endless["started_at"]
        assert endless["attempt"] == 1
        assert one.http.get(f"/v1/jobs/{first}/logs").text.count("Attempt") == 1
        assert one.http.get("/v1/jobs/a%00b").status_code == 404
        for path in ("", "/report", "/metrics", "/samples.safetensors"):
            seen = (each.http.get(f"/v1/jobs/{first}{path}") for each in (one, other))
            assert len({response.raise_for_status().content for response in seen}) == 1

        postgres.stop()
        try:
            assert one.http.get("/v1/jobs").status_code == 503
        finally:
            postgres.start()
        draws = one.client.job(endless["id"])["draws"]
        until(lambda: other.client.job(endless["id"])["draws"] > draws)
        one.client.cancel(endless["id"])
        assert other.client.wait(endless["id"], timeout=60)["state"] == "cancelled"
        assert PASSWORD not in one.http.get(f"/v1/jobs/{endless['id']}/logs").text


def test_a_dynamics_job_with_its_draws_in_a_bucket_has_the_results_that_it_has_locally(
    postgres, bucket_url, server, tmp_path
):
    settings = {"BNODE_DATABASE_URL": postgres.new_database(), "BNODE_STORE_URL": bucket_url}
    with LiveServer(tmp_path / "home", **settings) as served:
        assert study_on(served, tmp_path) == study_on(server, tmp_path)
