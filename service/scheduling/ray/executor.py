"""Runs each attempt as one Ray job. Ray chooses the node, and bnode does all the retrying."""

import contextlib
import shlex
import time
from importlib import metadata
from typing import Any

from bnode.service.database.tables import Job
from bnode.service.devices import CPU
from bnode.service.scheduling.executor import Ended, Waiting, describe_exit
from bnode.service.scheduling.placement import DeviceSlots
from bnode.service.scheduling.ray.cluster import MODEL_LABEL, Cluster, RayError, last_line
from bnode.service.settings import Settings

ENTRY_POINT = "bnode.service.scheduling.ray.node"
POLL_SECONDS = 1.0
# Between Ray's SIGTERM and its SIGKILL. Its own 3 s are too few to store a checkpoint.
STOP_WAIT_SECONDS = 20


class RayExecutor:
    """An `Executor` for a Ray cluster."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings, self._cluster, self.pool = settings, cluster, cluster.address
        self._answers: dict[str, Waiting | Ended | None] = {}
        self._polled_at = time.monotonic()

    def device_slots(self) -> list[DeviceSlots]:
        outage, targets = self._cluster.outage, []
        for device, counts, _ in self._cluster.resources.values():
            each = self._settings.ray_cpus if device.id == CPU else 1
            slots = sum(count // each for count in counts)
            closed = None if slots else f"a node with {self._needs(device.id)} to join Ray"
            if outage:
                closed = f"Ray, which {outage}"
            targets.append(DeviceSlots(device, slots, whole_gpus=True, closed=closed))
        return targets

    def start(self, job: Job) -> None:
        # Whether or not Ray got it, `inspect` will find out, and offer it again.
        with contextlib.suppress(RayError):
            self._submit(job)

    def inspect(self, job: Job) -> Waiting | Ended | None:
        if job.pool != self.pool:
            return None
        if (name := _submission_id(job)) not in self._answers:
            try:
                self._answers[name] = self._ask_about(job)
            except RayError as error:
                self._answers[name] = Waiting(f"Ray, which {error}")
            except OSError as error:
                self._answers[name] = Ended(f"could not be started ({error})")
        answer = self._answers[name]
        # A worker that has started speaks for itself, by its heartbeat.
        return None if job.worker_pid and isinstance(answer, Waiting) else answer

    def kill(self, job: Job) -> None:
        """Stops the Ray job. On a node out of reach it runs on, until its next write is refused."""
        if job.pool == self.pool and not self._cluster.outage:
            with contextlib.suppress(RayError):
                self._cluster.stop(_submission_id(job))

    def tidy(self) -> None:
        if time.monotonic() > self._polled_at + POLL_SECONDS:
            self._cluster.refresh()
            self._answers, self._polled_at = {}, time.monotonic()

    def close(self) -> None:
        """It keeps nothing ready."""

    def _ask_about(self, job: Job) -> Waiting | Ended | None:
        if self._cluster.outage:
            return Waiting(f"Ray, which {self._cluster.outage}")
        if (record := self._cluster.job(_submission_id(job))) is None:
            if job.worker_pid:
                return Ended("is unknown to Ray, whose head may have restarted")
            if job.device not in self._cluster.resources:
                return Ended("was meant for a device that Ray no longer has", at_fault=False)
            self._submit(job)
            return Waiting("Ray to accept it")
        if record["status"] == "PENDING":
            return Waiting(f"Ray to give it {self._needs(str(job.device))}")
        return None if record["status"] == "RUNNING" else _ending(record)

    def _submit(self, job: Job) -> None:
        self._settings.job_folder(job.id).mkdir(parents=True, exist_ok=True)
        # Ray shows all this to whoever can list its jobs, so the nodes hold the secrets themselves.
        environment = self._settings.environment() | {
            "BNODE_SERVER_VERSION": metadata.version("bnode"),
            "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_WAIT_SECONDS),
        }
        # A shell runs it. With exec, the worker's signals and status are the job's.
        command = ["exec", "python", "-P", "-u", "-m", ENTRY_POINT, job.id, str(job.attempt)]
        request: dict[str, Any] = {
            "submission_id": _submission_id(job),
            "entrypoint": shlex.join(command),
            "runtime_env": {"env_vars": environment},
        }
        if job.device == CPU:
            request["entrypoint_num_cpus"] = self._settings.ray_cpus
            environment["CUDA_VISIBLE_DEVICES"] = ""  # Ray shows every GPU to one that wants none.
        else:
            request["entrypoint_num_gpus"] = 1
            if model := self._model(str(job.device)):
                request["entrypoint_label_selector"] = {MODEL_LABEL: model}
        self._cluster.submit(request)

    def _needs(self, device: str) -> str:
        if device == CPU:
            return "a core" if (cores := self._settings.ray_cpus) == 1 else f"{cores} cores"
        return f"a GPU ({model})" if (model := self._model(device)) else "a GPU"

    def _model(self, device: str) -> str | None:
        resource = self._cluster.resources.get(device)
        return resource.model if resource else None


def _submission_id(job: Job) -> str:
    return f"bnode-{job.id}-{job.attempt}"


def _ending(record: dict[str, Any]) -> Ended:
    said = last_line(record.get("message") or "")
    if record.get("error_type") == "JOB_SUPERVISOR_ACTOR_START_TIMEOUT":
        return Ended("waited for longer than Ray allows", at_fault=False)
    if record.get("error_type") == "JOB_SUPERVISOR_ACTOR_DIED":
        return Ended("was lost with its Ray node or supervisor")
    if record["status"] == "STOPPED":
        return Ended("was stopped through Ray")
    if (code := record.get("driver_exit_code")) is None:
        return Ended(f"failed in Ray ({said})")
    # Ray has only what was printed before the worker reached the job's own log.
    silent = not code or said.startswith("Running entrypoint")
    return Ended(describe_exit(code) if silent else f"{describe_exit(code)} ({said})")
