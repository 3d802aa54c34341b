"""The arrays in which one transition of NUTS builds its trajectory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The rows of a point in phase space, and of a subtree, whose first two are those of its candidate.
POSITION, GRADIENT, MOMENTUM = 0, 1, 2
TOTAL, FIRST, LAST = 2, 3, 4

SUBTREE = np.dtype([(name, np.float64) for name in ("log_weight", "log_density", "energy")])
PROGRESS = np.dtype(
    [
        ("step_size", np.float64),  # Negative while the trajectory grows backward.
        ("first_energy", np.float64),
        ("acceptance", np.float64),  # Summed over the leaves.
        ("leaves", np.int64),
        ("depth", np.int64),  # The doublings that are complete.
        ("top", np.int64),  # The newest subtree.
        ("used", np.int64),  # Of the uniforms.
        ("diverged", np.int64),
    ]
)


class Tree(NamedTuple):
    """Momenta are standard normal. The mass enters through `factor` alone."""

    factor: Floats
    """L, where L Lᵀ is the inverse mass: lower triangular, or its diagonal as a single row."""
    uniforms: Floats
    tip: Floats
    """The end that grows. The density is wanted at its position."""
    tail: Floats
    subtrees: Floats
    """A stack, each half as long as the one below. The lowest is the trajectory so far."""
    summaries: NDArray[np.void]
    """One for each of those."""
    progress: NDArray[np.void]
    """One record."""

    @classmethod
    def of(cls, factor: Floats, max_depth: int) -> "Tree":
        size = factor.shape[1]
        return cls(
            factor=factor,
            uniforms=np.empty(2**max_depth + max_depth),
            tip=np.empty((3, size)),
            tail=np.empty((3, size)),
            subtrees=np.empty((max_depth + 1, 5, size)),
            summaries=np.zeros(max_depth + 1, SUBTREE),
            progress=np.zeros(1, PROGRESS),
        )
