"""What a report shows of the parameters, and of the series' paths."""

import math
from collections.abc import Iterator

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
from bnode.spec.dynamics.expression import CONSTANTS
from bnode.spec.dynamics.job import SeriesSpec

QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
# A chart goes this share of its series' time span past the last observation.
FORECAST_SHARE = 0.15
CHART_TIMES, CHART_DRAWS, CHART_OBSERVATIONS, CHART_STATES, CHART_DOSES = 160, 12, 400, 12, 100


def summarise_parameters(
    spec: SeriesSpec, manifest: SeriesManifest, draws: Iterator[Draw]
) -> dict[str, ParameterSummary]:
    """Summarises the named arrays of `draws`, which come chain after chain.

    An array with a value for each series gets a summary for each, as `x.initial[a]`. If there are
    too many to summarise, those that all series share come first. Quantities that follow from the
    parameters alone come next, at the typical values.
    """
    model, system = spec.model, DrawnSystem(spec, manifest.series, draws)
    places, known = (
        system.equations.layout.places,
        {*model.parameters, *model.quantities, *CONSTANTS},
    )
    latent = {f"{name}.initial" for name in model.latent_states}
    named = {name: places[name] for name in system.equations.layout.named if name not in latent}
    shared = [name for name, at in named.items() if not at.shape]
    own = {
        f"{name}[{series.name}]" if series.name else name: place
        for name, at in named.items()
        for series, place in zip(manifest.series, at.tolist() if at.shape else (), strict=False)
    }
    derived = [name for name in model.quantities if known >= model.names_in(name)]
    labels = [*shared, *derived, *own][:MAX_PARAMETERS]
    if not labels:
        return {}
    columns = [*(int(places[name]) for name in shared), *own.values()][:MAX_PARAMETERS]
    rows = [
        np.insert(values[columns], min(len(shared), len(columns)), found)[: len(labels)]
        for values, found in system.typical(derived)
    ]
    values = np.array(rows).T.reshape(len(labels), manifest.chains, -1)
    # A quantity of fixed parameters has no posterior, and one that is undefined has no summary.
    kept = [
        row
        for row, label in enumerate(labels)
        if label not in derived or (np.isfinite(values[row]).all() and np.ptp(values[row]))
    ]
    return summarise([labels[row] for row in kept], values[kept])


def chart(system: DrawnSystem, measurements: Measurements, index: int) -> Trajectory:
    """The fit and a short forecast of the series with that index."""
    series, clock = measurements.series[index], Clock(system.spec.data.time_unit)
    times = np.linspace(0, (1 + FORECAST_SHARE) * series.span, CHART_TIMES)
    paths, builder = system.paths(index, times), BandBuilder(DEFAULT_LEVEL, QUANTILES)
    states = {name: place for place, name in enumerate(system.spec.model.states)}
    bands, seen = builder.of_observations(system.spec, paths), measurements.observations
    columns, fans = {name: c for c, name in enumerate(system.spec.data.observe)}, {}
    shown = sorted(paths.variables, key=lambda name: name not in columns)[:CHART_STATES]
    for name in sorted(shown, key=lambda name: states.get(name, -1)):
        rows = np.flatnonzero((seen.series == index) & (seen.columns == columns.get(name)))
        rows, values = rows[choose_rows(len(rows), CHART_OBSERVATIONS)], paths.variables[name]
        fans[name] = Fan(
            state=shorten(builder.of_draws(paths.with_escapes(name)).quantiles),
            observation=shorten(bands[name].quantiles) if name in bands else None,
            draws=shorten(values[:: math.ceil(len(values) / CHART_DRAWS)]),
            observed_times=[clock.write(series.start + time) for time in seen.times[rows]],
            observed_values=seen.values[rows].tolist(),
            held_out=measurements.held_out[rows].tolist(),
            censored=seen.sides[rows].tolist() if seen.sides[rows].any() else [],
        )
    given = (
        dose.elapsed + repeat * (dose.interval or 0)
        for dose in series.doses
        for repeat in range(dose.count(times[-1]) if dose.amount else 0)
    )
    return Trajectory(
        series=series.name,
        times=[clock.write(series.start + time) for time in times],
        quantiles=QUANTILES,
        states=fans,
        dose_times=[clock.write(series.start + time) for time in sorted(set(given))[:CHART_DOSES]],
    )


def shorten(rows: Floats | None) -> list[list[float | None]]:
    """Rounds to the digits that a chart can show, since the report is stored in the job's row."""
    assert rows is not None
    finite = rows[np.isfinite(rows)]
    spread = float(np.ptp(finite)) if finite.size else 0.0
    return [[round_off(x, spread) if math.isfinite(x) else None for x in r] for r in rows.tolist()]
