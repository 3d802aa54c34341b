"""What may change when a job is resumed. A longer run begins with exactly the shorter one."""

import math

from bnode.spec.job import BaseSpec, MemoryLimit, Priority, ResolvedJob, Seconds, SpecT
from bnode.spec.schedules import Cosine, Cyclical
from bnode.spec.section import MAX_STEPS, Count, Mistake, Section, SpecError

# Shorter chains have too few lags for their ESS to mean anything.
MIN_DRAWS_OF_A_CHAIN = 10


class Changes(Section):
    """The keys of `run` that may change when a job is resumed."""

    epochs: Count | None = None
    """The run's new length. Ignored if `steps` is given."""
    steps: Count | None = None
    max_seconds: Seconds | None = None
    """With no new length, the job goes on until it converges or has spent this much more."""
    priority: Priority = 0
    memory_limit_bytes: MemoryLimit | None = None


def revise(job: ResolvedJob[SpecT], changes: Changes, *, finished: bool = False) -> SpecT:
    """The job's spec with `changes` applied. Raises a SpecError if they would shorten the run."""
    spec, steps = job.spec, changes.steps
    if changes.epochs and not steps:
        if job.steps_per_epoch is None:
            message = f"A {spec.task} job counts steps: give steps instead."
            raise SpecError(Mistake("epochs", message))
        steps = changes.epochs * job.steps_per_epoch
    if steps and steps < spec.run.steps:
        message = f"This is the run's whole length, so make it at least its {spec.run.steps} steps."
        raise SpecError(Mistake("steps" if changes.steps else "epochs", message))
    given = changes.model_dump(include={"priority", "memory_limit_bytes"}, exclude_unset=True)
    if steps and steps > spec.run.steps:
        spec = extend(spec, steps - spec.run.steps)
        given |= {"until": None, "max_seconds": changes.max_seconds}
    elif changes.max_seconds:
        spec = doubled(spec) if finished else spec
        given |= {"until": "converged", "max_seconds": changes.max_seconds}
    return spec.model_copy(update={"run": spec.run.model_copy(update=given)})


def doubled(spec: SpecT) -> SpecT:
    """The spec of a run that goes on for twice as long after burn-in, or for as long as it may."""
    steps = spec.run.steps
    return extend(spec, min(steps - spec.run.burn_in, (MAX_STEPS - steps) // 2))


def next_ending(spec: BaseSpec, done: int) -> int:
    """The first step from `done` on at which a run that is short of time can end, with a report."""
    kept = spec.kept_steps
    earliest = max(done, kept[min(len(kept), MIN_DRAWS_OF_A_CHAIN) - 1])
    if not isinstance(spec.sampler.step_size, Cyclical):
        return earliest
    return next(end for end in spec.timeline.cycle_ends if end >= earliest)


def extend(spec: SpecT, extra_steps: int) -> SpecT:
    """The spec of a longer run that begins with the very same steps.

    A cosine schedule stays at its last step size. A cyclical one gets more cycles, so
    `extra_steps` is rounded up to whole cycles. If it is negative, it cuts the run short.
    """
    if not extra_steps:
        return spec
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
