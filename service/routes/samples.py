"""A job's draws: what there is, and any selection of them as one file, whole or in part."""

import base64
import re
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from bnode.posterior.export.export import Export, Layout, as_safetensors
from bnode.posterior.export.npz import as_npz
from bnode.posterior.export.selection import Selection
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.service.database.draws import stored_draws
from bnode.service.database.tables import FINISHED, Job
from bnode.service.routes.arguments import Indices, Names, Parameters, choose_chains
from bnode.service.routes.context import Service, TheJob, TheService, file_stem, hold_stream
from bnode.service.routes.problems import InvalidRequestError
from bnode.spec.dataset import Shape
from bnode.spec.section import MAX_STEPS
from bnode.tasks.registry import stored_spec, task_of

WANTS_SHA256 = re.compile(r"(^|,)\s*sha-256\s*($|[,;]|=[1-9])")
ONE_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.IGNORECASE)

router = APIRouter(prefix="/jobs/{job_id}", tags=["samples"], dependencies=[Depends(hold_stream)])


class DrawsQuery(Parameters):
    chain: Indices = Field(default=[])
    """By default all chains."""
    start: Annotated[int, Field(ge=0)] = 0
    """The first draw. Draws count from 0."""
    stop: Annotated[int, Field(ge=0)] | None = None
    """The draw to stop before."""
    thin: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 1


def select_draws(service: Service, job: Job, query: DrawsQuery) -> tuple[StoredDraws, range]:
    """The job's stored draws, and the range that the query selects. Refuses an empty one."""
    with service.database.reading() as session:
        stored = stored_draws(session, job, service.settings.store)
    if stored is None or not stored.count:
        first = stored_spec(job.spec).kept_steps[0]
        outlook = "it ended too soon" if job.state in FINISHED else "try again later"
        message = f"The job has stored no draw, and keeps its first at step {first}: {outlook}."
        raise HTTPException(HTTPStatus.CONFLICT, message)
    choose_chains(job, query.chain)
    if not (draws := range(stored.count)[query.start : query.stop : query.thin]):
        message = f"This selects no draw: start must be below stop, and below {stored.count}."
        raise InvalidRequestError("start", message)
    manifest = task_of(job.spec).complete_manifest(stored.manifest, job.spec, service.catalog)
    return replace(stored, manifest=manifest), draws


class SampleIndex(BaseModel):
    chains: int
    draws: int
    steps: list[int]
    parameters: dict[str, Shape]
    size_bytes: int
    warnings: list[str]


class SamplesQuery(DrawsQuery):
    parameters: Names = Field(default=[])
    """Names from the index, or the part of one before a dot, as in `layers.7`. By default all."""


@router.get("/samples")
def index_samples(service: TheService, job: TheJob) -> SampleIndex:
    """The job's chains, draws and parameters so far."""
    with service.database.reading() as session:
        stored = stored_draws(session, job, service.settings.store)
    steps = stored.steps() if stored else []
    return SampleIndex(
        chains=job.chains,
        draws=len(steps),
        steps=steps,
        parameters=stored.manifest.parameters if stored else {},
        size_bytes=sum(shard.size_bytes for shard in stored.shards) if stored else 0,
        warnings=job.warnings,
    )


Selected = Annotated[SamplesQuery, Query()]


@router.head("/samples.safetensors", include_in_schema=False)
@router.get("/samples.safetensors")
def download_samples(
    service: TheService, job: TheJob, request: Request, query: Selected
) -> Response:
    """One array a parameter, shaped [chain, draw, ...]. A running job gives the draws so far."""
    export = export_of(service, job, query, as_safetensors)
    return ranged_response(request, export, f"{file_stem(job)}.safetensors")


@router.head("/samples.npz", include_in_schema=False)
@router.get("/samples.npz")
def download_npz(service: TheService, job: TheJob, request: Request, query: Selected) -> Response:
    """The same arrays for `numpy.load`, with the rest as JSON in `__metadata__`."""
    return ranged_response(request, export_of(service, job, query, as_npz), f"{file_stem(job)}.npz")


def export_of(service: Service, job: Job, query: SamplesQuery, layout: Layout) -> Export:
    stored, draws = select_draws(service, job, query)
    names = _choose_parameters(list(stored.manifest.parameters), query.parameters)
    selection = Selection(choose_chains(job, query.chain), draws, names)
    return Export(stored, selection, job.spec, job.warnings, layout)


def _choose_parameters(names: list[str], asked: list[str]) -> list[str]:
    wanted = set[str]()
    for entry in asked:
        if not (matches := {name for name in names if f"{name}.".startswith(f"{entry}.")}):
            message = f"There is no parameter {entry!r:.60}: choose from {', '.join(names)}."
            raise InvalidRequestError("parameters", message)
        wanted |= matches
    return [name for name in names if name in wanted or not asked]


def ranged_response(request: Request, export: Export, name: str) -> Response:
    """Answers conditional and partial requests (RFC 9110), with a digest (RFC 9530) if asked."""
    etag, size = f'"{export.fingerprint}"', export.size_bytes
    headers = {"ETag": etag, "Accept-Ranges": "bytes", "Cache-Control": "private, no-cache"}
    cached = {
        entry.strip().removeprefix("W/")
        for entry in request.headers.get("If-None-Match", "").split(",")
    }
    if cached & {etag, "*"}:
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)

    part = None
    if request.headers.get("If-Range", etag) == etag:
        part = parse_range(request.headers.get("Range", ""), size)
    status = HTTPStatus.OK if part is None else HTTPStatus.PARTIAL_CONTENT
    if part is None:
        part = range(size)
    elif part:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    else:
        raise HTTPException(
            HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
            f"The range holds none of the file's {size} bytes.",
            headers={"Content-Range": f"bytes */{size}"},
        )
    headers["Content-Length"] = str(len(part))
    headers["Content-Disposition"] = f'attachment; filename="{name}"'
    if WANTS_SHA256.search(request.headers.get("Want-Repr-Digest", "")):
        headers["Repr-Digest"] = f"sha-256=:{base64.b64encode(export.sha256()).decode()}:"
    body = () if request.method == "HEAD" else export.read(part.start, part.stop)
    return StreamingResponse(body, status, headers, "application/octet-stream")


def parse_range(header: str, size: int) -> range | None:
    """The bytes asked for. Several ranges, or a malformed one, give None: send the whole."""
    if (match := ONE_RANGE.fullmatch(header.strip())) is None:
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
