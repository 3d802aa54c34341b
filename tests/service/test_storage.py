"""Whose a store is, what is swept from it, and how much it may hold. No worker runs here."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load

from bnode.client import ApiError
from bnode.posterior.storage.shards import write_shard
from bnode.posterior.stores import open_store
from bnode.service.database import jobs
from bnode.service.database.draws import QuotaError, used_bytes
from bnode.service.database.tables import State
from bnode.service.server import open_service
from bnode.service.settings import StartupError, job_files, shard_files
from bnode.service.storage.orphans import sweep
from bnode.service.storage.ownership import MARK_FILE
from bnode.service.worker.recorder import Recorder
from tests.serving import SMALL_JOB, idle_server, until
from tests.written_job import ARRAYS, FLAT, MANIFEST, WrittenJob, written_job


def names(store):
    return {entry.name for entry in store.entries()}


def start(settings, **changes):
    open_service(replace(settings, **changes)).database.close()


def begin_attempt(service, job_id, **changes):
    with service.database.writing() as session:
        jobs.start(session, job := jobs.find(session, job_id), "cpu", "here")
    return Recorder(replace(service.settings, **changes), service.database, job_id, job.attempt)


def uncommitted_shard(service, job_id, first, attempt):
    store = service.settings.store.within(shard_files(job_id))
    return write_shard(store, MANIFEST, first, [first + 1], FLAT[:, :1], attempt)


def test_a_changed_store_is_refused_until_the_draws_are_there(service, settings, tmp_path_factory):
    (job := WrittenJob(service)).store(3)
    url = (other := tmp_path_factory.mktemp("other")).as_uri()
    with pytest.raises(StartupError, match=f"kept in the home, .* lacks 1 .* {job.id}"):
        start(settings, store_url=url)
    shutil.move(settings.home / "jobs", other)
    start(settings, store_url=url)
    with pytest.raises(StartupError, match=f"kept in {url}, .*BNODE_ABANDON_DRAWS"):
        start(settings)
    start(settings, abandon_draws=1)
    start(settings)


def test_the_store_cannot_change_under_a_running_job(service, settings, enqueue):
    begin_attempt(service, job_id := enqueue())
    with pytest.raises(StartupError, match=f"{job_id} is still writing to the home"):
        start(settings, store_url=(settings.home / "other").as_uri())


def test_a_home_may_be_moved(service, settings, tmp_path_factory):
    (job := WrittenJob(service)).store(3)
    service.database.close()
    moved = shutil.move(settings.home, tmp_path_factory.mktemp("moved") / "home")
    with idle_server(moved) as server:
        draws = load(server.http.get(f"{job.path}/samples.safetensors").raise_for_status().content)
    np.testing.assert_equal(draws, {name: array[:, :3] for name, array in ARRAYS.items()})


def test_another_databases_store_is_refused(settings, store_url):
    start(settings, store_url=store_url)
    with pytest.raises(StartupError, match="belongs to another database"):
        start(settings, store_url=store_url, home=settings.home / "second")


def test_a_lost_database_does_not_cost_the_draws(service, settings):
    WrittenJob(service).store(3)
    service.database.close()
    settings.database_file.unlink()
    with pytest.raises(StartupError, match="is missing or empty"):
        start(settings)
    elsewhere = replace(settings, store_url=(settings.home / "new").as_uri())
    with closing(open_service(elsewhere).database) as database:
        assert not any(sweep(elsewhere, database))


def test_a_bucket_that_does_not_exist_is_named_at_the_start(settings, s3):
    with pytest.raises(StartupError, match=r"BNODE_STORE_URL\. The bucket absent does not exist"):
        start(settings, store_url="s3://absent/prefix")


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_only_what_no_attempt_can_commit_is_swept(service, enqueue):
    job_id, store = enqueue(), service.settings.store
    files, killed = store.within(job_files(job_id)), begin_attempt(service, job_id)
    killed.shards_written(uncommitted_shard(service, job_id, 0, attempt=1))
    killed.checkpoint_taken(1, b"state")
    for name in ("worker.log", "notes.txt"):
        files.write(name, b"text")
    kept = names(files)
    uncommitted_shard(service, job_id, 1, attempt=1)
    for name in ("checkpoint-9-1.safetensors", "draws/0000000002-1.safetensors.partial"):
        files.write(name, b"")
    assert not any(sweep(service.settings, service.database))

    with killed.job() as (session, job):
        jobs.lose_worker(session, job, "was killed", max_retries=1)
    running = begin_attempt(service, job_id)
    pending = uncommitted_shard(service, job_id, 1, attempt=2)
    assert sum(sweep(service.settings, service.database)) == 3
    running.shards_written(pending)
    uncommitted_shard(service, job_id, 2, attempt=2)
    with running.job() as (session, job):
        jobs.finish(session, job, State.FAILED)
    assert sum(sweep(service.settings, service.database)) == 1
    assert names(files) == kept | {f"draws/{pending.file_name}"}


def test_a_delete_frees_everything_and_one_half_done_is_finished(tmp_path, store_url):
    home, store = tmp_path / "home", open_store(store_url)
    with idle_server(home, store_url=store_url, sweep_seconds=1) as server:
        with written_job(server, store_url=store_url) as job:
            (home / job_files(job.id)).mkdir(parents=True)
            (home / job_files(job.id) / "worker.log").touch()
            assert len(names(store)) == 4
        assert (names(store), list((home / "jobs").iterdir())) == ({MARK_FILE}, [])
        for name in (f"{shard_files(job.id)}/left", "jobs/not-ours/file"):
            store.write(name, b"over")
        until(lambda: names(store) == {MARK_FILE, "jobs/not-ours/file"})


def test_a_bucket_gives_the_same_downloads_as_the_home(server, tmp_path, bucket_url):
    with (
        idle_server(tmp_path, store_url=bucket_url) as other,
        written_job(other, store_url=bucket_url) as far,
        written_job(server) as near,
    ):
        for suffix in ("safetensors", "npz", "nc"):
            whole = server.http.get(f"{near.path}/samples.{suffix}?thin=3").content
            path, middle = f"{far.path}/samples.{suffix}?thin=3", len(whole) // 2
            end = other.http.get(path, headers={"Range": f"bytes={middle}-"})
            assert (end.status_code, end.content) == (206, whole[middle:])
            assert other.http.get(path).content == whole


def test_a_job_that_could_never_fit_the_quota_is_refused(tmp_path):
    with idle_server(tmp_path, quota_bytes=300_000) as server:
        job_id = server.client.submit(SMALL_JOB)["id"]
        server.client.cancel(job_id)
        words = r"run\.thin.* quota for all jobs is 300\.0 kB.*BNODE_QUOTA_BYTES"
        with pytest.raises(ApiError, match=words):
            server.client.submit(SMALL_JOB | {"run": SMALL_JOB["run"] | {"thin": 1}})
        with pytest.raises(ApiError, match=words):
            server.client.resume(job_id, steps=2000)
        with written_job(server):
            answer = server.http.post("/v1/jobs/validate", json=SMALL_JOB).json()
        assert "left of the server's quota" in answer["warnings"][-1]


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_jobs_share_the_quota_and_a_checkpoint_counts_once(service, enqueue):
    first_id, second_id = enqueue(), enqueue()
    shard = uncommitted_shard(service, first_id, 0, attempt=1)
    quota_bytes = shard.size_bytes + 5
    first, second = (
        begin_attempt(service, each, quota_bytes=quota_bytes) for each in (first_id, second_id)
    )
    first.shards_written(shard)
    for step in (1, 2):
        second.checkpoint_taken(step, b"state")
    with pytest.raises(QuotaError, match="delete other jobs"):
        second.shards_written(shard)
    with pytest.raises(QuotaError):
        first.checkpoint_taken(1, b"x")
    with first.job() as (session, job):
        assert used_bytes(session) == quota_bytes
        session.delete(job)
    second.shards_written(shard)
