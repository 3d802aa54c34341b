"""A dynamics job as it is asked for, and as it is stored once every default is filled in."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.job import BaseSpec, Named, RunRequest
from bnode.spec.sampling import Mclmc, Nuts, StochasticSampler

SeriesSampler = Annotated[Nuts | Mclmc | StochasticSampler, Field(discriminator="type")]


class SeriesJob(Named):
    """A model and its data, which is all that it takes to solve it."""

    task: Literal["dynamics"]
    data: SeriesData
    model: SeriesModel = SeriesModel()


class SeriesRequest(SeriesJob):
    """A dynamics job as it is submitted."""

    preset: str | None = None
    """Supplies defaults that the other keys override."""
    sampler: SeriesSampler | None = None
    """By default, and if it has no `type`, NUTS, or MCLMC for a model with a network."""
    run: RunRequest = RunRequest()


class SeriesSpec(BaseSpec, SeriesJob):
    """The resolved spec of a dynamics job."""

    task: Literal["dynamics"]
    sampler: SeriesSampler

    @field_validator("data", mode="before")
    @classmethod
    def _without_doses(cls, data: Any) -> Any:
        """A spec that was stored with no `doses` was fitted with none, whatever its table has."""
        return {"doses": []} | data if isinstance(data, dict) else data
