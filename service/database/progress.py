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
    def __init__(self) -> None:
        self._rounds: deque[tuple[int, Columns]] = deque()
        self._latest: dict[str, float | None] = {}

    def add(self, first_step: int, columns: Columns) -> None:
        self._rounds.append((first_step, columns))

    def store(self, session: Session, job: Job) -> None:
        """The session is the only writer, so threads take their turns here too."""
        if not self._rounds:
            return
        for first_step, columns in self._take_runs():
            metrics.write(session, job.id, first_step, columns)
            job.step = first_step + columns["loss"].shape[1] - 1
            for name, rows in columns.items():
                means = rows.mean(axis=0)
                known = json_numbers(name, means[np.isfinite(means)][-1:])
                self._latest[name] = known[0] if known else self._latest.get(name)
        job.held_bytes = int(self._latest.get("gpu_reserved_bytes") or 0)
        self.announce(session, job)

    def announce(self, session: Session, job: Job) -> None:
        jobs.announce_progress(session, job, self._latest)

    def _take_runs(self) -> Iterator[tuple[int, Columns]]:
        """Rounds as one, as far as each goes on where the last left off."""
        runs: list[tuple[int, list[Columns]]] = []
        following = None
        for first_step, columns in [self._rounds.popleft() for _ in range(len(self._rounds))]:
            if first_step != following:
                runs.append((first_step, []))
            runs[-1][1].append(columns)
            following = first_step + columns["loss"].shape[1]
        for first_step, parts in runs:
            yield first_step, {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
