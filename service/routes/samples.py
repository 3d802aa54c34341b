"""A job's draws: what there is, and any selection of it as one file."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from bnode.posterior.export.export import Export, Layout, Metadata, as_safetensors
from bnode.posterior.export.netcdf import as_netcdf
from bnode.posterior.export.npz import as_npz
from bnode.posterior.export.pieces import Piece
from bnode.posterior.export.selection import DrawSelection, Selection
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.service.database.draws import stored_draws
from bnode.service.database.tables import Job
from bnode.service.netcdf_download import DrawMetrics, lay_out
from bnode.service.routes.context import CommaSeparated, Service, TheJob, TheService
from bnode.service.routes.draws import DrawsQuery, select_draws
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.routes.ranges import ranged_response
from bnode.spec.dataset import Shape

router = APIRouter(prefix="/jobs/{job_id}", tags=["samples"])


class SampleIndex(BaseModel):
    chains: int
    draws: int
    steps: list[int]
    parameters: dict[str, Shape]
    size_bytes: int
    warnings: list[str]


class SamplesQuery(DrawsQuery):
    parameters: Annotated[list[str], CommaSeparated] = Field(default=[])
    """Names from the index, or the part of one before a dot, as in `layers.7`. By default all."""


@router.get("/samples")
def index_samples(service: TheService, job: TheJob) -> SampleIndex:
    with service.database.reading() as session:
        stored = stored_draws(session, job, service.settings.store)
    steps = stored.steps() if stored else []
    return SampleIndex(
        chains=job.spec["sampler"]["chains"],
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
    export = _export(service, job, query, as_safetensors)
    return ranged_response(request, export, f"{job.id}.safetensors")


@router.head("/samples.npz", include_in_schema=False)
@router.get("/samples.npz")
def download_npz(service: TheService, job: TheJob, request: Request, query: Selected) -> Response:
    """The same arrays for `numpy.load`, with the rest as JSON in `__metadata__`."""
    return ranged_response(request, _export(service, job, query, as_npz), f"{job.id}.npz")


@router.head("/samples.nc", include_in_schema=False)
@router.get("/samples.nc")
def download_netcdf(
    service: TheService, job: TheJob, request: Request, query: Selected
) -> Response:
    """For ArviZ: the arrays in `posterior`, and their steps and metrics in `sample_stats`."""

    def layout(excerpt: DrawSelection, metadata: Metadata) -> list[Piece]:
        readings = DrawMetrics(service.database, job.id, excerpt.steps[-1])
        return as_netcdf(excerpt, metadata, readings, lay_out)

    return ranged_response(request, _export(service, job, query, layout), f"{job.id}.nc")


def _export(service: Service, job: Job, query: SamplesQuery, layout: Layout) -> Export:
    stored, draws = select_draws(service, job, query)
    return Export(stored, _select(stored, draws, query), job.spec, job.warnings, layout)


def _select(stored: StoredDraws, draws: range, query: SamplesQuery) -> Selection:
    chains, names = stored.manifest.chains, list(stored.manifest.parameters)
    wanted = set() if query.parameters else set(names)
    for entry in query.parameters:
        matches = [name for name in names if f"{name}.".startswith(f"{entry}.")]
        if not matches:
            message = f"There is no parameter {entry!r:.60}: choose from {', '.join(names)}."
            raise InvalidRequestError("parameters", message)
        wanted.update(matches)
    selected_chains = sorted(set(query.chain)) or range(chains)
    return Selection(selected_chains, draws, [name for name in names if name in wanted])
