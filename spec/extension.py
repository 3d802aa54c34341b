"""What may change when a job is resumed. A longer run begins with exactly the shorter one."""

import math

from bnode.spec.job import JobSpec, MemoryLimit, Priority
from bnode.spec.resolve import Resolved
from bnode.spec.schedules import Cosine, Cyclical
from bnode.spec.section import Count, Mistake, Section, SpecError


class Changes(Section):
    """Keys of `run`."""

    epochs: Count | None = None
    """The run's new length. Ignored if `steps` is given."""
    steps: Count | None = None
    priority: Priority = 0
    memory_limit_bytes: MemoryLimit | None = None


def revise(resolved: Resolved, changes: Changes) -> JobSpec:
    spec, dataset = resolved
    steps_per_epoch = spec.data.split_sizes(dataset)["train"] // spec.data.batch_size
    steps = changes.steps or (changes.epochs or 0) * steps_per_epoch or spec.run.steps
    if steps < spec.run.steps:
        message = f"This is the run's whole length, so make it at least its {spec.run.steps} steps."
        raise SpecError(Mistake("steps" if changes.steps else "epochs", message))
    if steps > spec.run.steps:
        spec = extend(spec, steps - spec.run.steps)
    given = changes.model_dump(include={"priority", "memory_limit_bytes"}, exclude_unset=True)
    return spec.model_copy(update={"run": spec.run.model_copy(update=given)})


def extend(spec: JobSpec, extra_steps: int) -> JobSpec:
    """A cosine stays at its last step size. Cycles go on, so their steps are rounded up."""
    schedule, timeline = spec.sampler.step_size, spec.timeline
    if isinstance(schedule, Cosine):
        schedule = schedule.model_copy(update={"steps": schedule.steps or timeline.cycle_steps})
    if isinstance(schedule, Cyclical):
        cycles = math.ceil(extra_steps / timeline.cycle_steps)
        schedule = schedule.model_copy(update={"cycles": schedule.cycles + cycles})
        extra_steps = cycles * timeline.cycle_steps
    run = spec.run.model_copy(update={"steps": spec.run.steps + extra_steps, "epochs": None})
    sampler = spec.sampler.model_copy(update={"step_size": schedule})
    return spec.model_copy(update={"run": run, "sampler": sampler})
