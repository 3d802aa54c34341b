"""A job's metrics as one table, written a block of steps at a time."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from bnode.service.database import metrics
from bnode.service.metric_curves import json_numbers
from bnode.service.routes.context import (
    CommaSeparated,
    Parameters,
    Service,
    TheJob,
    TheService,
    check_chains,
    choose_metrics,
)
from bnode.spec.section import MAX_STEPS

BLOCK_ROWS = 4096

router = APIRouter(prefix="/jobs/{job_id}", tags=["monitoring"])


class TableQuery(Parameters):
    names: Annotated[list[str], CommaSeparated] = Field(default=[])
    """By default all."""
    chain: Annotated[list[Annotated[int, Field(ge=0)]], CommaSeparated] = Field(default=[])
    """By default all."""
    start: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 1
    """The first step. Steps count from 1."""
    stop: Annotated[int, Field(ge=0)] | None = None
    """The step to stop before."""


@router.get("/metrics.csv", response_class=StreamingResponse)
def download_metrics(
    service: TheService, job: TheJob, query: Annotated[TableQuery, Query()]
) -> StreamingResponse:
    """A row for each step of each chain, by step. A number that is not finite is an empty cell."""
    check_chains(job, query.chain)
    with service.database.reading() as session:
        names = choose_metrics(session, job, query.names)
    chains = sorted(set(query.chain)) or range(job.spec["sampler"]["chains"])
    steps = range(job.step + 1)[max(query.start, 1) : query.stop]
    headers = {"Content-Disposition": f'attachment; filename="{job.id}-metrics.csv"'}
    table = _table(service, job.id, names, chains, steps)
    return StreamingResponse(table, headers=headers, media_type="text/csv")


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
                    json_numbers(name, metrics.read(session, job_id, chain, name, block))
                    for name in names
                ]
                rows.append(zip([chain] * len(block), block, *columns, strict=True))
        yield _as_csv(row for of_one_step in zip(*rows, strict=True) for row in of_one_step)


def _as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
