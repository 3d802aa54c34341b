"""Answers a forecast request: solves each draw, and turns the paths into bands."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from bnode.data.uploads.limits import Limit
from bnode.posterior.predict.dynamics.bands import BandBuilder
from bnode.posterior.predict.dynamics.conditioning import condition, doubts
from bnode.posterior.predict.dynamics.draws import ChangedDraws, Draws
from bnode.posterior.predict.dynamics.paths import DrawnSystem, Paths, StepBudget, TooFarError
from bnode.posterior.predict.dynamics.request import ForecastRequest
from bnode.posterior.predict.predictions import Floats, SeriesPrediction
from bnode.posterior.storage.shards import Draw
from bnode.spec.dynamics.dataset import Clock, SeriesInfo
from bnode.spec.dynamics.job import SeriesJob
from bnode.spec.dynamics.model import MAX_STEPS
from bnode.spec.dynamics.priors import Prior
from bnode.spec.dynamics.series_checks import check_doses
from bnode.spec.section import FieldError

HELD_VALUES = Limit(40_000_000, "values", "ask for fewer times or points, or draws with thin")
# A forecast within this many lengths of its series costs less than the fit, and has no limit.
NEAR = 2
# Beyond this many lengths of the record, float64 cannot tell the ends of a step apart.
FARTHEST = 1e12
# The share of the work that goes to a new series' own observations, if it has any.
CONDITIONING = 0.9


def predict(
    draws: Draws,
    request: ForecastRequest,
    level: float,
    per_draw: bool,
    limit: Limit = HELD_VALUES,
    progress: Callable[[float], None] = lambda _: None,
    steps: float = math.inf,
) -> SeriesPrediction:
    """Forecasts from the draws. Raises a LimitError, or a FieldError for the key that is at fault.

    Args:
        draws: The draws to solve.
        request: The times, the series, and whatever is to differ from the fit.
        level: The probability between each band's ends.
        per_draw: Whether to keep each draw's own path too.
        limit: The most values that may be held, over all draws.
        progress: Called with the share of the draws that are done.
        steps: The solver's budget over all draws, in steps of a small system.
    """
    if not 0 < level < 1:
        raise FieldError("level", f"level is a probability such as 0.95, not {level:g}.")
    spec, clock = draws.spec, Clock(draws.spec.data.time_unit)
    index, series = request.choose_series(spec, draws.series)
    times = _elapsed(request, clock, series, draws.series)
    check_doses(spec.model, [series], "doses", times.max(initial=0))
    limit.check(len(draws) * _values_of_a_draw(spec, request), f"With {len(draws):,} draws, this")
    own: Iterable[Draw] = draws
    every, warnings = [*draws.series[:index], series, *draws.series[index + 1 :]], [*draws.warnings]
    if request.observed:
        own = condition(draws, index, series, request, lambda share: progress(share * CONDITIONING))
        warnings += doubts(DrawnSystem(spec, every, own), index, request)
    is_new = request.is_new(draws.series) and not request.observed
    changed = ChangedDraws(own, spec.model, request.parameters, is_new)
    spent = CONDITIONING if request.observed else 0.0
    system = DrawnSystem(_with_fixed(spec, request.parameters), every, changed)
    builder, paths = BandBuilder(level, request.quantiles, per_draw), Paths({}, {}, {}, [], {})
    if len(times):
        budget = StepBudget(system.equations.system, len(draws), steps)
        try:
            paths = system.paths(
                index,
                times,
                initial=request.initial,
                whole=True,
                terms={text: call for call, text in system.terms.items()},
                budget=budget if times.max() > NEAR * series.span else None,
                after_draw=lambda done: progress(spent + (1 - spent) * done / len(draws)),
            )
        except TooFarError:
            raise _too_far(clock.show(series.start + times.max()), budget, len(draws)) from None
    bands = {name: builder.of_draws(paths.with_escapes(name)) for name in paths.variables}
    return SeriesPrediction(
        times=request.times,
        level=level,
        quantiles=request.quantiles,
        draws=len(draws),
        failed_draws=len(paths.failures),
        states={name: band for name, band in bands.items() if name in spec.model.states},
        quantities={name: band for name, band in bands.items() if name in spec.model.quantities},
        observations=builder.of_observations(spec, paths),
        terms={text: builder.of_draws(values) for text, values in paths.terms.items()},
        networks={
            name: builder.of_draws(system.network(name, np.array(points, np.float64)))
            for name, points in request.points.items()
        },
        warnings=[*warnings, *_warnings(spec, series, times, paths, len(draws))],
    )


def _with_fixed(spec: SeriesJob, given: Mapping[str, float]) -> SeriesJob:
    """The spec with other values for those of its parameters that are not inferred."""
    parameters = {
        name: known if isinstance(known, Prior) else given.get(name, known)
        for name, known in spec.model.parameters.items()
    }
    return spec.model_copy(
        update={"model": spec.model.model_copy(update={"parameters": parameters})}
    )


def _elapsed(
    request: ForecastRequest, clock: Clock, series: SeriesInfo, every: Sequence[SeriesInfo]
) -> Floats:
    """The request's times since the start of the series."""
    times: Floats = np.array([clock.read(time, "times") - series.start for time in request.times])
    if (times < 0).any():
        message = f"The series starts at {clock.show(series.start)}: ask for no earlier time."
        raise FieldError("times", message)
    if (times > FARTHEST * (max(each.span for each in every) or math.inf)).any():
        raise FieldError("times", "No solve can go so far beyond the data: ask for earlier times.")
    return times


def _too_far(time: str, budget: StepBudget, draws: int) -> FieldError:
    fewer = ", or select fewer draws with thin" if budget.each < MAX_STEPS else ""
    return FieldError(
        "times",
        f"To reach {time} the solver needs more than the {budget.each:,} steps that each of "
        f"{draws:,} draws may take: ask for earlier times{fewer}.",
    )


def _values_of_a_draw(spec: SeriesJob, request: ForecastRequest) -> int:
    calls = {call for _, call in spec.model.network_calls()}
    count = len(request.times) * (len(spec.model.variables) + len(calls))
    for name, points in request.points.items():
        network = spec.model.networks[name]
        if any(len(point) != len(network.input_scale) for point in points):
            message = f"Each point is a list of the network's {len(network.input_scale)} arguments."
            raise FieldError(f"points.{name}", message)
        count += len(points) * len(network.output_scale)
    return count


def _warnings(
    spec: SeriesJob, series: SeriesInfo, times: Floats, paths: Paths, draws: int
) -> Iterator[str]:
    outcome = (
        "From there on those draws count as beyond the bands, and the mean is not finite."
        if len(paths.failures) < draws
        else "No draw reached the last time, so the bands end where the last one failed: check "
        "any initial values and inputs that you gave, or ask for earlier times."
    )
    for cause, count in Counter(paths.failures).items():
        yield f"For {count} of {draws} draws the solve ended early: {cause}. {outcome}"
    for name, knots in series.inputs.items():
        follows = spec.data.inputs[name].interpolation != "previous" and len(knots.times) > 1
        if follows and (times > knots.times[-1]).any():
            last = Clock(spec.data.time_unit).show(series.start + knots.times[-1])
            yield f"After {last} the input {name} keeps its last value: give later ones in inputs."
