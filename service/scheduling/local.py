"""Runs each job in a process of its own, which outlives the server that started it.

A worker inherits a locked file that holds its process id. The system drops the lock at the moment
the process ends, so any later server can tell whether it lives, with no risk of a reused id.
"""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from bnode.service.database.tables import Job
from bnode.service.devices import CPU, Hardware
from bnode.service.scheduling.executor import Ended, describe_exit
from bnode.service.scheduling.placement import DeviceSlots
from bnode.service.settings import Settings, environment_without_token


class LocalExecutor:
    """An `Executor` for this machine's devices."""

    def __init__(
        self, settings: Settings, hardware: Hardware, spare_for: Iterable[str] = ()
    ) -> None:
        """`spare_for` names the devices for each of which a worker is kept waiting."""
        self._settings, self._hardware, self.pool = settings, hardware, socket.gethostname()
        self._children: dict[Path, subprocess.Popen[bytes]] = {}
        self._spare_for, self._spares = frozenset(spare_for), dict[str, SpareWorker]()
        # At most one for each job, lest a broken installation start them without end.
        self._spares_due = set(self._spare_for)

    def device_slots(self) -> list[DeviceSlots]:
        return [
            DeviceSlots(
                device, self._settings.cpu_slots if device.id == CPU else self._settings.gpu_slots
            )
            for device in self._hardware.describe()
        ]

    def start(self, job: Job) -> None:
        path = self._pid_file(job)
        path.parent.mkdir(parents=True, exist_ok=True)
        for earlier in path.parent.glob("*.pid"):
            earlier.unlink()
        unnamed = path.with_name("starting.pid")
        with self._settings.log_file(job.id).open("ab") as log, unnamed.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            unnamed.replace(path)  # Only now, or another server could find it unlocked.
            self._children[path] = child = self._launch(job, log.fileno(), lock.fileno())
            lock.write(str(child.pid))

    def inspect(self, job: Job) -> Ended | None:
        if not self._is_here(job) or _is_locked(path := self._pid_file(job)):
            return None
        if path not in self._children:
            return Ended("ended while no server was watching")
        return Ended(describe_exit(self._children[path].wait()))

    def kill(self, job: Job) -> None:
        if self._is_here(job) and _is_locked(path := self._pid_file(job)):
            with contextlib.suppress(ProcessLookupError):
                if pid := job.worker_pid or int(path.read_text() or 0):
                    # Its whole group, as a frozen child may hold a lock on the database.
                    os.killpg(pid, signal.SIGKILL)

    def tidy(self) -> None:
        """Collects the processes that have ended, which would otherwise linger as zombies."""
        # One that was seen to have ended a round ago has been inspected by now.
        children = self._children.items()
        self._children = {path: child for path, child in children if child.returncode is None}
        for child in self._children.values():
            child.poll()
        # Its imports would take a core from a job on the CPU, whose threads then all wait for one.
        is_busy = any(child.returncode is None for child in self._children.values())
        for device in self._spares_due - ({CPU} if is_busy else set()):
            self._spares_due.remove(device)
            self._renew_spare(device)

    def close(self) -> None:
        for spare in self._spares.values():
            spare.dismiss()

    def _renew_spare(self, device: str) -> None:
        environment, spare = self._environment(device), self._spares.get(device)
        if spare and spare.suits(environment):
            return
        if spare:
            spare.dismiss()
        self._spares[device] = SpareWorker(environment)

    def _launch(self, job: Job, log: int, lock: int) -> subprocess.Popen[bytes]:
        device, arguments = str(job.device), [job.id, str(job.attempt)]
        environment, spare = self._environment(device), self._spares.get(device)
        self._spares_due |= self._spare_for & {device}
        if spare and spare.suits(environment) and spare.hand_over(arguments, log, lock):
            return self._spares.pop(device).process
        return subprocess.Popen(
            [*module_command("bnode.service.worker"), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            env=environment,
            start_new_session=True,
        )

    def _is_here(self, job: Job) -> bool:
        return job.pool == self.pool and self._pid_file(job).exists()

    def _pid_file(self, job: Job) -> Path:
        return self._settings.job_folder(job.id) / f"attempt-{job.attempt}.pid"

    def _environment(self, device: str) -> dict[str, str]:
        """A worker's environment, which shows it only its own GPU or its share of the cores."""
        environment = environment_without_token() | self._settings.environment()
        environment["BNODE_DATABASE_URL"] = self._settings.database_url or ""
        environment["CUDA_VISIBLE_DEVICES"] = self._hardware.gpus.get(device, "")
        if device == CPU and self._settings.cpu_slots > 1:
            threads = max(1, len(os.sched_getaffinity(0)) // self._settings.cpu_slots)
            environment.setdefault("OMP_NUM_THREADS", str(threads))
        return environment


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def module_command(module: str) -> list[str]:
    """The command line that runs a module in this interpreter."""
    # -P: a folder in the working directory must not shadow a package.
    return [sys.executable, "-P", "-u", "-m", module]


class SpareWorker:
    """A worker started ahead of need, as importing torch takes longer than a short job does.

    It holds no GPU while it waits, and ends with its server unless it has a job by then.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                module_command("bnode.service.worker.spare"),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
            )

    def suits(self, environment: dict[str, str]) -> bool:
        """Whether it is alive, and was started with that environment."""
        return environment == self._environment and self.process.poll() is None

    def dismiss(self) -> None:
        self._socket.close()
        self.process.kill()
        self.process.wait()

    def hand_over(self, arguments: Sequence[str], log: int, lock: int) -> bool:
        """Gives it a job's arguments, log and lock. Returns False if it has died."""
        try:
            socket.send_fds(self._socket, [" ".join(arguments).encode()], [log, lock])
        except OSError:
            return False
        self._socket.close()
        return True
