"""A value of each metric for every step, stored as columns in chunks.

A row for each step would take fifty times as long to read, and SQLite would turn NaN into NULL.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select
from sqlalchemy.orm import Session

from bnode.service.database.tables import MetricChunk

CHUNK_STEPS = 1024
VALUE = np.dtype("<f8")

Column = NDArray[np.float64]


def append(session: Session, job_id: str, first_step: int, columns: Mapping[str, Column]) -> None:
    """Adds the values of the steps from `first_step`, which follows the last one stored."""
    query = select(MetricChunk).filter_by(job_id=job_id, first_step=_chunk_start(first_step))
    open_chunks = {chunk.name: chunk for chunk in session.scalars(query)}
    for name, values in columns.items():
        stop = first_step + len(values)
        for start in range(_chunk_start(first_step), stop, CHUNK_STEPS):
            piece = values[max(start - first_step, 0) : start + CHUNK_STEPS - first_step]
            data = piece.astype(VALUE).tobytes()
            if start < first_step:
                open_chunks[name].data += data
            else:
                session.add(
                    MetricChunk(job_id=job_id, chain=0, name=name, first_step=start, data=data)
                )


def names(session: Session, job_id: str) -> Sequence[str]:
    query = select(MetricChunk.name).filter_by(job_id=job_id, chain=0, first_step=1)
    return session.scalars(query.order_by(MetricChunk.name)).all()


def read(session: Session, job_id: str, chain: int, name: str, steps: range) -> Column:
    start = _chunk_start(steps.start)
    query = (
        select(MetricChunk.data)
        .where(MetricChunk.job_id == job_id, MetricChunk.chain == chain, MetricChunk.name == name)
        .where(MetricChunk.first_step >= start, MetricChunk.first_step < steps.stop)
        .order_by(MetricChunk.first_step)
    )
    values = np.frombuffer(b"".join(session.scalars(query)), dtype=VALUE)
    return values[steps.start - start :][: len(steps)]


def _chunk_start(step: int) -> int:
    return step - (step - 1) % CHUNK_STEPS
