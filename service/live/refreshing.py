"""The helper process's side: scores a running job whenever it is asked, on one core of the CPU."""

import logging
from functools import cache
from typing import Any

import torch

from bnode.data.catalog import Catalog
from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.inputs import ReportInputs
from bnode.posterior.stores import StoreError
from bnode.service.database import jobs
from bnode.service.database.connection import Database
from bnode.service.database.draws import stored_draws
from bnode.service.settings import Settings
from bnode.service.worker.report_inputs import with_history
from bnode.tasks.registry import stored_spec, task_of

# The first reports look at ever more draws, so they are worth making even with no new draw.
GROWING_REPORTS = 5

logger = logging.getLogger(__name__)


def next_report(job_id: str, measured: dict[str, Any]) -> dict[str, Any] | None:
    """A provisional report, given the chains' `ReportInputs`. None if there is nothing new."""
    return _scorer(job_id).score(ReportInputs.model_validate(measured))


class Scorer:
    def __init__(self, job_id: str) -> None:
        logging.basicConfig(format="%(asctime)s %(levelname)s Live report: %(message)s")
        self._job_id, self._settings = job_id, Settings.from_environment()
        self._database = Database(self._settings, patient=True)
        self._reports = self._scored_draws = 0
        self._data: Any = None

    def score(self, inputs: ReportInputs) -> dict[str, Any] | None:
        settings = self._settings
        with self._database.reading() as session:
            job = jobs.find(session, self._job_id)
            stored = job and stored_draws(session, job, settings.store)
            if not (job and stored and stored.count):
                return None
            inputs = with_history(inputs, session, job, stored)
        if stored.count == self._scored_draws and self._reports >= GROWING_REPORTS:
            return None
        spec, task = stored_spec(job.spec), task_of(job.spec)
        if self._data is None:
            self._data = task.load(spec, Catalog(settings.data_folder, settings.uploads_folder))
        builder = ReportBuilder(stored, inputs, final=False, earlier_reports=self._reports)
        try:
            evaluation = task.report(spec, self._data, torch.device("cpu"), builder)
        except StoreError as error:
            logger.warning("%s It will be asked again.", error)
            return None
        self._reports, self._scored_draws = self._reports + 1, stored.count
        return evaluation.model_dump()


_scorer = cache(Scorer)
