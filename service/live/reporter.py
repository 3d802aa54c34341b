"""The worker's side: starts the process that scores, and stores the reports that it sends.

The step loop is bound by Python, and its GPU memory has to stay flat, so a thread could not do the
scoring. The process writes nothing itself: at its low priority it could hold the database's lock
for long, and it might outlive the job by a moment.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from types import TracebackType

from bnode.service.database import reports
from bnode.service.live import child_main
from bnode.service.settings import Settings
from bnode.service.worker.recorder import JobTakenError, Recorder

# A job that ends sooner than this would not live to see a report.
START_AFTER_SECONDS = 5.0
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

logger = logging.getLogger(__name__)


class LiveReporter:
    """Refreshes the job's report within a `with` block, and never after it."""

    def __init__(self, settings: Settings, job_id: str, recorder: Recorder) -> None:
        self._settings, self._job_id, self._recorder = settings, job_id, recorder
        self._thread = threading.Thread(target=self._run, name="live report")
        self._done, self._starting = threading.Event(), threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        with self._starting:
            self._done.set()
            if self._child is not None:
                self._child.kill()
        self._thread.join()

    def _run(self) -> None:
        self._done.wait(START_AFTER_SECONDS)
        try:
            self._relay()
        except JobTakenError:
            return
        except Exception:
            logger.exception("The live report failed")
        if not self._done.is_set():
            self._recorder.warn(
                "The report is no longer refreshed while the job runs: the job's log may say why. "
                "The draws and the final report are not affected."
            )

    def _relay(self) -> None:
        with self._starting:
            if self._done.is_set():
                return
            self._child = child = self._start()
        # Leaving closes the child's standard input, at which it ends.
        with child:
            for line in child.stdout or ():
                if line.endswith(b"\n"):
                    evaluation = json.loads(line)
                    with self._recorder.job() as (_, job):
                        reports.store_provisional(job, evaluation)

    def _start(self) -> subprocess.Popen[bytes]:
        limits = dict.fromkeys(THREAD_LIMITS, "1") | {"CUDA_VISIBLE_DEVICES": ""}
        with self._settings.log_file(self._job_id).open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", child_main.__name__, self._job_id],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | limits,
            )
