"""Runs each job in a process of its own, which outlives the server that started it.

A worker's output is its log file, opened with a lock. The system drops the lock at the moment the
process ends, so any later server can tell whether it lives, with no risk of a reused process id.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys

from bnode.service.settings import Settings, environment_without_token


class Executor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, job_id: str, gpu_uuid: str | None) -> int:
        """Returns the worker's process id. It sees its own GPU and no other."""
        environment = environment_without_token()
        environment |= self._settings.environment() | {"CUDA_VISIBLE_DEVICES": gpu_uuid or ""}
        self._settings.job_folder(job_id).mkdir(parents=True, exist_ok=True)
        with self._settings.log_file(job_id).open("ab") as log:
            fcntl.flock(log, fcntl.LOCK_SH)
            self._children[job_id] = child = subprocess.Popen(
                # -P: a folder in the working directory must not shadow a package.
                [sys.executable, "-P", "-u", "-m", "bnode.service.worker", job_id],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        return child.pid

    def is_alive(self, job_id: str) -> bool:
        try:
            with self._settings.log_file(job_id).open("rb") as log:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return job_id in self._children and self._children[job_id].poll() is None
        return False

    def kill(self, job_id: str, pid: int) -> None:
        if self.is_alive(job_id):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def describe_end(self, job_id: str) -> str:
        """How a worker that is no longer alive ended, as far as this process can know."""
        if job_id not in self._children:
            return "is gone, perhaps because the machine restarted"
        code = self._children.pop(job_id).wait()
        if code == -signal.SIGKILL:
            return "was killed, perhaps by the system for lack of memory"
        return f"ended on signal {-code}" if code < 0 else f"exited with status {code}"

    def forget_all_but(self, running: set[str]) -> None:
        """Collects the processes of finished jobs, which would otherwise linger as zombies."""
        for job_id in self._children.keys() - running:
            if self._children[job_id].poll() is not None:
                del self._children[job_id]
