"""The scheduler's choices, with real workers on a machine that is said to have other GPUs."""

import contextlib
import os
import signal

import psutil
import pytest

from bnode.service import scheduler
from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.devices import Hardware, visible_gpus
from bnode.service.executor import Executor
from tests.serving import until

TWO_GPUS = Hardware({"cuda:0": "GPU-absent-a", "cuda:1": "GPU-absent-b"})


@pytest.fixture
def tick(service):
    executor = Executor(service.settings)

    def tick(hardware, *job_ids):
        scheduler.Scheduler(service.database, executor, hardware).tick()
        with service.database.reading() as session:
            return [jobs.find(session, job_id) for job_id in job_ids]

    yield tick
    with service.database.reading() as session:
        for job in jobs.in_state(session, State.RUNNING):
            executor.kill(job.id, job.worker_pid)
            with contextlib.suppress(ChildProcessError):
                executor.describe_end(job.id)


def test_each_device_gets_the_oldest_job_that_it_suits(enqueue, tick, monkeypatch):
    monkeypatch.setenv("BNODE_TOKEN", "secret")
    requests = "cuda:1", "cuda:1", "auto", "cuda", "cpu"
    found = tick(TWO_GPUS, *map(enqueue, requests))
    assert [job.device for job in found] == ["cuda:1", None, "cuda:0", None, "cpu"]
    seen = [until(psutil.Process(job.worker_pid).environ) for job in found if job.device]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in seen] == ["GPU-absent-b", "GPU-absent-a", ""]
    assert not any("BNODE_TOKEN" in each for each in seen)


def test_a_gpu_that_torch_cannot_use_is_an_error_and_never_a_cpu_run(enqueue, tick):
    job_id = enqueue("cuda")
    job = until(lambda: (job := tick(TWO_GPUS, job_id)[0]).finished_at and job)
    assert (job.state, job.step) == ("failed", 0)
    assert "needs a GPU" in job.error


def test_a_broken_driver_fails_gpu_jobs_and_is_named_to_the_rest(enqueue, tick):
    insisting, flexible = tick(Hardware({}, "it is broken"), enqueue("cuda"), enqueue("auto"))
    assert insisting.state == "failed"
    assert "it is broken" in insisting.error
    assert flexible.warnings == ["The job runs on the CPU, because it is broken."]


def test_a_frozen_worker_is_killed_when_its_grace_has_passed(service, enqueue, tick, monkeypatch):
    (job,) = tick(Hardware({}), enqueue())
    os.kill(job.worker_pid, signal.SIGSTOP)
    with service.database.writing() as session:
        jobs.cancel(session, jobs.find(session, job.id))
    assert tick(Hardware({}), job.id)[0].state == "running"
    monkeypatch.setattr(scheduler, "CANCEL_GRACE_SECONDS", 0)
    ended = until(lambda: (found := tick(Hardware({}), job.id)[0]).finished_at and found)
    assert ended.state == "cancelled"
    assert "was killed" in ended.warnings[0]


@pytest.mark.parametrize(
    ("listed", "visible"),
    [
        (None, ["GPU-aa", "GPU-ab", "GPU-c"]),
        ("", []),
        ("-1", []),
        ("2, 0", ["GPU-c", "GPU-aa"]),
        ("1,7,0", ["GPU-ab"]),
        ("GPU-ab,GPU-a", ["GPU-ab"]),
    ],
)
def test_cuda_visible_devices_is_honoured(listed, visible):
    assert visible_gpus(["GPU-aa", "GPU-ab", "GPU-c"], listed) == visible
