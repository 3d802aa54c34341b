"""The steps that a worker has taken and not yet stored."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from sqlalchemy.orm import Session

from bnode.service.database import jobs, metrics
from bnode.service.database.tables import Job
from bnode.service.metric_curves import json_numbers
from bnode.training.observer import Columns


class Progress:
    """Metrics that wait to be stored, and the latest value of each."""

    def __init__(self) -> None:
        self._rounds: deque[tuple[int, Columns]] = deque()
        self._latest: dict[str, float | None] = {}

    def add(self, first_step: int, columns: Columns) -> None:
        """Adds metrics shaped [chain, step] for the steps from `first_step`."""
        self._rounds.append((first_step, columns))

    def store(self, session: Session, job: Job) -> None:
        """Stores the waiting metrics, in a writing session, which also keeps threads apart."""
        if not self._rounds:
            return
        for first_step, columns in self._take_runs():
            metrics.write(session, job.id, first_step, columns)
            job.step = first_step + _step_count(columns) - 1
            for name, rows in columns.items():
                means = rows.mean(axis=0)
                known = json_numbers(name, means[np.isfinite(means)][-1:])
                self._latest[name] = known[0] if known else self._latest.get(name)
        job.held_bytes = int(self._latest.get("gpu_reserved_bytes") or 0)
        self.announce(session, job)

    def announce(self, session: Session, job: Job) -> None:
        """Replaces the job's progress event with its present step and the latest metrics."""
        jobs.announce_progress(session, job, self._latest)

    def _take_runs(self) -> Iterator[tuple[int, Columns]]:
        """Takes the waiting rounds, and joins those whose steps follow on from each other."""
        runs: list[tuple[int, list[Columns]]] = []
        following = None
        for first_step, columns in [self._rounds.popleft() for _ in range(len(self._rounds))]:
            if first_step != following:
                runs.append((first_step, []))
            runs[-1][1].append(columns)
            following = first_step + _step_count(columns)
        for first_step, parts in runs:
            yield first_step, {name: np.hstack([part[name] for part in parts]) for name in parts[0]}


def _step_count(columns: Columns) -> int:
    return int(next(iter(columns.values())).shape[1])
