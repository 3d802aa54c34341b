"""What each draw predicts for some observations. The scores and the checks all start from this."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bnode.data.dynamics.observations import Observations
from bnode.data.dynamics.table import Mask
from bnode.models.dynamics.noise import NoiseFamily
from bnode.posterior.predict.dynamics.paths import DrawnSystem
from bnode.posterior.predict.predictions import Floats


class Predicted(NamedTuple):
    """The observations of one state or quantity, beside its values under each draw."""

    name: str
    seen: Observations
    noise: NoiseFamily
    values: Floats
    """Shaped [draw, observation], and NaN where a draw's solve had failed."""
    scales: Floats
    """Those of the noise, shaped [draw, scale]."""

    def take(self, chosen: Mask) -> "Predicted":
        return self._replace(seen=self.seen.take(chosen), values=self.values[:, chosen])

    def log_likelihood(self) -> Floats:
        """Shaped [draw, observation]."""
        with np.errstate(all="ignore"):
            return self.noise.log_density(
                self.values, self.scales, self.seen.values, self.seen.sides
            )


class Predictions(NamedTuple):
    parts: list[Predicted]
    """One for each of `data.observe` that has observations."""
    failed_draws: int
    """The most draws whose solve failed on any one series."""

    def exact(self) -> Iterator[Predicted]:
        """The parts without their censored observations."""
        return (it.take(it.seen.sides == 0) for it in self.parts if not it.seen.sides.all())


def predict_observations(
    system: DrawnSystem, seen: Observations, check: Callable[[], None]
) -> Predictions:
    """Solves each series of `seen`. `check` is called often, and may raise in order to stop."""
    names, pieces, failed = list(system.spec.data.observe), [], 0
    for index in np.unique(seen.series).tolist():
        check()
        own = seen.take(seen.series == index)
        paths = system.paths(index, own.times, own.ranks)
        observed = np.array([paths.variables[name] for name in names])
        pieces.append(observed[own.columns, :, np.arange(len(own.times))])
        failed = max(failed, len(paths.failures))
    values, noises = np.concatenate(pieces).T, system.equations.noises
    parts = [
        Predicted(name, seen, noises[name], values, paths.noise[name]).take(seen.columns == column)
        for column, name in enumerate(names)
        if column in seen.columns
    ]
    return Predictions(parts, failed)
