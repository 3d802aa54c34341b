"""A job as it is asked for, and as it is stored once every default is filled in."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, field_validator

from bnode.spec.dataset import Data
from bnode.spec.network.model import Architecture, Likelihood, Prior
from bnode.spec.sampling import Sampler
from bnode.spec.section import MAX_STEPS, Count, FieldError, Section
from bnode.spec.timeline import Timeline

Steps = Annotated[int, Field(ge=0, le=MAX_STEPS)]
Priority = Annotated[int, Field(ge=-10, le=10)]
MemoryLimit = Annotated[int, Field(ge=1, lt=2**60)]


class _Run(Section):
    epochs: Count | None = None
    """Passes over the training split. Ignored if `steps` is given."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: str = "auto"
    """`auto` (a GPU if there is one), `cpu`, `cuda` or `cuda:N`."""
    deterministic: bool = True
    """Use only those of cuDNN's algorithms that give the same result at every run."""
    evaluate_every: Count | None = None
    """Steps between scores of the present weights on the validation split."""
    priority: Priority = 0
    """A higher one starts sooner."""
    memory_limit_bytes: MemoryLimit | None = None
    """The most that the job may allocate on its device."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 10.0
    """The least time between checkpoints."""

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        index = device.removeprefix("cuda:")
        numbered = index != device and index.isascii() and index.isdigit()
        if not numbered and device not in ("auto", "cpu", "cuda"):
            raise FieldError("", f"Unknown device {device!r:.60}: use auto, cpu, cuda or cuda:N.")
        return device


class RunRequest(_Run):
    steps: Count | None = None
    burn_in: Steps | None = None
    """Steps before the first draw may be kept. By default half, or an untuned first cycle."""
    thin: Count | None = None
    """Steps between kept draws. By default what keeps at most 100."""


class Run(_Run):
    steps: Count
    burn_in: Steps
    thin: Count


class Named(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)] = "unnamed"

    @field_validator("name")
    @classmethod
    def _printable(cls, name: str) -> str:
        if any(ord(character) < 32 or 127 <= ord(character) < 160 for character in name):
            raise FieldError("", "A name cannot hold line breaks or other control characters.")
        return name


class _Job(Named):
    data: Data
    model: Architecture
    prior: Prior = Prior()
    sampler: Sampler


class JobRequest(_Job):
    preset: str | None = None
    """Supplies defaults that the other keys override."""
    likelihood: Likelihood | None = None
    """By default the one that the labels and the last layer imply."""
    run: RunRequest


class JobSpec(_Job):
    likelihood: Likelihood = Likelihood()
    run: Run

    @property
    def timeline(self) -> Timeline:
        tuning_steps = self.run.burn_in if self.sampler.is_tuned else 0
        return Timeline(self.sampler, self.run.steps, tuning_steps)

    @property
    def kept_steps(self) -> Sequence[int]:
        """Steps count from 1."""
        return self.timeline.kept_steps(self.run.burn_in, self.run.thin)
