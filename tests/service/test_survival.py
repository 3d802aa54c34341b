"""Whatever happens to its worker, a job ends with the draws and losses of an undisturbed one."""

import psutil
import pytest

from bnode.client import ApiError
from tests.serving import SMALL_JOB, LiveServer, results_of, until, worker_after_progress

LAYERS = [{"type": "max_pool", "size": 4}, {"type": "flatten"}, {"type": "dense", "units": 10}]
STEPS = 5000
JOB = {
    "data": {"dataset": "digits", "batch_size": 16},
    "model": {"layers": LAYERS},
    "sampler": {"type": "sghmc", "step_size": 0.001},
    "run": {"steps": STEPS, "burn_in": 0, "thin": 500, "device": "cpu", "checkpoint_seconds": 0.1},
}


@pytest.fixture(scope="module")
def watchful(tmp_path_factory):
    home = tmp_path_factory.mktemp("watchful")
    with LiveServer(home, CUDA_VISIBLE_DEVICES="", BNODE_HEARTBEAT_SECONDS="8") as server:
        yield server


def await_attempt(server, job_id, attempt):
    until(lambda: server.client.job(job_id)["attempt"] == attempt)


def test_a_freeze_a_sigterm_a_cancel_and_an_extension_leave_no_trace(watchful, tmp_path):
    job_id = watchful.client.submit(JOB | {"run": JOB["run"] | {"steps": STEPS - 1000}})["id"]
    blows = psutil.Process.suspend, psutil.Process.terminate
    for attempt, blow in enumerate(blows, start=2):
        blow(worker_after_progress(watchful, job_id))
        await_attempt(watchful, job_id, attempt)

    client = watchful.client
    worker_after_progress(watchful, job_id)
    with pytest.raises(ApiError, match="running already"):
        client.resume(job_id)
    client.cancel(job_id)
    cancelled = client.wait(job_id, timeout=60)
    assert (cancelled["state"], cancelled["checkpoint_step"]) == ("cancelled", cancelled["step"])
    client.resume(job_id)
    assert client.wait(job_id, timeout=120)["state"] == "succeeded"
    assert (
        f"from step {STEPS - 1000} to {STEPS}"
        in watchful.command("resume", job_id, "--steps", STEPS).stdout
    )
    job = client.wait(job_id, timeout=120)

    assert (job["state"], job["attempt"], job["draws"], job["warnings"]) == ("succeeded", 5, 10, [])
    assert client.report(job_id)["scope"]["step"] == STEPS
    assert results_of(watchful, job_id, tmp_path) == results_of(
        watchful, watchful.run(JOB)["id"], tmp_path
    )
    reasons = [event.data["reason"] for event in client.events(job_id) if "reason" in event.data]
    expected = "no sign of life", "told to end"
    assert [words in reason for words, reason in zip(expected, reasons, strict=True)] == [True] * 2


@pytest.mark.gpu
def test_a_tuned_job_that_is_killed_on_a_gpu_goes_on_to_the_same_draws(tmp_path):
    run = {"steps": 20_000, "thin": 500, "device": "cuda", "checkpoint_seconds": 0.1}
    job = SMALL_JOB | {"sampler": {"type": "sghmc", "chains": 2}, "run": run}
    with LiveServer(tmp_path / "home") as server:
        job_id = server.start_drawing(job)["id"]
        worker_after_progress(server, job_id).kill()
        resumed = server.client.wait(job_id, timeout=200)
        assert (resumed["state"], resumed["attempt"], resumed["engine"]) == (
            "succeeded",
            2,
            "fused",
        )
        assert "Going on from step" in server.client.logs(job_id)
        calm = server.run(job)["id"]
        assert results_of(server, job_id, tmp_path) == results_of(server, calm, tmp_path)


def test_a_damaged_checkpoint_is_named_and_costs_only_time(watchful, tmp_path):
    def of_length(steps):
        return JOB | {"run": JOB["run"] | {"steps": steps, "thin": 50}}

    job_id = watchful.run(of_length(100))["id"]
    (path,) = (watchful.home / "jobs" / job_id).glob("checkpoint-*")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    watchful.client.resume(job_id, steps=200)
    assert f"{path.name} is missing or damaged" in watchful.client.wait(job_id)["warnings"][-1]
    calm = watchful.run(of_length(200))["id"]
    assert results_of(watchful, job_id, tmp_path) == results_of(watchful, calm, tmp_path)


def test_a_job_past_its_memory_limit_fails_plainly_and_goes_on_with_a_higher_one(server):
    wide = [
        {"type": "conv", "channels": 256, "kernel": 1},
        {"type": "global_mean_pool"},
        LAYERS[-1],
    ]
    run = {"steps": 2, "device": "cpu", "memory_limit_bytes": 10**8}
    job = server.run(JOB | {"data": {"dataset": "digits"}, "model": {"layers": wide}, "run": run})
    assert (job["state"], job["attempt"]) == ("failed", 1)
    assert "host memory while taking a trial step, in model.layers[0]" in job["error"]
    assert "wanted 102.8 MB more. Its limit is 100.0 MB" in job["error"]
    server.client.resume(job["id"], memory_limit_bytes=4 * 10**9)
    assert server.client.wait(job["id"], timeout=120)["state"] == "succeeded"


@pytest.mark.parametrize(
    ("changes", "field", "words"),
    [
        ({}, "steps", "give more"),
        ({"steps": 5}, "steps", "at least its 200"),
        ({"step": 500}, "step", "Did you mean 'steps'"),
        ({"epochs": 2**31 - 1}, "run.steps", "less than or equal"),
        ([], "", "mapping"),
    ],
)
def test_a_resume_that_makes_no_sense_changes_nothing(server, finished_job, changes, field, words):
    response = server.http.post(f"/v1/jobs/{finished_job['id']}/resume", json=changes)
    (mistake,) = response.json()["errors"]
    assert (response.status_code, mistake["field"]) == (422, field)
    assert words in mistake["message"]
    assert server.client.job(finished_job["id"]) == finished_job
