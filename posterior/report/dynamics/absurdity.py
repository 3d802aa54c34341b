"""Looks for single draws of a dynamics job that blew up, which scores of all draws can hide."""

from collections.abc import Callable

import numpy as np

from bnode.data.dynamics.observations import Measurements, Observations
from bnode.posterior.predict.dynamics.noise import deviation
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.report.diagnostics.absurdity import ABSURD_RATIO
from bnode.posterior.report.schema.diagnostics import AbsurdDraws
from bnode.posterior.report.scoring.subsets import choose_rows
from bnode.solvers.dynamics.program import Floats
from bnode.spec.dynamics.model import Noise

TRIED_SERIES = 5


def find_absurd_draws(
    system: DrawnSystem,
    data: Measurements,
    seen: Observations,
    check: Callable[[], None],
    steps: list[int],
) -> AbsurdDraws | None:
    """Tries each draw, from these `steps` of each chain, on a few series. None if all are sound."""
    spec, series = system.spec, np.unique(seen.series)
    ratios = np.zeros(spec.sampler.chains * len(steps))
    for place in series[choose_rows(len(series), TRIED_SERIES)].tolist():
        check()
        own = seen.take(seen.series == place)
        paths = system.paths(place, data.courses[place], own.times)
        for column, name in enumerate(spec.data.observe):
            every, here = seen.values[seen.states == column], own.states == column
            if here.any() and np.ptp(every):
                drawn = spec.model.noises[name], paths.states[name][:, here], paths.noise[name]
                ratios = np.fmax(ratios, _error_ratios(*drawn, own.values[here], every))
    chains, places = np.nonzero(ratios.reshape(-1, len(steps)) > ABSURD_RATIO)
    if not len(chains):
        return None
    return AbsurdDraws(
        checked=len(ratios),
        count=len(chains),
        chains=np.unique(chains).tolist(),
        first_step=steps[places.min()],
        worst_ratio=ratios.max(),
    )


def _error_ratios(
    noise: Noise, states: Floats, scales: Floats, seen: Floats, every: Floats
) -> Floats:
    """Each draw's RMSE, its noise included, over the deviation of `every` value of the state.

    Noise that grows with the state is taken on a scale where it does not, since a sound draw of
    such a model may be several times too high.
    """
    with np.errstate(all="ignore"):
        spread = deviation(noise, states, scales)
        if noise.counts or noise.type == "lognormal":
            shift = float(noise.counts)
            states, seen, every = (values.clip(min=0) + shift for values in (states, seen, every))
            spread, (states, seen, every) = spread / states, map(np.log, (states, seen, every))
        ratios: Floats = np.sqrt(((states - seen) ** 2 + spread**2).mean(axis=1)) / every.std()
    return ratios
