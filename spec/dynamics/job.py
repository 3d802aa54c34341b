"""A dynamics job as it is asked for, and as it is stored once every default is filled in."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.job import Named, Run, RunRequest
from bnode.spec.sampling import MAX_CHAINS, Baoa, Psgld, Sghmc, Sgld, Sgnht
from bnode.spec.section import Section
from bnode.spec.timeline import Timeline


class Nuts(Section):
    """The No-U-Turn sampler. It adapts its step size and its mass during `run.burn_in`."""

    type: Literal["nuts"]
    chains: Annotated[int, Field(ge=1, le=MAX_CHAINS)] = 4
    target_acceptance: Annotated[float, Field(gt=0, lt=1)] = 0.8
    """A higher one takes smaller steps, and diverges less."""
    max_depth: Annotated[int, Field(ge=1, le=14)] = 10
    """A step takes at most 2^max_depth gradients."""
    mass: Literal["auto", "diagonal", "dense"] = "auto"
    """`dense` learns correlations. `auto` chooses it for a model of few parameters."""

    # A timeline asks these of every sampler.
    step_size: ClassVar[None] = None
    warm_start: ClassVar[None] = None
    explores_quietly: ClassVar[bool] = False

    def caveats(self) -> list[str]:
        return []


StochasticSampler = Sgld | Psgld | Sghmc | Sgnht | Baoa
SeriesSampler = Annotated[Nuts | StochasticSampler, Field(discriminator="type")]


class _SeriesJob(Named):
    task: Literal["dynamics"]
    data: SeriesData
    model: SeriesModel = SeriesModel()


class SeriesRequest(_SeriesJob):
    preset: str | None = None
    """Supplies defaults that the other keys override."""
    sampler: SeriesSampler | None = None
    """By default, and if it has no `type`, NUTS, or SGHMC for a large model."""
    run: RunRequest = RunRequest()


class SeriesSpec(_SeriesJob):
    sampler: SeriesSampler
    run: Run

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.sampler, self.run.steps)

    @property
    def kept_steps(self) -> Sequence[int]:
        return self.timeline.kept_steps(self.run.burn_in, self.run.thin)


def is_dynamics(spec: object) -> bool:
    """Of a spec as a document. Only this task is named: any other job has no such key."""
    return isinstance(spec, dict) and "task" in spec
