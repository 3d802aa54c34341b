"""What the specs of all kinds of job share: a name, a sampler and the `run` section."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, Field, JsonValue, field_validator

from bnode.spec.sampling import AnySampler
from bnode.spec.section import MAX_STEPS, Count, FieldError, Section
from bnode.spec.timeline import Timeline

Steps = Annotated[int, Field(ge=0, le=MAX_STEPS)]
Priority = Annotated[int, Field(ge=-10, le=10)]
Seconds = Annotated[float, Field(gt=0, le=1e8)]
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
    """A job with a higher priority starts sooner."""
    memory_limit_bytes: MemoryLimit | None = None
    """The most that the job may allocate on its device."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 10.0
    """The least time between checkpoints."""
    until: Literal["converged"] | None = None
    """Go on past `steps`, until R-hat and ESS meet their limits or `max_seconds` are spent."""
    max_seconds: Seconds | None = None
    """The time in which each attempt at the job should end, its report included."""

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        index = device.removeprefix("cuda:")
        numbered = index != device and index.isascii() and index.isdigit()
        if not numbered and device not in ("auto", "cpu", "cuda"):
            raise FieldError("", f"Unknown device {device!r:.60}: use auto, cpu, cuda or cuda:N.")
        return device


class RunRequest(_Run):
    """The `run` section as it is submitted."""

    steps: Count | None = None
    burn_in: Steps | None = None
    """Steps before the first draw may be kept. By default half, or an untuned first cycle."""
    thin: Count | None = None
    """Steps between kept draws. By default what keeps at most 100."""


class Run(_Run):
    """The `run` section once its length, burn-in and thinning are resolved."""

    steps: Count
    burn_in: Steps
    thin: Count


def _printable(name: str) -> str:
    if any(ord(character) < 32 or 127 <= ord(character) < 160 for character in name):
        raise FieldError("", "A name cannot hold line breaks or other control characters.")
    return name


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]


class Sweep(Section):
    """The group of jobs that one belongs to. It changes nothing in the job itself."""

    name: Name
    values: dict[str, JsonValue] = Field(default={})
    """What sets the job apart in that group, beside its seed, by its place in the spec."""


class Named(Section):
    """The part of a spec that names the job."""

    name: Name = "unnamed"
    sweep: Sweep | None = None


class BaseSpec(Named):
    """What every kind of job has in its resolved spec, in which all defaults are filled in.

    A kind of job subclasses this to add its own sections. The service reads only these.
    """

    task: str
    """The kind of job."""
    sampler: AnySampler
    run: Run

    @property
    def timeline(self) -> Timeline:
        """What each step of the run is for."""
        return Timeline(self.sampler, self.run.steps)

    @property
    def kept_steps(self) -> Sequence[int]:
        """The steps after which a draw is stored, counted from 1."""
        return self.timeline.kept_steps(self.run.burn_in, self.run.thin)


SpecT = TypeVar("SpecT", bound=BaseSpec)


@dataclass(frozen=True, kw_only=True)
class ResolvedJob(Generic[SpecT]):
    """A resolved spec, with what was learnt in checking it against its data."""

    spec: SpecT
    parameter_count: int
    """The number of values in one draw of one chain."""
    warnings: Sequence[str] = ()
    """What to know before trusting the job's results."""
    dataset_sha256: str | None = None
    """The hash of an uploaded data set. A job resumes only on data with the same hash."""
    steps_per_epoch: int | None = None
    """None for a kind of job that counts only steps."""
