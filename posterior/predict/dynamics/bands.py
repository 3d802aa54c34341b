"""The answer to a question: the draws' paths, as bands."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from bnode.data.uploads.limits import Limit
from bnode.posterior.predict.dynamics.banding import Banding
from bnode.posterior.predict.dynamics.chosen import SeriesDraws
from bnode.posterior.predict.dynamics.effort import StepAllowance, TooFarError
from bnode.posterior.predict.dynamics.paths import DrawnSystem, Paths
from bnode.posterior.predict.dynamics.prediction import SeriesPrediction
from bnode.posterior.predict.dynamics.question import Question
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.spec.dynamics.dataset import Clock, SeriesInfo
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.model import MAX_STEPS
from bnode.spec.section import FieldError

HELD_VALUES = Limit(40_000_000, "values", "ask for fewer times or points, or draws with thin")
# A forecast within this many lengths of its series costs less than the fit, and has no limit.
NEAR = 2
# Beyond this many lengths of the record, float64 cannot tell the ends of a step apart.
FARTHEST = 1e12


def predict(
    draws: SeriesDraws,
    question: Question,
    level: float,
    per_draw: bool,
    limit: Limit = HELD_VALUES,
    progress: Callable[[float], None] = lambda _: None,
    steps: float = math.inf,
) -> SeriesPrediction:
    """Raises a FieldError for the question's key that is at fault, or a LimitError.

    `steps` limits the solver over all draws together, and counts steps of a small system.
    """
    if not 0 < level < 1:
        raise FieldError("level", f"level is a probability such as 0.95, not {level:g}.")
    spec, clock = draws.spec, Clock(draws.spec.data.time_unit)
    place, course = question.course(spec, draws.manifest)
    times = _elapsed(question, clock, course, draws.manifest)
    limit.check(len(draws) * _values_of_a_draw(spec, question), f"With {len(draws):,} draws, this")
    system = DrawnSystem(spec, len(draws.manifest.series), draws)
    banding, paths = Banding(level, question.quantiles, per_draw), Paths({}, {}, {}, [], {})
    if len(times):
        allowance = StepAllowance(system.equations.system, len(draws), steps)
        try:
            paths = system.paths(
                place,
                course,
                times,
                question.initial,
                with_terms=True,
                allowance=allowance if times.max() > NEAR * (course.end - course.start) else None,
                after_draw=lambda done: progress(done / len(draws)),
            )
        except TooFarError:
            raise _too_far(clock.show(course.start + times.max()), allowance, len(draws)) from None
    return SeriesPrediction(
        times=question.times,
        level=level,
        quantiles=question.quantiles,
        draws=len(draws),
        failed_draws=len(paths.failures),
        states={name: banding.of_draws(paths.with_escapes(name)) for name in paths.states},
        observations=banding.of_observations(spec, paths),
        terms={text: banding.of_draws(values) for text, values in paths.terms.items()},
        networks={
            name: banding.of_draws(system.network(name, np.array(points, np.float64)))
            for name, points in question.points.items()
        },
        warnings=[*draws.warnings, *_doubts(spec, course, times, paths, len(draws))],
    )


def _elapsed(
    question: Question, clock: Clock, course: SeriesInfo, manifest: SeriesManifest
) -> Floats:
    """The question's times since the start of the series."""
    times: Floats = np.array([clock.read(time, "times") - course.start for time in question.times])
    if (times < 0).any():
        message = f"The series starts at {clock.show(course.start)}: ask for no earlier time."
        raise FieldError("times", message)
    if (times > FARTHEST * max(each.end - each.start for each in manifest.series)).any():
        raise FieldError("times", "No solve can go so far beyond the data: ask for earlier times.")
    return times


def _too_far(time: str, allowance: StepAllowance, draws: int) -> FieldError:
    fewer = ", or select fewer draws with thin" if allowance.each < MAX_STEPS else ""
    return FieldError(
        "times",
        f"To reach {time} the solver needs more than the {allowance.each:,} steps that each of "
        f"{draws:,} draws may take: ask for earlier times{fewer}.",
    )


def _values_of_a_draw(spec: SeriesSpec, question: Question) -> int:
    calls = {call for _, call in spec.model.network_calls()}
    count = len(question.times) * (len(spec.model.states) + len(calls))
    for name, points in question.points.items():
        network = spec.model.networks[name]
        if any(len(point) != len(network.input_scale) for point in points):
            message = f"Each point is a list of the network's {len(network.input_scale)} arguments."
            raise FieldError(f"points.{name}", message)
        count += len(points) * len(network.output_scale)
    return count


def _doubts(
    spec: SeriesSpec, course: SeriesInfo, times: Floats, paths: Paths, draws: int
) -> Iterator[str]:
    outcome = (
        "From there on those draws count as beyond the bands, and the mean is not finite."
        if len(paths.failures) < draws
        else "No draw reached the last time, so the bands end where the last one failed: check "
        "any initial values and inputs that you gave, or ask for earlier times."
    )
    for cause, count in Counter(paths.failures).items():
        yield f"For {count} of {draws} draws the solve ended early: {cause}. {outcome}"
    for name, knots in course.inputs.items():
        follows = spec.data.inputs[name].interpolation == "linear" and len(knots.times) > 1
        if follows and (times > knots.times[-1]).any():
            last = Clock(spec.data.time_unit).show(course.start + knots.times[-1])
            yield f"After {last} the input {name} keeps its last value: give later ones in inputs."
