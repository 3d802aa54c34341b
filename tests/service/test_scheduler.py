"""The scheduler's choices, with real workers on a machine that is said to have other GPUs."""

from dataclasses import replace

import psutil
import pytest

from bnode.service.database import jobs
from bnode.service.database.tables import State
from bnode.service.devices import Hardware, visible_gpus
from bnode.service.scheduling import scheduler
from bnode.service.scheduling.local import LocalExecutor
from tests.serving import until

TWO_GPUS = Hardware({"cuda:0": "GPU-absent-a", "cuda:1": "GPU-absent-b"})


@pytest.fixture
def tick(service):
    """Each is a round of a new scheduler, as after a restart."""
    executors = [LocalExecutor(service.settings, TWO_GPUS)]
    earlier_children = set(psutil.Process().children())

    def tick(hardware, *job_ids, **changes):
        settings = replace(service.settings, gpu_slots=1, **changes)
        executors.append(LocalExecutor(settings, hardware))
        scheduler.Scheduler(settings, service.database, executors[-1], hardware).tick()
        with service.database.reading() as session:
            return [jobs.find(session, job_id) for job_id in job_ids]

    yield tick
    with service.database.reading() as session:
        for job in jobs.in_state(session, State.RUNNING):
            executors[0].kill(job)
    psutil.wait_procs(set(psutil.Process().children()) - earlier_children)


def process_of(service, job):
    path = service.settings.job_folder(job.id) / f"attempt-{job.attempt}.pid"
    return psutil.Process(int(path.read_text()))


def test_each_device_gets_the_oldest_job_that_it_suits(service, enqueue, tick, monkeypatch):
    monkeypatch.setenv("BNODE_TOKEN", "secret")
    requests = "cuda:1", "cuda:1", "auto", "cuda", "cpu"
    found = tick(TWO_GPUS, *map(enqueue, requests))
    assert [job.device for job in found] == ["cuda:1", None, "cuda:0", None, "cpu"]
    seen = [until(process_of(service, job).environ) for job in found if job.device]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in seen] == ["GPU-absent-b", "GPU-absent-a", ""]
    assert not any("BNODE_TOKEN" in each for each in seen)


def test_cpu_slots_share_the_cores(service, enqueue, tick, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    *running, third = tick(Hardware({}), enqueue(), enqueue(), enqueue(), cpu_slots=2)
    assert [until(process_of(service, job).environ)["OMP_NUM_THREADS"] for job in running] == [
        "4"
    ] * 2
    assert third.waiting_for == "a slot on cpu"


def test_retries_are_bounded(service, enqueue, tick):
    (job,) = tick(Hardware({}), enqueue())
    for attempt in (1, 2, 3):
        assert (job.state, job.attempt) == ("running", attempt)
        (worker := process_of(service, job)).kill()
        until(lambda worker=worker: worker.status() == psutil.STATUS_ZOMBIE)
        (job,) = tick(Hardware({}), job.id, max_retries=2)
    assert job.state == "failed"
    assert "3 in a row" in job.error


def test_a_gpu_that_torch_cannot_use_is_an_error_and_never_a_cpu_run(enqueue, tick):
    job_id = enqueue("cuda")
    job = until(lambda: (job := tick(TWO_GPUS, job_id)[0]).finished_at and job)
    assert (job.state, job.step) == ("failed", 0)
    assert "needs a GPU" in job.error


def test_a_broken_driver_keeps_gpu_jobs_waiting_and_is_named_to_the_rest(enqueue, tick):
    insisting, flexible = tick(Hardware({}, "it is broken"), enqueue("cuda"), enqueue("auto"))
    assert insisting.state == "queued"
    assert "it is broken" in insisting.waiting_for
    assert flexible.warnings == ["The job runs on the CPU, because it is broken."]


def test_a_frozen_worker_is_killed_when_its_grace_has_passed(service, enqueue, tick, monkeypatch):
    (job,) = tick(Hardware({}), enqueue())
    process_of(service, job).suspend()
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
