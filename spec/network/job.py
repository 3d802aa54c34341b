"""A network job as it is submitted, and as it is stored once every default is filled in."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from pydantic import Field

from bnode.spec.dataset import Data
from bnode.spec.job import BaseSpec, Named, RunRequest
from bnode.spec.network.layers import Ode
from bnode.spec.network.model import Architecture, Likelihood, Prior
from bnode.spec.sampling import AnySampler
from bnode.spec.timeline import Timeline


class _NetworkJob(Named):
    task: Literal["network"] = "network"
    data: Data


class JobRequest(_NetworkJob):
    """A network job as it is submitted. What it leaves out is chosen from its data."""

    preset: str | None = None
    """Supplies defaults that the other keys override."""
    model: Architecture | None = None
    prior: Prior | None = None
    sampler: AnySampler | None = None
    """It may leave out its `type`."""
    likelihood: Likelihood | None = None
    """By default the one that the labels and the last layer imply."""
    run: RunRequest = RunRequest()


class Settings(BaseSpec):
    """How a network is sampled, be it made from a spec's layers or a user's own module."""

    data: Data
    prior: Prior
    sampler: AnySampler
    likelihood: Likelihood

    scaling_advice: ClassVar[str] = "set data.scale to auto"
    validation_advice: ClassVar[str] = "set data.validation above 0"

    @property
    def timeline(self) -> Timeline:
        """A sampler that is given no step size is tuned throughout burn-in."""
        tuning_steps = self.run.burn_in if self.sampler.is_tuned else 0
        return Timeline(self.sampler, self.run.steps, tuning_steps)


class JobSpec(Settings, _NetworkJob):
    """The resolved spec of a network job. Its stored form leaves `task` to the default."""

    task: Literal["network"] = Field(default="network", exclude=True)
    model: Architecture
    prior: Prior = Prior()
    likelihood: Likelihood = Likelihood()


def on_any_engine(spec: JobSpec) -> JobSpec:
    """A job that insisted on the fused engine must still predict on a machine without a GPU."""
    return with_solvers(spec, lambda _: {"engine": "auto"})


def with_solvers(spec: JobSpec, settings: Callable[[Ode], dict[str, Any]]) -> JobSpec:
    """The spec with some settings of each ODE block's solver replaced."""
    return spec.model_copy(update={"model": spec.model.with_solvers(settings)})
