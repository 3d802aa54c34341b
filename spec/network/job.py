"""A network job as it is submitted, and as it is stored once every default is filled in."""

from typing import Literal

from pydantic import Field

from bnode.spec.dataset import Data
from bnode.spec.job import BaseSpec, Named, RunRequest
from bnode.spec.network.model import Architecture, Likelihood, Prior
from bnode.spec.sampling import Sampler
from bnode.spec.timeline import Timeline


class _NetworkJob(Named):
    task: Literal["network"] = "network"
    data: Data
    model: Architecture
    prior: Prior = Prior()
    sampler: Sampler
    likelihood: Likelihood | None = None
    """By default the one that the labels and the last layer imply."""


class JobRequest(_NetworkJob):
    """A network job as it is submitted."""

    preset: str | None = None
    """Supplies defaults that the other keys override."""
    run: RunRequest


class JobSpec(BaseSpec, _NetworkJob):
    """The resolved spec of a network job. Its stored form leaves `task` to the default."""

    task: Literal["network"] = Field(default="network", exclude=True)
    sampler: Sampler
    likelihood: Likelihood = Likelihood()

    @property
    def timeline(self) -> Timeline:
        """A sampler that is given no step size is tuned throughout burn-in."""
        tuning_steps = self.run.burn_in if self.sampler.is_tuned else 0
        return Timeline(self.sampler, self.run.steps, tuning_steps)
