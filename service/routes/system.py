"""The server's devices and presets, and its state for Prometheus."""

from functools import partial
from typing import Any

import numpy as np
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest
from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from bnode.service.database import jobs, metrics
from bnode.service.database.connection import now
from bnode.service.database.draws import used_bytes
from bnode.service.database.tables import Job, State
from bnode.service.devices import Device
from bnode.service.routes.context import TheService
from bnode.spec.presets import PRESETS

# Every version of Prometheus reads this one, and the names here need no later one.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# A single step's time says little: some steps wait for a checkpoint or an evaluation.
PACE_STEPS = 200
# By the reading of a running job that each adds up, and by the field of a `Device`.
JOB_GAUGES = {
    "running_jobs": "Jobs that run on the device.",
    "steps_per_second": "The step rate of the device's jobs together.",
    "jobs_host_memory_bytes": "The resident memory of the jobs' workers.",
    "jobs_gpu_memory_bytes": "The memory that the jobs' allocators have reserved.",
}
DEVICE_GAUGES = {
    "memory_total_bytes": "The memory that the device has.",
    "memory_used_bytes": "The device's memory that all programs use.",
}

router = APIRouter(tags=["system"])
prometheus_router = APIRouter(tags=["system"])


class Devices(BaseModel):
    items: list[Device]


class Preset(BaseModel):
    name: str
    spec: dict[str, Any]


class Presets(BaseModel):
    items: list[Preset]


@router.get("/devices")
def list_devices(service: TheService) -> Devices:
    """The devices that jobs can run on, with their memory."""
    return Devices(items=service.hardware.describe())


@router.get("/presets")
def list_presets() -> Presets:
    """The ready-made jobs that a spec can name under `preset`."""
    return Presets(items=[Preset(name=name, spec=spec) for name, spec in PRESETS.items()])


@prometheus_router.get("/metrics", response_class=PlainTextResponse)
def expose_metrics(service: TheService) -> Response:
    """The queue, jobs, step rate and memory in Prometheus's text format, by state and device."""
    devices, registry = service.hardware.describe(), CollectorRegistry()
    gauge = partial(Gauge, namespace="bnode", registry=registry)
    states = gauge("jobs", "Jobs in each state.", ["state"])
    waited = gauge("queue_wait_seconds", "Since the oldest queued job was submitted or resumed.")
    with service.database.reading() as session:
        for state in State:
            states.labels(state).set(jobs.count(session, state))
        oldest = session.scalar(select(func.min(Job.queued_at)).where(Job.state == State.QUEUED))
        waited.set(max(0, now(session) - oldest) if oldest else 0)
        gauge("stored_bytes", "All jobs' draws and checkpoints.").set(used_bytes(session))
        running = {job: _readings(session, job) for job in jobs.in_state(session, State.RUNNING)}
    for name, meaning in JOB_GAUGES.items():
        sums = gauge(name, meaning, ["device"])
        for device in devices:
            sums.labels(device.id).set(0)
        for job, readings in running.items():
            sums.labels(job.device).inc(readings[name])
    for name, meaning in DEVICE_GAUGES.items():
        sizes = gauge(f"device_{name}", meaning, ["device"])
        for device in devices:
            if (size := getattr(device, name)) is not None:
                sizes.labels(device.id).set(size)
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE)


def _readings(session: Session, job: Job) -> dict[str, float]:
    """A running job's part of each sum. Its pace is 0 before its first step and after its last."""
    recent = range(1, job.step + 1)[-PACE_STEPS:]
    seconds = metrics.read(session, job.id, 0, "step_seconds", recent)
    resident = np.nan_to_num(metrics.read(session, job.id, 0, "host_rss_bytes", recent))
    timed, total = np.isfinite(seconds).sum(), np.nansum(seconds)
    return {
        "running_jobs": 1,
        "steps_per_second": timed / total if total and job.step < job.total_steps else 0,
        "jobs_host_memory_bytes": resident[-1] if len(resident) else 0,
        "jobs_gpu_memory_bytes": job.held_bytes,
    }
