"""The server's devices and presets, and its state for Prometheus."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest
from pydantic import BaseModel

from bnode.service.database.statistics import read_statistics
from bnode.service.devices import Device
from bnode.service.routes.context import TheService
from bnode.spec.presets import PRESETS

# Every version of Prometheus reads this one, and the names here need no later one.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# By the field of a running job's `Activity` that each adds up, and by the field of a `Device`.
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
    with service.database.reading() as session:
        statistics = read_statistics(session)
    devices, registry = service.hardware.describe(), CollectorRegistry()
    gauge = partial(Gauge, namespace="bnode", registry=registry)
    states = gauge("jobs", "Jobs in each state.", ["state"])
    for state, count in statistics.states.items():
        states.labels(state).set(count)
    waited = gauge("queue_wait_seconds", "Since the oldest queued job was submitted or resumed.")
    waited.set(statistics.longest_wait_seconds)
    gauge("stored_bytes", "All jobs' draws and checkpoints.").set(statistics.stored_bytes)
    for name, meaning in JOB_GAUGES.items():
        sums = gauge(name, meaning, ["device"])
        for device in devices:
            sums.labels(device.id).set(0)
        for activity in statistics.running:
            sums.labels(activity.device).inc(getattr(activity, name))
    for name, meaning in DEVICE_GAUGES.items():
        sizes = gauge(f"device_{name}", meaning, ["device"])
        for device in devices:
            if (size := getattr(device, name)) is not None:
                sizes.labels(device.id).set(size)
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE)
