"""What may change when a job is resumed. A longer run begins with exactly the shorter one."""

import math

from bnode.spec.job import MemoryLimit, Priority
from bnode.spec.network.resolve import Resolved
from bnode.spec.schedules import Cosine, Cyclical
from bnode.spec.section import Count, Mistake, Section, SpecError
from bnode.spec.tasks import AnyResolved, AnySpec


class Changes(Section):
    """Keys of `run`."""

    epochs: Count | None = None
    """The run's new length. Ignored if `steps` is given."""
    steps: Count | None = None
    priority: Priority = 0
    memory_limit_bytes: MemoryLimit | None = None


def revise(resolved: AnyResolved, changes: Changes) -> AnySpec:
    spec = resolved.spec
    steps = changes.steps or _steps_of(changes.epochs, resolved) or spec.run.steps
    if steps < spec.run.steps:
        message = f"This is the run's whole length, so make it at least its {spec.run.steps} steps."
        raise SpecError(Mistake("steps" if changes.steps else "epochs", message))
    if steps > spec.run.steps:
        spec = extend(spec, steps - spec.run.steps)
    given = changes.model_dump(include={"priority", "memory_limit_bytes"}, exclude_unset=True)
    return spec.model_copy(update={"run": spec.run.model_copy(update=given)})


def _steps_of(epochs: int | None, resolved: AnyResolved) -> int:
    if isinstance(resolved, Resolved):
        data = resolved.spec.data
        return (epochs or 0) * (data.split_sizes(resolved.dataset)["train"] // data.batch_size)
    if epochs:
        raise SpecError(Mistake("epochs", "A dynamics job counts steps: give steps instead."))
    return 0


def extend(spec: AnySpec, extra_steps: int) -> AnySpec:
    """A cosine stays at its last step size. Cycles go on, so their steps are rounded up."""
    schedule, timeline = spec.sampler.step_size, spec.timeline
    if isinstance(schedule, Cosine):
        schedule = schedule.model_copy(update={"steps": schedule.steps or timeline.cycle_steps})
    if isinstance(schedule, Cyclical):
        cycles = math.ceil(extra_steps / timeline.cycle_steps)
        schedule = schedule.model_copy(update={"cycles": schedule.cycles + cycles})
        extra_steps = cycles * timeline.cycle_steps
    run = spec.run.model_copy(update={"steps": spec.run.steps + extra_steps, "epochs": None})
    sampler = spec.sampler.model_copy(update={"step_size": schedule} if schedule else {})
    return spec.model_copy(update={"run": run, "sampler": sampler})
