"""A job's metrics: as curves for a chart, and as one table."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse
from pydantic import Field
from sqlalchemy.orm import Session

from bnode.service.database import metrics
from bnode.service.database.tables import Job
from bnode.service.metric_curves import Curves, build_curves, count_numbers
from bnode.service.routes.arguments import Indices, Names, Parameters, choose_chains
from bnode.service.routes.context import Service, TheJob, TheService, file_stem, hold_stream
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec.sampling import MAX_CHAINS
from bnode.spec.section import MAX_STEPS

DRAW_BYTES = "draw_bytes"
MAX_NUMBERS = 5_000_000
BLOCK_ROWS = 4096

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])


class _StepsQuery(Parameters):
    start: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 1
    """The first step. Steps count from 1."""
    stop: Annotated[int, Field(ge=0)] | None = None
    """The step to stop before."""

    def steps_of(self, job: Job) -> range:
        """Those of the job's steps so far that the query selects."""
        return range(job.step + 1)[max(self.start, 1) : self.stop]


class MetricsQuery(_StepsQuery):
    names: Names = Field(default=[])
    """By default all that the worker reads. `draw_bytes` comes only if it is named."""
    chain: Annotated[int, Field(ge=0)] = 0
    points: Annotated[int, Field(ge=1)] | None = None
    """Thin to at most this many buckets of steps."""


class TableQuery(_StepsQuery):
    names: Names = Field(default=[])
    """By default all metrics."""
    chain: Indices = Field(default=[])
    """By default all chains that have metrics."""


@router.get("/metrics", response_model_exclude_unset=True)
def read_metrics(
    service: TheService, job: TheJob, query: Annotated[MetricsQuery, Query()]
) -> Curves:
    """One chain's metrics at each step, or thinned to a number of points."""
    choose_chains(job, [query.chain])
    steps = query.steps_of(job)
    with service.database.reading() as session:
        # A script that polls from the start finds the names that it asked for, each empty.
        known = _choose_metrics(session, job, [name for name in query.names if name != DRAW_BYTES])
        names = query.names or known
        if count_numbers(steps, names, query.points) > MAX_NUMBERS:
            raise InvalidRequestError(
                "points",
                f"The answer would hold over {MAX_NUMBERS:,} numbers: ask for fewer points, names "
                "or steps, or take them all from metrics.csv.",
            )
        stored_bytes = metrics.draw_bytes(session, job.id) if DRAW_BYTES in names else None

        def read(name: str, block: range) -> metrics.Column:
            if stored_bytes and name == DRAW_BYTES:
                return stored_bytes(block)
            return metrics.read(session, job.id, query.chain, name, block)

        return build_curves(steps, names, read, query.points)


@router.get("/metrics.csv", response_class=StreamingResponse, dependencies=[Depends(hold_stream)])
def download_metrics(
    service: TheService, job: TheJob, query: Annotated[TableQuery, Query()]
) -> StreamingResponse:
    """A row for each step of each chain, by step. A number that is not finite is an empty cell."""
    chains = choose_chains(job, query.chain)
    chains = chains if query.chain else chains[:MAX_CHAINS]
    with service.database.reading() as session:
        names = _choose_metrics(session, job, query.names)
    headers = {"Content-Disposition": f'attachment; filename="{file_stem(job)}-metrics.csv"'}
    table = _table(service, job.id, names, chains, query.steps_of(job))
    return StreamingResponse(table, headers=headers, media_type="text/csv")


def _choose_metrics(session: Session, job: Job, asked: Sequence[str]) -> Sequence[str]:
    """The metrics that were asked for, or else all. Before its first step a job has none."""
    known = metrics.names(session, job.id)
    if not known:  # The names asked for cannot be checked yet, so they stay out of the answer.
        return []
    if unknown := [name for name in asked if name not in known]:
        message = f"This job has no metric {unknown[0]!r:.60}: choose from {', '.join(known)}."
        raise InvalidRequestError("names", message)
    return asked or known


def _table(
    service: Service, job_id: str, names: Sequence[str], chains: Sequence[int], steps: range
) -> Iterator[str]:
    yield _as_csv([("chain", "step", *names)])
    length = max(BLOCK_ROWS // len(chains), 1)
    for first in range(0, len(steps), length):
        block, rows = steps[first : first + length], []
        # A transaction for each block, or a slow reader would hold up every commit.
        with service.database.reading() as session:
            for chain in chains:
                columns = [
                    metrics.json_numbers(name, metrics.read(session, job_id, chain, name, block))
                    for name in names
                ]
                rows.append(zip([chain] * len(block), block, *columns, strict=True))
        yield _as_csv(row for of_one_step in zip(*rows, strict=True) for row in of_one_step)


def _as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
