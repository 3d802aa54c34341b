"""Kills at random moments. BNODE_TEST_KILLS=200 makes it the full test, of under an hour."""

import contextlib
import os
import random
import time
from collections import Counter

import psutil
import pytest

from tests.serving import LiveServer, results_of

KILLS = int(os.environ.get("BNODE_TEST_KILLS", "3"))
STEPS = min(1500, 150 * KILLS)
HIDDEN = {"type": "dense", "units": 8, "activation": "tanh"}
JOB = {
    "data": {"dataset": "digits", "batch_size": 16, "augment": {"shift": 1}},
    "model": {
        "layers": [
            {"type": "max_pool", "size": 4},
            {"type": "flatten"},
            HIDDEN,
            {"type": "ode", "field": [HIDDEN], "solver": {"step_size": 1}},
            {"type": "dense", "units": 10},
        ]
    },
    "sampler": {
        "type": "sghmc",
        "chains": 2,
        "step_size": {"type": "cyclical", "initial": 0.01, "cycles": 3, "exploring": 0.2},
        "warm_start": {"steps": 50},
    },
    "run": {"steps": STEPS, "burn_in": 50, "thin": 25, "device": "cpu", "checkpoint_seconds": 0},
}


def await_moment(client, job_id, chance):
    """A random step further on or, one time in five, a moment of the worker's start."""
    if chance.random() > 0.2:
        wanted = min(client.job(job_id)["step"] + chance.randint(1, 150), STEPS)
        while (job := client.job(job_id))["step"] < wanted:
            assert not job["finished_at"], job["error"]
            time.sleep(0.2)
    time.sleep(chance.uniform(0, 1))


def strike(server, job_id, victims):
    """Whether there was anything to kill."""
    job = server.client.job(job_id)
    if job["state"] != "running" or not job["worker"]:
        return False
    if "server" in victims:
        server.process.kill()
    if "worker" in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(job["worker"]["pid"]).kill()
    if "server" in victims:
        server.stop()
        server.start()
    return True


@pytest.mark.timeout(200 + 60 * KILLS)
def test_no_kill_loses_a_job_or_loses_doubles_or_tears_a_draw(tmp_path):
    chance, kills, job_ids = random.Random(0), Counter(), []
    with LiveServer(tmp_path / "home", CUDA_VISIBLE_DEVICES="", BNODE_MAX_RETRIES="1000") as server:
        while kills.total() < KILLS:
            # A job gets one kill while it is scored, and must then end by itself.
            if not job_ids or server.client.job(job_ids[-1])["step"] == STEPS:
                job_ids.append(server.client.submit(JOB)["id"])
            await_moment(server.client, job_ids[-1], chance)
            victims = ("worker", "server and worker", "server", "worker")[kills.total() % 4]
            kills[victims] += strike(server, job_ids[-1], victims)

        calm = server.run(JOB)
        expected = results_of(server, calm["id"], tmp_path)
        for job_id in job_ids:
            job = server.client.wait(job_id, timeout=240)
            assert (job["state"], job["draws"]) == ("succeeded", calm["draws"]), job["error"]
            assert results_of(server, job_id, tmp_path) == expected
        assert len(list(server.client.jobs())) == len(job_ids) + 1
    print(f"{dict(kills)} over {len(job_ids)} jobs")
