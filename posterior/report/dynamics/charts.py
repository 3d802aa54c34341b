"""What a report shows of the parameters, and of the series' paths."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bnode.data.dynamics.observations import Measurements
from bnode.posterior.predict.dynamics.bands import BandBuilder
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.predict.predictions import DEFAULT_LEVEL, Floats
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.dynamics.schema import Fan, Trajectory
from bnode.posterior.report.mixing import MAX_PARAMETERS, summarise
from bnode.posterior.report.schema import ParameterSummary
from bnode.posterior.storage.manifest import SeriesManifest
from bnode.posterior.storage.shards import Draw
from bnode.spec.dynamics.dataset import Clock
from bnode.spec.dynamics.defaults import round_off

QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
# A chart goes this share of its series' time span past the last observation.
FORECAST_SHARE = 0.15
CHART_TIMES, CHART_DRAWS, CHART_OBSERVATIONS, CHART_STATES = 160, 12, 400, 12


def summarise_parameters(
    names: Sequence[str], manifest: SeriesManifest, draws: Iterator[Draw]
) -> dict[str, ParameterSummary]:
    """Summarises the named arrays of `draws`, which come chain after chain.

    An array with a value for each series gets a summary for each, as `x.initial[a]`. If there are
    too many to summarise, those that all series share come first.
    """
    names = sorted(names, key=manifest.parameters.__getitem__)
    labels = [
        f"{name}[{series.name}]" if manifest.parameters[name] else name
        for name in names
        for series in manifest.series[: math.prod(manifest.parameters[name])]
    ][:MAX_PARAMETERS]
    if not labels:
        return {}
    rows = [np.concatenate([d[name] for name in names], axis=None)[: len(labels)] for d in draws]
    values = np.array(rows, np.float64).T.reshape(len(labels), manifest.chains, -1)
    return summarise(labels, values)


def chart(system: DrawnSystem, measurements: Measurements, index: int) -> Trajectory:
    """The fit and a short forecast of the series with that index."""
    series, clock = measurements.series[index], Clock(system.spec.data.time_unit)
    times = np.linspace(0, (1 + FORECAST_SHARE) * (series.end - series.start), CHART_TIMES)
    paths, builder = system.paths(index, series, times), BandBuilder(DEFAULT_LEVEL, QUANTILES)
    bands, seen = builder.of_observations(system.spec, paths), measurements.observations
    columns, fans = {name: c for c, name in enumerate(system.spec.data.observe)}, {}
    for name, values in list(paths.states.items())[:CHART_STATES]:
        rows = np.flatnonzero((seen.series == index) & (seen.states == columns.get(name)))
        rows = rows[choose_rows(len(rows), CHART_OBSERVATIONS)]
        fans[name] = Fan(
            state=_short(builder.of_draws(paths.with_escapes(name)).quantiles),
            observation=_short(bands[name].quantiles) if name in bands else None,
            draws=_short(values[:: math.ceil(len(values) / CHART_DRAWS)]),
            observed_times=[clock.write(series.start + time) for time in seen.times[rows]],
            observed_values=seen.values[rows].tolist(),
            held_out=measurements.held_out[rows].tolist(),
        )
    written = [clock.write(series.start + time) for time in times]
    return Trajectory(series=series.name, times=written, quantiles=QUANTILES, states=fans)


def _short(rows: Floats | None) -> list[list[float | None]]:
    """Rounds to the digits that a chart can show, since the report is stored in the job's row."""
    assert rows is not None
    finite = rows[np.isfinite(rows)]
    spread = float(np.ptp(finite)) if finite.size else 0.0
    return [[round_off(x, spread) if math.isfinite(x) else None for x in r] for r in rows.tolist()]
