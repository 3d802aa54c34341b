"""A value of each metric for every step, stored as columns in chunks.

A row for each step would take fifty times as long to read, and SQLite would turn NaN into NULL.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from bnode.service.database import jobs
from bnode.service.database.tables import Job, MetricChunk, ShardRecord
from bnode.training.observer import Columns

CHUNK_STEPS = 1024
VALUE = np.dtype("<f8")
MISSING = np.array(np.nan, VALUE).tobytes()

Column = NDArray[np.float64]
Numbers = list[int | float | None]

# Built once: a long metric is read in many blocks, and building costs as much as reading one.
_CHUNKS = (
    select(MetricChunk.first_step, MetricChunk.data)
    .filter_by(job_id=bindparam("job_id"), chain=bindparam("chain"), name=bindparam("name"))
    .where(MetricChunk.first_step >= bindparam("start"), MetricChunk.first_step < bindparam("stop"))
)


def write(session: Session, job_id: str, first_step: int, columns: Mapping[str, Column]) -> None:
    """Stores values shaped [chain, step] from `first_step`, over any that were there.

    Later steps' values are left, so that a reader who saw the job further on still finds them.
    """
    query = select(MetricChunk).filter_by(job_id=job_id)
    query = query.where(MetricChunk.first_step >= _chunk_start(first_step))
    chunks = {(each.chain, each.name, each.first_step): each for each in session.scalars(query)}
    for name, rows in columns.items():
        for chain, values in enumerate(rows):
            for start in range(_chunk_start(first_step), first_step + len(values), CHUNK_STEPS):
                piece = values[max(start - first_step, 0) : start + CHUNK_STEPS - first_step]
                data = piece.astype(VALUE).tobytes()
                at = max(first_step - start, 0) * VALUE.itemsize
                if (chunk := chunks.get((chain, name, start))) is None:
                    key = {"job_id": job_id, "chain": chain, "name": name, "first_step": start}
                    session.add(chunk := MetricChunk(**key, data=b""))
                gap = MISSING * ((at - len(chunk.data)) // VALUE.itemsize)
                chunk.data = chunk.data[:at] + gap + data + chunk.data[at + len(data) :]


def names(session: Session, job_id: str) -> Sequence[str]:
    """The names of the job's metrics, sorted."""
    query = select(MetricChunk.name).filter_by(job_id=job_id, chain=0).distinct()
    return session.scalars(query.order_by(MetricChunk.name)).all()


def read(session: Session, job_id: str, chain: int, name: str, steps: range) -> Column:
    """One chain's values of a metric. NaN for a step with none, as in a recovered job."""
    start = _chunk_start(steps.start)
    wanted = {"job_id": job_id, "chain": chain, "name": name, "start": start, "stop": steps.stop}
    values = np.full(steps.start - start + len(steps) + CHUNK_STEPS, np.nan)
    for first_step, data in session.connection().execute(_CHUNKS, wanted):
        chunk = np.frombuffer(data, dtype=VALUE)
        values[first_step - start :][: len(chunk)] = chunk
    return values[steps.start - start :][: len(steps)]


def draw_bytes(session: Session, job_id: str) -> Callable[[range], Column]:
    """Makes a function from steps to the stored size of the draws kept up to each."""
    query = select(ShardRecord.steps, ShardRecord.size_bytes).filter_by(job_id=job_id)
    shards = session.execute(query.order_by(ShardRecord.first_draw)).all()
    kept = np.array([step for steps, _ in shards for step in steps], np.int64)
    counts = np.array([len(steps) for steps, _ in shards], np.int64)
    sizes = np.repeat(np.array([size for _, size in shards]) / counts, counts)
    totals = np.concatenate([[0], sizes.cumsum()])
    return lambda steps: totals[kept.searchsorted(np.arange(steps.start, steps.stop), "right")]


def json_numbers(name: str, column: Column) -> Numbers:
    """A metric's values for JSON: byte counts as integers, and None if not finite."""
    convert = round if name.endswith("_bytes") else float
    return [convert(value) if math.isfinite(value) else None for value in column.tolist()]


def _chunk_start(step: int) -> int:
    return step - (step - 1) % CHUNK_STEPS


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
            write(session, job.id, first_step, columns)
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
