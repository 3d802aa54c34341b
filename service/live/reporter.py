"""The worker's side: starts the process that scores, and stores the reports that it sends.

The step loop is bound by Python, and its GPU memory has to stay flat, so a thread could not do the
scoring. The process writes nothing itself: at its low priority it could hold the database's lock
for long, and it might outlive the job by a moment.
"""

import logging
import threading
import time
from types import TracebackType

from bnode.service.database import jobs
from bnode.service.devices import CPU
from bnode.service.processes.helper import HelperError, HelperProcess
from bnode.service.settings import Settings
from bnode.service.worker.recorder import JobTakenError, Recorder

NEXT_REPORT = "bnode.service.live.refreshing:next_report"
# Any higher, and a job that keeps every core busy would leave the scoring no time at all.
NICENESS = 5
# A job that ends sooner than this would not live to see a report.
START_AFTER_SECONDS = 5.0
MIN_REST_SECONDS = 3.0
# Rest for each second of work. A job's threads on the CPU all wait for one that has lost its core.
REST, REST_BESIDE_CPU_JOB = 1, 12
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

logger = logging.getLogger(__name__)


class LiveReporter:
    """Refreshes the job's report within a `with` block, and never after it."""

    def __init__(self, settings: Settings, job_id: str, recorder: Recorder) -> None:
        self._settings, self._job_id, self._recorder = settings, job_id, recorder
        self._thread = threading.Thread(target=self._run, name="live report")
        self._done, self._starting = threading.Event(), threading.Lock()
        self._child: HelperProcess | None = None

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        with self._starting:
            self._done.set()
            if self._child is not None:
                self._child.close()
        self._thread.join()

    def _run(self) -> None:
        self._done.wait(START_AFTER_SECONDS)
        try:
            self._relay()
        except JobTakenError:
            return
        except HelperError as error:
            if not self._done.is_set():
                logger.error("The live report failed (%s)", error)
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
        with child:
            stored, rest_seconds = 0, 0.0
            while not self._done.wait(rest_seconds):
                started, rest = time.monotonic(), REST
                if evaluation := child.call(self._job_id, self._recorder.inputs.model_dump()):
                    stored += 1
                    with self._recorder.job() as (_, job):
                        jobs.store_provisional_report(job, evaluation)
                    # The first reports are small, and most of their time is imports.
                    rest = REST_BESIDE_CPU_JOB if job.device == CPU and stored > 1 else REST
                rest_seconds = max(MIN_REST_SECONDS, rest * (time.monotonic() - started))

    def _start(self) -> HelperProcess:
        limits = dict.fromkeys(THREAD_LIMITS, "1") | {"CUDA_VISIBLE_DEVICES": ""}
        return HelperProcess(
            NEXT_REPORT,
            environment=limits | {"BNODE_DATABASE_URL": self._settings.database_url or ""},
            niceness=NICENESS,
            log_file=self._settings.log_file(self._job_id),
        )
