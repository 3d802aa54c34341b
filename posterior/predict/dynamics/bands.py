"""From the draws' values to bands.

A draw whose solve failed still counts, or the bands would be those of the tamest draws. It is
infinite if its state blew up, and is otherwise NaN: unknown, and so beyond both ends of a band.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bnode.models.dynamics.noise import noise_family, samples_per_draw
from bnode.posterior.predict.dynamics.paths import Paths
from bnode.posterior.predict.predictions import Band, Floats
from bnode.spec.dynamics.job import SeriesJob

Method = Literal["linear", "inverted_cdf"]

# NumPy cannot interpolate towards infinity. The first stands for it, and what is drawn past the
# second was interpolated towards the first.
FAR, BEYOND = 1e300, 1e280


@dataclass(frozen=True)
class BandBuilder:
    """Makes bands that hold `level` of the mass, with any further `quantiles` and own paths."""

    level: float
    quantiles: Sequence[float] = ()
    per_draw: bool = False

    def of_draws(self, values: Floats) -> Band:
        """The band of values shaped [draw, ...]."""
        band = self._band(_mean(values), quantiles_of(values, self._shares, "linear"))
        if not self.per_draw:
            return band
        return replace(band, draws=np.where(np.isfinite(values), values, np.nan))

    def of_observations(self, spec: SeriesJob, paths: Paths) -> dict[str, Band]:
        """By observed state, the band of a new observation, noise included."""
        bands = {}
        for name, scales in paths.noise.items():
            noise, states = spec.model.noises[name], paths.with_escapes(name)
            family, columns, repeats = noise_family(noise), [], samples_per_draw(len(states))
            for column, samples in zip(states.T, family.simulate(states, scales), strict=True):
                with_failed = np.append(samples, column[~np.isfinite(column)].repeat(repeats))
                columns.append(quantiles_of(with_failed, self._shares, "inverted_cdf"))
            found = np.transpose(columns)
            mean = _mean(family.mean(states, scales))
            bands[name] = self._band(mean, found.clip(min=0) if noise.counts else found)
        return bands

    @property
    def _shares(self) -> Floats:
        return np.array([0.5, (1 - self.level) / 2, (1 + self.level) / 2, *self.quantiles])

    def _band(self, mean: Floats, found: Floats) -> Band:
        return Band(mean, found[0], found[1], found[2], found[3:] if self.quantiles else None)


def quantiles_of(values: Floats, shares: Floats, method: Method) -> Floats:
    """Quantiles along the first axis. A NaN is below any lower quantile, and above any upper one.

    For the median, half of the NaNs lie on either side. It is NaN if they are half of all.
    """
    if np.isfinite(values).all():
        return np.quantile(values, shares, axis=0, method=method)
    unknown, known = np.isnan(values), values.clip(-FAR, FAR)
    alternating = np.where(unknown.cumsum(axis=0) % 2, FAR, -FAR)
    found = np.empty((len(shares), *values.shape[1:]))
    for side, filling in ((shares < 0.5, -FAR), (shares == 0.5, alternating), (shares > 0.5, FAR)):
        filled = np.where(unknown, filling, known)
        found[side] = np.quantile(filled, shares[side], axis=0, method=method)
    found[shares == 0.5] = np.where(unknown.mean(axis=0) < 0.5, found[shares == 0.5], np.nan)
    return np.where(abs(found) > BEYOND, np.copysign(np.inf, found), found)


def _mean(values: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        mean: Floats = values.mean(axis=0)
    return mean
