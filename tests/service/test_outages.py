"""Real jobs on a bucket whose server is stopped, and on a disk that is said to be full."""

import shutil
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
from safetensors.numpy import load

from bnode.posterior.stores import StoreError, open_store
from bnode.service.server import open_service
from bnode.service.settings import job_files, shard_files
from bnode.service.storage.housekeeping import DiskReserve
from bnode.service.storage.retry import RetryPolicy
from tests.buckets import KEY_ID, SECRET
from tests.serving import SMALL_JOB, LiveServer, until
from tests.written_job import WrittenJob

LONG_JOB = SMALL_JOB | {"run": SMALL_JOB["run"] | {"steps": 10**5, "checkpoint_seconds": 1}}
QUOTA_BYTES = 10**9
# Run at the start of the server and of each worker. No test may fill the machine's own disk.
TELL_OF_A_FULL_DISK = """
import os, shutil

def disk_usage(path, real=shutil.disk_usage):
    return real(path)._replace(free=0) if os.path.exists({switch!r}) else real(path)

shutil.disk_usage = disk_usage
"""


def warned(server, job_id, words):
    return until(lambda: words in " ".join((job := server.client.job(job_id))["warnings"]) and job)


def assert_undisturbed(server, job_id, reference, finished_job):
    steps = server.http.get(f"/v1/jobs/{job_id}/samples").json()["steps"]
    assert steps == list(range(110, steps[-1] + 1, 10))
    ours = load(server.http.get(f"/v1/jobs/{job_id}/samples.safetensors").content)
    theirs = load(reference.http.get(f"/v1/jobs/{finished_job['id']}/samples.safetensors").content)
    for name, draws in theirs.items():
        assert (ours[name][:, :10] == draws[:, : len(steps)]).all()


def test_a_job_on_a_bucket_outlasts_an_outage_a_full_quota_and_a_damaged_shard(
    s3, bucket_url, settings, server, finished_job
):
    variables = {"BNODE_STORE_URL": bucket_url, "BNODE_QUOTA_BYTES": str(QUOTA_BYTES)}
    with LiveServer(settings.home, CUDA_VISIBLE_DEVICES="", **variables) as live:
        job_id = live.run(SMALL_JOB)["id"]
        scores = server.client.report(finished_job["id"])["scores"]
        assert live.client.report(job_id)["scores"] == scores

        live.client.resume(job_id, steps=10**5)
        until(lambda: live.client.job(job_id)["draws"] > 10)
        s3.stop()
        waiting = warned(live, job_id, "cannot be reached. The job waits up to 600 s")
        answer = live.http.get(f"/v1/jobs/{job_id}/samples.npz")
        assert answer.status_code == 503
        assert answer.json()["detail"] == "The bucket draws cannot be reached. Try again later."
        s3.start()
        until(lambda: live.client.job(job_id)["draws"] > waiting["step"] / 10)

        service = open_service(replace(settings, store_url=bucket_url))
        with closing(service.database), (hog := WrittenJob(service)).row() as (_, row):
            row.stored_bytes = QUOTA_BYTES
        job = live.client.wait(job_id)
        assert (job["state"], job["attempt"]) == ("failed", 2)
        assert "would pass their quota of 1.0 GB" in job["error"]
        live.client.delete(hog.id)
        live.client.resume(job_id)
        until(lambda: live.client.job(job_id)["draws"] > job["draws"])
        live.client.cancel(job_id)
        assert live.client.wait(job_id)["state"] == "cancelled"
        assert_undisturbed(live, job_id, server, finished_job)

        log = (settings.home / job_files(job_id) / "worker.log").read_text()
        assert "Going on from step 200" in log
        assert SECRET not in log
        assert KEY_ID not in log
        assert not list(settings.home.rglob("*.safetensors"))

        shards = open_store(bucket_url).within(shard_files(job_id))
        shards.write(last := max(shards.entries()).name, b"")
        path, body = f"/v1/jobs/{job_id}/predict", {"dataset": "digits"}
        assert last in live.http.post(path, json=body).json()["detail"]
        ours = live.http.post(f"{path}?stop=10", json=body).json()["probabilities"]
        theirs = server.http.post(f"/v1/jobs/{finished_job['id']}/predict", json=body).json()
        assert ours == theirs["probabilities"]


def test_a_full_home_is_waited_for_then_fails_the_job_and_loses_nothing(
    tmp_path, server, finished_job
):
    home, switch = tmp_path / "home", tmp_path / "full"
    (tmp_path / "sitecustomize.py").write_text(TELL_OF_A_FULL_DISK.format(switch=str(switch)))
    variables = {"BNODE_STORE_WAIT_SECONDS": "4", "PYTHONPATH": str(tmp_path)}
    with LiveServer(home, CUDA_VISIBLE_DEVICES="", **variables) as live:
        job_id = live.start_drawing(LONG_JOB)["id"]
        switch.touch()
        warned(live, job_id, "No space left on device. The job waits up to 4 s")
        job = live.client.wait(job_id)
        assert job["state"] == "failed"
        assert "No space left on device. The job waited 4 s" in job["error"]
        assert_undisturbed(live, job_id, server, finished_job)

        live.client.resume(job_id)
        log = home / job_files(job_id) / "worker.log"
        until(lambda: log.read_text().count("The job waits up to") == 2)
        live.client.cancel(job_id)
        assert live.client.wait(job_id)["state"] == "cancelled"
        live.client.delete(job_id)
        assert not list((home / "jobs").iterdir())


def test_the_reserve_is_given_up_on_a_full_disk_and_taken_again_when_there_is_room(
    tmp_path, monkeypatch
):
    def descriptors_held_at(free_bytes):
        usage = real._replace(total=10 << 20, free=free_bytes)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        reserve.adjust()
        return psutil.Process().num_fds() - before

    real, before = shutil.disk_usage(tmp_path), psutil.Process().num_fds()
    with closing(DiskReserve(tmp_path)) as reserve:
        held = [descriptors_held_at(kib << 10) for kib in (5000, 600, 100, 600, 5000)]
        assert not list(tmp_path.iterdir())
    assert held == [1, 1, 0, 0, 1]


def test_a_wait_keeps_asking_whether_to_stop_and_none_follows_one_in_vain():
    answers, warnings, tries = iter([False] * 6 + [True]), [], []

    def request():
        tries.append(None)
        raise StoreError("It is full.")

    policy = RetryPolicy(600, lambda: next(answers), warnings.append)
    for _ in range(2):
        with pytest.raises(StoreError, match="It is full"):
            policy.call(request)
    assert warnings == ["It is full. The job waits up to 600 s for the store."]
    assert 1 < len(tries) < 7
