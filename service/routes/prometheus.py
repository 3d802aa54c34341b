"""The server's state for Prometheus. Labels are states and devices only, never jobs or names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bnode.service.database.census import Census, take_census
from bnode.service.devices import Device
from bnode.service.routes.context import TheService

# Every version of Prometheus reads this one, and the names here need no later one.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

router = APIRouter(tags=["system"])


@dataclass(eq=False)
class Gauges(Collector):
    census: Census
    devices: Sequence[Device]

    def collect(self) -> Iterator[Metric]:
        census = self.census
        yield _labelled("jobs", "Jobs in each state.", "state", census.states)
        yield GaugeMetricFamily(
            "bnode_queue_wait_seconds",
            "Since the oldest queued job was submitted or resumed.",
            census.longest_wait_seconds,
        )
        yield GaugeMetricFamily(
            "bnode_stored_bytes", "All jobs' draws and checkpoints.", census.stored_bytes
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
        for job in self.census.running:
            sums[job.device] = sums.get(job.device, 0) + getattr(job, reading)
        return _labelled(name, meaning, "device", sums)


@router.get("/metrics", response_class=PlainTextResponse)
def expose_metrics(service: TheService) -> Response:
    """The queue, jobs, step rate and memory, in Prometheus's text format."""
    with service.database.reading() as session:
        census = take_census(session)
    registry = CollectorRegistry()
    registry.register(Gauges(census, service.hardware.describe()))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    gauge = GaugeMetricFamily(f"bnode_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            gauge.add_metric([key], value)
    return gauge
