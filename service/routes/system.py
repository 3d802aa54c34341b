"""The server's devices and presets, and its state for Prometheus."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel

from bnode.service.database.statistics import Statistics, read_statistics
from bnode.service.devices import Device
from bnode.service.routes.context import TheService
from bnode.spec.presets import PRESETS

# Every version of Prometheus reads this one, and the names here need no later one.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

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


@dataclass(eq=False)
class Gauges(Collector):
    """The server's gauges. Their labels are states and devices only, never jobs or names."""

    statistics: Statistics
    devices: Sequence[Device]

    def collect(self) -> Iterator[Metric]:
        statistics = self.statistics
        yield _labelled("jobs", "Jobs in each state.", "state", statistics.states)
        yield GaugeMetricFamily(
            "bnode_queue_wait_seconds",
            "Since the oldest queued job was submitted or resumed.",
            statistics.longest_wait_seconds,
        )
        yield GaugeMetricFamily(
            "bnode_stored_bytes", "All jobs' draws and checkpoints.", statistics.stored_bytes
        )
        yield self._of_jobs("running_jobs", "Jobs that run on the device.", "jobs")
        yield self._of_jobs(
            "steps_per_second", "Of the device's jobs together.", "steps_per_second"
        )
        yield self._of_jobs("jobs_host_memory_bytes", "Of their workers.", "host_bytes")
        yield self._of_jobs("jobs_gpu_memory_bytes", "Reserved by their allocators.", "gpu_bytes")
        totals = {device.id: device.memory_total_bytes for device in self.devices}
        yield _labelled("device_memory_total_bytes", "What the device has.", "device", totals)
        used = {device.id: device.memory_used_bytes for device in self.devices}
        yield _labelled("device_memory_used_bytes", "Used by all programs.", "device", used)

    def _of_jobs(self, name: str, meaning: str, reading: str) -> Metric:
        sums = {device.id: 0.0 for device in self.devices}
        for job in self.statistics.running:
            sums[job.device] = sums.get(job.device, 0) + getattr(job, reading)
        return _labelled(name, meaning, "device", sums)


@prometheus_router.get("/metrics", response_class=PlainTextResponse)
def expose_metrics(service: TheService) -> Response:
    """The queue, jobs, step rate and memory, in Prometheus's text format."""
    with service.database.reading() as session:
        statistics = read_statistics(session)
    registry = CollectorRegistry()
    registry.register(Gauges(statistics, service.hardware.describe()))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    gauge = GaugeMetricFamily(f"bnode_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            gauge.add_metric([key], value)
    return gauge
