"""The distinct modes among the warm start's fits, each with a normal approximation about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bnode.models.dynamics.model import DynamicsModel
from bnode.solvers.dynamics.program import Floats
from bnode.tasks.dynamics.sampling.curvature import LinearMap, hessian
from bnode.tasks.dynamics.starting.warm_start import Peak

# Two fits are of one mode unless, at one of so many points between them, the log density is this
# far below both.
VALLEY_POINTS, VALLEY_DEPTH = 15, 1.0
# A mode with a smaller share of the mass is forgotten.
NEGLIGIBLE_SHARE = 1e-3
# Of the Student's t by which a mode claims a position. Under a normal, a broad and light mode would
# claim the tails of the others.
CLAIM_DEGREES = 4


@dataclass(frozen=True)
class Modes:
    """The first axis of each array is the mode, and the highest comes first."""

    peaks: Floats
    factors: Floats
    """The lower triangular root of each one's covariance."""
    shares: Floats
    """Of the posterior's mass, by Laplace's approximation."""

    @classmethod
    def among(
        cls, fits: Sequence[Peak], model: DynamicsModel, check: Callable[[], None]
    ) -> "Modes":
        """`check` is called often, and may raise in order to stop."""
        distinct = list[Peak]()
        for fit in sorted(fits, key=lambda fit: -fit.log_density):
            check()
            if all(_has_valley(model, fit, higher) for higher in distinct):
                distinct.append(fit)
        heights, peaks = map(np.array, zip(*distinct, strict=True))
        factors = np.array([LinearMap.whitening(hessian(model, peak)).factor for peak in peaks])
        shares = softmax(heights / _temperature(model) + _log_volumes(factors))
        kept = shares >= NEGLIGIBLE_SHARE
        return cls(peaks[kept], factors[kept], shares[kept] / shares[kept].sum())

    def __len__(self) -> int:
        return len(self.shares)

    def log_claims(self, position: Floats) -> Floats:
        """The logarithm of the probability that the position belongs to each mode."""
        squares = np.square(self._inverses @ (position - self.peaks)[..., None]).sum(axis=(1, 2))
        tails = (CLAIM_DEGREES + len(position)) / 2 * np.log1p(squares / CLAIM_DEGREES)
        claims: Floats = self._log_heights - tails
        return claims - float(np.logaddexp.reduce(claims))

    def stretch(self, source: int, goal: int) -> Floats:
        """The lower triangular matrix that turns one mode's shape into another's."""
        return np.asarray(self.factors[goal] @ self._inverses[source])

    def carry(self, position: Floats, source: int, goal: int) -> Floats:
        """The position that is to the one mode what this is to the other."""
        offset = self.stretch(source, goal) @ (position - self.peaks[source])
        return np.asarray(self.peaks[goal] + offset)

    @cached_property
    def _inverses(self) -> Floats:
        return np.tril(np.linalg.inv(self.factors)).astype(np.float64)

    @cached_property
    def _log_heights(self) -> Floats:
        return np.log(self.shares) - _log_volumes(self.factors)


def _temperature(model: DynamicsModel) -> float:
    """That of the sampler. At 0 only a mode's height counts, as it does at a very low one."""
    return max(getattr(model.spec.sampler, "temperature", 1.0), 1e-6)


def _log_volumes(factors: Floats) -> Floats:
    return np.asarray(np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1))


def _has_valley(model: DynamicsModel, lower: Peak, higher: Peak) -> bool:
    between = np.linspace(lower.position, higher.position, VALLEY_POINTS + 2)[1:-1]
    return any(model(point)[0] < lower.log_density - VALLEY_DEPTH for point in between)
