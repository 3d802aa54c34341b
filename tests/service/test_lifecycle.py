"""Queueing, cancelling, failing and deleting."""

import psutil
import pytest
from safetensors.numpy import load_file

from bnode.client import ApiError
from tests.serving import SMALL_JOB, until


def stored_draws(server, job, folder):
    return load_file(server.client.download(job["id"], folder / "draws"))["layers.0.bias"].shape[1]


def test_a_running_job_holds_its_device_serves_draws_and_keeps_them_when_cancelled(
    server, tmp_path
):
    client = server.client
    running = server.start_drawing()
    cyclical = {"type": "cyclical", "initial": 0.05, "cycles": 1}
    changes = {}, {}, {"sampler": SMALL_JOB["sampler"] | {"step_size": cyclical}}
    waiting = [client.submit(SMALL_JOB | more)["id"] for more in changes]
    assert stored_draws(server, running, tmp_path) >= running["draws"]
    assert not client.report(running["id"])["final"]
    with pytest.raises(ApiError, match="cancel it first"):
        client.delete(running["id"])
    with pytest.raises(ApiError, match="first at step 110: try again later"):
        client.download(waiting[0], tmp_path / "early")
    with pytest.raises(ApiError, match="first at step 150: try again later"):
        client.download(waiting[2], tmp_path / "early")
    assert client.metrics(waiting[0]) == {"step": [], "values": {}}
    assert client.logs(waiting[0]) == ""
    assert until(lambda: client.job(waiting[0])["waiting_for"]) == "a slot on cpu"
    assert f"Job {waiting[0]} waits for a slot on cpu" in server.command("jobs").stdout

    page = server.http.get("/v1/jobs?state=queued&limit=2").json()
    rest = server.http.get(f"/v1/jobs?state=queued&cursor={page['next_cursor']}").json()
    assert [job["id"] for job in page["items"] + rest["items"]] == waiting[::-1]
    assert rest["next_cursor"] is None
    for job_id in waiting:
        assert client.cancel(job_id)["state"] == "cancelled"

    client.cancel(running["id"])
    job = client.wait(running["id"], timeout=60)
    assert (job["state"], job["warnings"]) == ("cancelled", [])
    assert stored_draws(server, job, tmp_path) == job["draws"] == job["step"] // 5
    assert len(client.metrics(job["id"], ["loss"])["step"]) == job["step"]
    assert client.cancel(job["id"]) == job
    until(lambda: not psutil.pid_exists(job["worker"]["pid"]))

    client.delete(job["id"])
    assert not (server.home / "jobs" / job["id"]).exists()
    assert server.http.get(f"/v1/jobs/{job['id']}").status_code == 404


def test_a_diverging_chain_fails_with_its_cause(server):
    job = server.run(SMALL_JOB | {"sampler": {"type": "sgld", "step_size": 1e6}})
    assert job["state"] == "failed"
    assert job["attempt"] == 1
    assert "diverged" in job["error"]
    assert "sampler.step_size" in job["error"]
    assert "Traceback" in server.client.logs(job["id"])


def test_a_job_that_has_succeeded_cannot_be_cancelled(server, finished_job):
    with pytest.raises(ApiError, match="already succeeded") as caught:
        server.client.cancel(finished_job["id"])
    assert caught.value.status == 409
    assert server.client.job(finished_job["id"]) == finished_job
