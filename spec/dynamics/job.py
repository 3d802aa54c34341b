"""A dynamics job as it is asked for, and as it is stored once every default is filled in."""

from typing import Annotated, Literal

from pydantic import Field

from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.job import BaseSpec, Named, RunRequest
from bnode.spec.sampling import Nuts, StochasticSampler

SeriesSampler = Annotated[Nuts | StochasticSampler, Field(discriminator="type")]


class _SeriesJob(Named):
    task: Literal["dynamics"]
    data: SeriesData
    model: SeriesModel = SeriesModel()


class SeriesRequest(_SeriesJob):
    """A dynamics job as it is submitted."""

    preset: str | None = None
    """Supplies defaults that the other keys override."""
    sampler: SeriesSampler | None = None
    """By default, and if it has no `type`, NUTS, or SGHMC for a large model."""
    run: RunRequest = RunRequest()


class SeriesSpec(BaseSpec, _SeriesJob):
    """The resolved spec of a dynamics job."""

    task: Literal["dynamics"]
    sampler: SeriesSampler
