"""One series' measurements, as a chart and a forecast's form need them."""

import numpy as np

from bnode.data.dynamics.observations import Measurements
from bnode.spec.dynamics.dataset import Clock
from bnode.spec.section import FieldError
from bnode.tasks.views import ObservedSeries, ObservedValues

MOST_OBSERVATIONS = 400


def observed_series(measurements: Measurements, index: int) -> ObservedSeries:
    every, seen = measurements.series, measurements.observations
    if index >= len(every):
        raise FieldError("series", f"The series are numbered 0 to {len(every) - 1}.")
    series, clock, observed = every[index], Clock(measurements.data.time_unit), {}
    for column, name in enumerate(measurements.data.observe):
        rows = np.flatnonzero((seen.series == index) & (seen.columns == column))
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_OBSERVATIONS), dtype=int)]
        observed[name] = ObservedValues(
            observed_times=[clock.write(series.start + time) for time in seen.times[rows]],
            observed_values=seen.values[rows].tolist(),
            held_out=measurements.held_out[rows].tolist(),
            censored=seen.sides[rows].tolist(),
        )
    return ObservedSeries(
        names=[each.name for each in every],
        start=clock.write(series.start),
        end=clock.write(series.end),
        span=series.span,
        observed=observed,
        largest_dose=max((dose.amount for dose in series.doses), default=None),
        sha256=measurements.sha256,
    )
