"""How many steps a job takes, and which of them it keeps."""

import math
from collections.abc import Container
from typing import cast

from pydantic import BaseModel

from bnode.spec.document import Document, check_depth
from bnode.spec.job import Run, RunRequest, SpecT
from bnode.spec.sampling import AnySampler, Optimiser, WarmStart
from bnode.spec.schedules import Cyclical
from bnode.spec.section import MAX_STEPS, FieldError, naming_mistakes
from bnode.spec.timeline import Timeline

DEFAULT_DRAWS = 100
DEFAULT_SECONDS = 300.0
OVERRUN_WARNING = (
    "At this pace the job will pass run.max_seconds before it has any draws to report on, and it "
    "goes on until it has. Cancel it, or expect to wait."
)


class _RunSections(BaseModel):
    """The sections of a submitted document that decide the length of its run."""

    sampler: AnySampler
    run: RunRequest


def resolve_spec(spec_type: type[SpecT], document: object) -> SpecT:
    """Resolves a document whose only open defaults are `run.burn_in` and `run.thin`.

    This is all that a simple kind of job needs. Raises a SpecError that names the field.
    """
    check_depth(document)
    with naming_mistakes(document):
        request = _RunSections.model_validate(document)
        written = cast(Document, document)
        if not request.run.steps:
            raise FieldError("run.steps", "Say how long to run: give steps.")
        run = settle_run(request.run, Timeline(request.sampler, request.run.steps), written["run"])
        return spec_type.model_validate(written | {"run": run})


def resolve_run(
    request: RunRequest, sampler: AnySampler, steps_per_epoch: int, written: Container[str]
) -> tuple[AnySampler, Run]:
    """Counts epochs in steps, for the run and its warm start, and fills in burn-in and thinning.

    `written` holds the keys of `run` that came from the user, and not from a preset.
    """
    steps = _total_steps("run", request, steps_per_epoch)
    if warm := sampler.warm_start:
        counted = {"steps": _total_steps("sampler.warm_start", warm, steps_per_epoch)}
        sampler = sampler.model_copy(update={"warm_start": warm.model_copy(update=counted)})
    if isinstance(sampler, Optimiser) and "burn_in" not in written and "thin" not in written:
        request = request.model_copy(update={"burn_in": steps - 1, "thin": 1})
    timeline = Timeline(sampler, steps)
    if sampler.is_tuned:
        # The schedule begins only after burn-in, so its cycles have no say in how long that is.
        _check_room(steady := Timeline(sampler.model_copy(update={"step_size": None}), steps))
        timeline = Timeline(sampler, steps, _burn_in(request, steady, written))
        request = request.model_copy(update={"burn_in": timeline.tuning_steps})
    return sampler, settle_run(request, timeline, written)


def settle_run(request: RunRequest, timeline: Timeline, written: Container[str]) -> Run:
    """Fills in `burn_in` and `thin` for a run of `timeline.steps`. Raises a FieldError."""
    _check_room(timeline)
    burn_in = _burn_in(request, timeline, written)
    thin = _thin(request, timeline, burn_in, written)
    settled: Document = {"steps": timeline.steps, "burn_in": burn_in, "thin": thin}
    if request.until and not request.max_seconds:
        settled["max_seconds"] = DEFAULT_SECONDS
    return Run.model_validate(dict(request) | settled)


def _total_steps(key: str, request: RunRequest | WarmStart, steps_per_epoch: int) -> int:
    steps = request.steps or (request.epochs or 0) * steps_per_epoch
    if not steps:
        raise FieldError(key, "Say how long to run: give epochs or steps.")
    if steps > MAX_STEPS:
        raise FieldError(f"{key}.epochs", f"This makes more than {MAX_STEPS} steps: use fewer.")
    return steps


def _check_room(timeline: Timeline) -> None:
    left = timeline.steps - timeline.lead_steps
    if left < 1:
        raise FieldError(
            "sampler.warm_start",
            f"Its {timeline.warm_steps} steps count among the run's {timeline.steps}, and leave "
            "none to sample: shorten it, or run for longer.",
        )
    if left < timeline.cycles:
        raise FieldError(
            "sampler.step_size.cycles",
            f"There are only {left} steps for {timeline.cycles} cycles: use fewer, or run longer.",
        )


def _burn_in(request: RunRequest, timeline: Timeline, written: Container[str]) -> int:
    """A preset's burn-in gives way in a run too short for it. The user's own does not."""
    burn_in, steps, warm_steps = request.burn_in, timeline.steps, timeline.warm_steps
    needed = request.thin if request.thin and "thin" in written else 1
    if burn_in is None or (
        "burn_in" not in written and not warm_steps <= burn_in <= steps - needed
    ):
        return timeline.cycle_ends[0] if timeline.cycles > 1 else (warm_steps + steps) // 2
    if burn_in >= steps:
        raise FieldError(
            "run.burn_in", f"No draw would be kept: make this less than the run's {steps} steps."
        )
    if burn_in < warm_steps:
        raise FieldError(
            "run.burn_in", f"Adam's steps are no draws: make this at least its {warm_steps}."
        )
    return burn_in


def _thin(request: RunRequest, timeline: Timeline, burn_in: int, written: Container[str]) -> int:
    if request.thin and timeline.kept_steps(burn_in, request.thin):
        return request.thin
    if request.thin and "thin" in written:
        left = timeline.steps - burn_in
        raise FieldError(
            "run.thin", f"No draw would be kept: make this at most the {left} steps after burn-in."
        )
    if not isinstance(timeline.sampler.step_size, Cyclical):
        return math.ceil((timeline.steps - burn_in) / DEFAULT_DRAWS)
    cycles = math.ceil((timeline.steps - burn_in) / timeline.cycle_steps)
    return math.ceil(timeline.sampling_steps / max(1, DEFAULT_DRAWS // cycles))
