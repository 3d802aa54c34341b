"""Follows the draws at some of the fitted times: for R-hat and ESS, and for the solver's error."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import erf

from bnode.data.dynamics.observations import Observations
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.predict.predictions import Floats
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.inputs import Check
from bnode.posterior.report.mixing import Traces
from bnode.posterior.report.schema import ToleranceCheck
from bnode.posterior.storage.shards import Draw
from bnode.spec.dynamics.dataset import Clock

PROBED_SERIES, PROBED_TIMES = 5, 20
CHECKED_DRAWS, TIGHTER = 32, 100


def trace(
    system: DrawnSystem,
    model: DynamicsModel,
    seen: Observations,
    check: Check,
    steps: list[int],
) -> Traces:
    """States are followed, but not weights or latent states, which have symmetries."""
    spec = model.spec
    names, rows, clock = list[str](), list[Floats](), Clock(spec.data.time_unit)
    for place, times in _probes(seen):
        series = system.series[place]
        for state, values in system.paths(place, times).variables.items():
            if state in spec.model.latent_states:
                continue
            subject = f"{state}[{series.name}]" if series.name else state
            for time, row in zip(times, values.T, strict=True):
                if np.ptp(row) != 0:  # A state that nothing unknown touches says nothing of mixing.
                    names.append(f"{subject} at {clock.show(series.start + time)}")
                    rows.append(row)
    densities = []
    for values in system.values():
        check()
        densities.append(model(model.position(values))[0])
    shape = spec.sampler.chains, len(steps)
    return Traces(
        steps=steps,
        names=names,
        predictions=np.reshape(rows, (len(names), *shape)),
        log_density=np.reshape(densities, shape),
    )


def check_tolerance(
    system: DrawnSystem, seen: Observations, check: Check, draws: Sequence[Draw]
) -> ToleranceCheck:
    """The total variation between two normals with the noise's deviation, about the two paths."""
    spec, few = system.spec, draws[:: math.ceil(len(draws) / CHECKED_DRAWS)]
    usual, tight = (DrawnSystem(spec, system.series, few) for _ in range(2))
    loose = usual.equations.system
    tight.equations.system = loose._replace(
        rtol=loose.rtol / TIGHTER, atol=loose.atol / TIGHTER, max_steps=10 * loose.max_steps
    )
    changes = []
    for probe in _probes(seen):
        check()
        before, after = usual.paths(*probe), tight.paths(*probe)
        for name, noise in system.equations.noises.items():
            spread = noise.deviation(before.variables[name], before.noise[name])
            changes.append(
                erf(abs(after.variables[name] - before.variables[name]) / (8**0.5 * spread))
            )
    if not np.isfinite(every := np.hstack(changes)).all():
        raise FloatingPointError("some draws cannot be solved at a tighter tolerance")
    return ToleranceCheck(
        draws=len(few), examples=every.shape[1], mean_change=every.mean(), max_change=every.max()
    )


def _probes(seen: Observations) -> Iterator[tuple[int, Floats]]:
    series = np.unique(seen.series[seen.times > 0] if seen.times.any() else seen.series)
    for place in series[choose_rows(len(series), PROBED_SERIES)].tolist():
        times = np.unique(seen.times[seen.series == place])
        yield place, times[choose_rows(len(times), PROBED_TIMES)]
