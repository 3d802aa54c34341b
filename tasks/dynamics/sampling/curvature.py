"""The curvature of a dynamics job's posterior, from differences of its gradient.

All of it is that of U, the negative log density, in the unbounded coordinates of the samplers.
"""

import math
from dataclasses import dataclass

import numpy as np

from bnode.models.dynamics.model import DynamicsModel
from bnode.solvers.dynamics.program import Floats

# A whole Hessian takes two gradients for each parameter.
MAX_DENSE = 100
# A difference reaches this many posterior deviations, so that the solver's error does not show. The
# first, before any deviation is known, reaches this far.
REACH, FIRST_REACH = 0.1, 1e-5
# A standard normal prior alone has a curvature of 1.
MIN_CURVATURE = 0.1
POWER_ITERATIONS = 12


@dataclass(frozen=True)
class LinearMap:
    """A linear map L, from a sampler's own coordinates to those of the model."""

    factor: Floats
    """L as a matrix, or its diagonal as a vector."""

    @classmethod
    def whitening(cls, hessian: Floats) -> "LinearMap":
        """The lower triangular one under which that Hessian, or its diagonal, is the identity."""
        if hessian.ndim == 1:
            return cls(hessian**-0.5)
        return cls(np.asarray(np.linalg.cholesky(np.linalg.inv(hessian)), np.float64))

    def of_move(self, move: Floats) -> Floats:
        return self.factor @ move if self.factor.ndim == 2 else self.factor * move

    def of_gradient(self, gradient: Floats) -> Floats:
        return gradient @ self.factor if self.factor.ndim == 2 else gradient * self.factor


def is_small(model: DynamicsModel) -> bool:
    """Whether a whole Hessian is cheap, and tells the shape of a mode.

    That of a network does not, and nor does that of a population.
    """
    layout = model.layout
    return layout.size <= MAX_DENSE and not (model.spec.model.networks or layout.varying)


def hessian(model: DynamicsModel, position: Floats) -> Floats:
    """Made positive definite. Of a model that is not small, only the diagonal."""
    diagonal = _diagonal(model, position)
    if not is_small(model):
        return diagonal
    # In units of each parameter's own deviation, as their curvatures can be 1e10 apart.
    units = np.sqrt(np.outer(diagonal, diagonal))
    rows = [_bend(model, position, move) for move in np.diag(REACH / np.sqrt(diagonal))]
    scaled = np.array(rows) / (REACH * np.sqrt(diagonal))
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    floors = MIN_CURVATURE * (1 / diagonal) @ vectors**2
    return np.asarray((vectors * np.maximum(abs(values), floors)) @ vectors.T * units)


def sharpest(model: DynamicsModel, position: Floats, scaling: LinearMap) -> float:
    """The largest curvature in the scaled coordinates, by power iteration. It is above 0."""
    direction = np.random.default_rng(0).normal(size=len(position))
    unit = float(abs(scaling.factor).max())
    curvature, least = (REACH / FIRST_REACH * unit) ** 2, MIN_CURVATURE * unit**2
    for _ in range(POWER_ITERATIONS):
        reach = REACH / math.sqrt(curvature)
        move = scaling.of_move(reach * direction / np.linalg.norm(direction))
        direction = scaling.of_gradient(_bend(model, position, move)) / reach
        if (curvature := float(np.linalg.norm(direction))) <= least:
            return least
    return curvature


def _diagonal(model: DynamicsModel, position: Floats) -> Floats:
    """A network's weights all get the sharpest curvature that there is among them."""
    diagonal, is_weight = np.empty(len(position)), np.ones(len(position))
    for name in model.layout.named:
        # An array holds one value for each series. These do not interact, and so can move at once.
        places, move = model.layout.places[name].ravel(), np.zeros(len(position))
        move[places], is_weight[places] = FIRST_REACH, 0
        for _ in range(2):
            found = abs(_bend(model, position, move)[places]) / move[places]
            diagonal[places] = found.clip(min=MIN_CURVATURE)
            move[places] = REACH / np.sqrt(diagonal[places])
    if is_weight.any():
        diagonal[is_weight > 0] = sharpest(model, position, LinearMap(is_weight))
    return diagonal


def _bend(model: DynamicsModel, position: Floats, move: Floats) -> Floats:
    """The Hessian times `move`. It is 0 if a solve fails on either side."""
    (below, from_below), (above, from_above) = model(position - move), model(position + move)
    return (from_below - from_above) / 2 if math.isfinite(below + above) else np.zeros_like(move)
