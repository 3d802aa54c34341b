"""From the draws' paths to bands, and to the answer to a question."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bnode.data.uploads.limits import Limit
from bnode.models.series.equations import CAUSES
from bnode.posterior.predictions import Floats
from bnode.posterior.series.chosen import SeriesDraws
from bnode.posterior.series.noise import expectation, simulate
from bnode.posterior.series.paths import DrawnSystem, Paths
from bnode.posterior.series.prediction import Band, SeriesPrediction
from bnode.posterior.series.question import Question
from bnode.spec.section import FieldError
from bnode.spec.series.clock import Clock
from bnode.spec.series.dataset import Course
from bnode.spec.series.job import SeriesSpec

HELD_VALUES = Limit(40_000_000, "values", "ask for fewer times or points, or draws with thin")


@dataclass(frozen=True)
class Banding:
    level: float
    quantiles: Sequence[float] = ()
    per_draw: bool = False

    def of_draws(self, values: Floats) -> Band:
        """The draws are along the first axis."""
        quantile = np.nanquantile if np.isnan(values).any() else np.quantile
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # If all failed.
            band = self._band(np.nanmean(values, axis=0), quantile(values, self._shares, axis=0))
        return replace(band, draws=values) if self.per_draw else band

    def of_observations(self, spec: SeriesSpec, paths: Paths) -> dict[str, Band]:
        bands = {}
        for name, scales in paths.noise.items():
            noise, states = spec.model.noises[name], paths.states[name]
            columns = [
                np.quantile(each, self._shares, method="inverted_cdf")
                if len(each)
                else np.full(len(self._shares), np.nan)
                for each in simulate(noise, states, scales)
            ]
            mean = Banding(self.level).of_draws(expectation(noise, states, scales)).mean
            bands[name] = self._band(mean, np.transpose(columns))
        return bands

    @property
    def _shares(self) -> list[float]:
        return [0.5, (1 - self.level) / 2, (1 + self.level) / 2, *self.quantiles]

    def _band(self, mean: Floats, found: Floats) -> Band:
        return Band(mean, found[0], found[1], found[2], found[3:] if self.quantiles else None)


def predict(
    draws: SeriesDraws,
    question: Question,
    level: float,
    per_draw: bool,
    limit: Limit = HELD_VALUES,
    progress: Callable[[float], None] = lambda _: None,
) -> SeriesPrediction:
    """Raises a FieldError for the question's key that is at fault, or a LimitError."""
    if not 0 < level < 1:
        raise FieldError("level", f"level is a probability such as 0.95, not {level:g}.")
    spec, clock = draws.spec, Clock(draws.spec.data.time_unit)
    place, course = question.course(spec, draws.manifest)
    times = np.array([clock.read(time, "times") for time in question.times]) - course.start
    if (times < 0).any():
        message = f"The series starts at {clock.show(course.start)}: ask for no earlier time."
        raise FieldError("times", message)
    limit.check(len(draws) * _values_of_a_draw(spec, question), f"With {len(draws):,} draws, this")
    system = DrawnSystem(spec, len(draws.manifest.series), draws)
    banding, paths = Banding(level, question.quantiles, per_draw), Paths({}, {}, {}, [])
    if len(times):
        paths = system.paths(
            place,
            course,
            times,
            question.initial,
            with_terms=True,
            after_draw=lambda done: progress(done / len(draws)),
        )
    return SeriesPrediction(
        times=question.times,
        level=level,
        quantiles=question.quantiles,
        draws=len(draws),
        failed_draws=len(paths.failures),
        states={name: banding.of_draws(values) for name, values in paths.states.items()},
        observations=banding.of_observations(spec, paths),
        terms={text: banding.of_draws(values) for text, values in paths.terms.items()},
        networks={
            name: banding.of_draws(system.network(name, np.array(points, np.float64)))
            for name, points in question.points.items()
        },
        warnings=[*draws.warnings, *_doubts(spec, course, times, paths, len(draws))],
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
    spec: SeriesSpec, course: Course, times: Floats, paths: Paths, draws: int
) -> Iterator[str]:
    outcome = (
        "From there on the bands are those of the other draws, and so too narrow."
        if len(paths.failures) < draws
        else "No draw reached the last time, so the bands end where the last one failed: check "
        "any initial values and inputs that you gave, or ask for earlier times."
    )
    for status, count in Counter(paths.failures).items():
        yield f"For {count} of {draws} draws the solve ended early: {CAUSES[status]}. {outcome}"
    for name, knots in course.inputs.items():
        follows = spec.data.inputs[name].interpolation == "linear" and len(knots.times) > 1
        if follows and (times > knots.times[-1]).any():
            last = Clock(spec.data.time_unit).show(course.start + knots.times[-1])
            yield f"After {last} the input {name} keeps its last value: give later ones in inputs."
