"""What a spec needs to know of its series. Sizes come from the fitted observations alone."""

import math

import numpy as np

from bnode.data.catalog import Catalog
from bnode.data.dynamics.observations import Measurements, Observations, read_series
from bnode.data.dynamics.table import Floats, open_table
from bnode.spec.dynamics.dataset import Clock, Extremes, Magnitudes, SeriesData, SeriesSummary
from bnode.spec.dynamics.expression import TIME
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.section import FieldError

SAMPLE_POINTS = 128
# Slopes are taken between the means of this many runs of a series, or noise would swamp them.
SLOPE_RUNS = 24


def describe_series(catalog: Catalog, data: SeriesData, model: SeriesModel) -> SeriesSummary:
    return summarise(read_series(open_table(catalog, data.dataset), data, model))


def summarise(measurements: Measurements) -> SeriesSummary:
    fitted, everything = measurements.fitted, measurements.observations
    if not fitted.times.any():
        key = "data.validation" if everything.times.any() else "data.time"
        raise FieldError(key, "Every observation to fit is at its series' start: fit later ones.")
    if fitted.sides.all():
        raise FieldError(
            "data.censored", "Every observation to fit is censored: fit exact ones too."
        )
    places = {name: place for place, name in enumerate(measurements.data.observe)}
    by_state = {name: fitted.take(fitted.columns == place) for name, place in places.items()}
    return SeriesSummary(
        data=measurements.data,
        series=measurements.series,
        magnitudes={name: _magnitudes(seen, fitted.times.max()) for name, seen in by_state.items()},
        extremes={
            name: _extremes(everything.take(everything.columns == place), measurements)
            for name, place in places.items()
        },
        at_start={name: _at_start(seen) for name, seen in by_state.items()},
        most_times=_most_times(everything),
        sample=_sample(measurements, by_state),
        splits={name: len(split.times) for name, split in measurements.splits.items()},
        sha256=measurements.sha256,
        notes=measurements.notes,
    )


def _magnitudes(seen: Observations, span: float) -> Magnitudes:
    deviation = float(seen.values.std()) if np.ptp(seen.values) else abs(seen.values[0]) or 1.0
    firsts = np.unique(seen.series, return_index=True)[1]
    each = zip(np.split(seen.times, firsts[1:]), np.split(seen.values, firsts[1:]), strict=True)
    changes, gaps = np.concatenate([_changes(*series) for series in each], axis=1)
    slope = math.sqrt((changes**2 / gaps).sum() / gaps.sum()) if len(gaps) else 0
    intervals = np.diff(seen.times)[(np.diff(seen.series) == 0) & (np.diff(seen.times) > 0)]
    times = _most_times(seen)
    return Magnitudes(
        deviation=deviation,
        slow_slope=max(slope, deviation / span),
        quick_slope=_quick_slope(seen, deviation, times // SLOPE_RUNS),
        mean=seen.values.mean(),
        least=seen.values.min(),
        interval=np.median(intervals) if len(intervals) else span,
        times=times,
        first_mean=seen.values[firsts].mean(),
        first_deviation=seen.values[firsts].std(),
    )


def _quick_slope(seen: Observations, deviation: float, run_length: int) -> float:
    """The slope of swings so quick that they would cancel within a run, or 0 if there are none.

    It is taken over the shortest lag at which the values change by clearly more than their noise.
    """
    noise, lag = math.nan, 1
    while lag <= run_length:
        changes, gaps = (each[lag:] - each[:-lag] for each in (seen.values, seen.times))
        within = seen.series[lag:] == seen.series[:-lag]
        square, gap = np.square(changes[within]).mean(), gaps[within].mean()
        noise = square if lag == 1 else noise
        if square - noise > deviation**2 / 2 and gap:
            return math.sqrt(square - noise) / float(gap)
        lag *= 2
    return 0.0


def _changes(times: Floats, values: Floats) -> Floats:
    """The changes of value and of time between the means of runs of a series, shaped [2, run]."""
    distinct, places = np.unique(times, return_inverse=True)
    runs = places * min(SLOPE_RUNS, len(distinct)) // len(distinct)
    return np.diff([np.bincount(runs, each) / np.bincount(runs) for each in (values, times)])


def _extremes(seen: Observations, measurements: Measurements) -> Extremes:
    def place(index: np.intp) -> str:
        series = measurements.series[seen.series[index]]
        time = Clock(measurements.data.time_unit).show(series.start + seen.times[index])
        return f"at {time}" + (f" in series {series.name!r}" if series.name else "")

    least, odd = seen.values.argmin(), (seen.values % 1).argmax()
    fraction = f"{seen.values[odd]:g} {place(odd)}" if seen.values[odd] % 1 else None
    return Extremes(
        least=seen.values[least],
        least_place=place(least),
        fraction=fraction,
        censored=seen.sides.any(),
    )


def _at_start(seen: Observations) -> dict[int, float]:
    first = seen.take((seen.times == 0) & (seen.sides <= 0))
    return dict(sorted(zip(first.series.tolist(), first.values.tolist(), strict=True)))


def _most_times(seen: Observations) -> int:
    is_new = (np.diff(seen.times, prepend=-1) != 0) | (np.diff(seen.series, prepend=-1) != 0)
    return int(np.bincount(seen.series[is_new]).max())


def _sample(
    measurements: Measurements, by_state: dict[str, Observations]
) -> list[dict[str, float]]:
    fitted, points = measurements.fitted, []
    for index in np.unique(np.linspace(0, len(fitted.times) - 1, SAMPLE_POINTS).astype(int)):
        series, time = fitted.series[index], float(fitted.times[index])
        point = {TIME: time}
        for name, knots in measurements.series[series].inputs.items():
            point[name] = float(np.interp(time, knots.times, knots.values))
        for name, seen in by_state.items():
            if (own := slice(*seen.series.searchsorted([series, series + 1]))).stop > own.start:
                point[name] = float(np.interp(time, seen.times[own], seen.values[own]))
            else:
                point[name] = float(seen.values.mean())
        points.append(point)
    return points
