"""The coefficients of an explicit Runge-Kutta method, which check themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# How far a sum of coefficients that are given in double precision may be from its exact value.
ROUNDING = 1e-13


@dataclass(frozen=True)
class Tableau:
    """An explicit Runge-Kutta pair whose last stage is the next step's first (FSAL).

    With slopes k, stage i is k[i] = f(t + nodes[i] h, y + h Σⱼ coupling[i][j] k[j]). The last
    stage's input is the new state, h Σᵢ error[i] k[i] estimates its error, and
    y(t + θh) = y + h Σᵢ k[i] Σₚ dense[i][p] θ^(p+1). Any other explicit pair takes this form when
    its weights are appended to `coupling` as one more stage.

    Raises:
        ValueError: The coefficients have the wrong shapes, or contradict each other or `order`.
    """

    name: str
    order: int
    """The order of the new state. The error is estimated against a solution of one order less."""
    nodes: tuple[float, ...]
    coupling: tuple[tuple[float, ...], ...]
    error: tuple[float, ...]
    dense: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        # Tuples of Python floats can be hashed, and print as CUDA literals.
        for name in ("nodes", "error"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        for name in ("coupling", "dense"):
            rows = tuple(tuple(map(float, row)) for row in getattr(self, name))
            object.__setattr__(self, name, rows)
        self._check_shapes()
        self._check_sums()

    @property
    def stages(self) -> int:
        return len(self.nodes)

    @property
    def calls_per_step(self) -> int:
        return self.stages - 1

    @property
    def weights(self) -> tuple[float, ...]:
        """The weight of each stage's slope in the new state."""
        return (*self.coupling[-1], 0.0)

    def as_record(self, dtype: DTypeLike) -> NDArray[np.void]:
        """The coefficients as an array of one record, for a Numba kernel."""
        parts = {name: getattr(self, name) for name in ("order", "nodes", "error", "dense")}
        return as_record(parts | {"coupling": square(self.coupling)}, dtype)

    def _check_shapes(self) -> None:
        if list(map(len, self.coupling)) != list(range(self.stages)) or self.nodes[-1:] != (1,):
            raise ValueError(f"In {self.name}, row i must couple i stages, and the last node be 1.")
        widths = set(map(len, self.dense))
        if not len(self.error) == len(self.dense) == self.stages or len(widths) > 1:
            raise ValueError(f"{self.name} needs one error weight and one dense row a stage.")

    def _check_sums(self) -> None:
        residuals = [
            *(sum(row) - node for row, node in zip(self.coupling, self.nodes, strict=True)),
            *(sum(row) - weight for row, weight in zip(self.dense, self.weights, strict=True)),
        ]
        if not np.allclose(residuals, 0, atol=ROUNDING):
            raise ValueError(f"The rows of {self.name} do not add up: check its coefficients.")
        # A method of order p integrates the powers of t below p exactly.
        powers = np.vander(self.nodes, self.order, increasing=True).T
        integrals = powers @ self.weights * np.arange(1, self.order + 1)
        residuals = [*(integrals - 1), *(powers[:-1] @ self.error)]
        if self.order < 2 or not np.allclose(residuals, 0, atol=ROUNDING):
            raise ValueError(f"{self.name} is not a pair of orders {self.order} and one less.")


def hermite_cubic(weights: Sequence[float]) -> tuple[tuple[float, ...], ...]:
    """The dense output through both ends of a step and the slopes there, from the last coupling."""
    first, *later = weights
    middle = ((0, 3 * weight, -2 * weight) for weight in later)
    return (1, 3 * first - 2, 1 - 2 * first), *middle, (0, -1, 1)


def square(rows: Sequence[tuple[float, ...]]) -> list[tuple[float, ...]]:
    """A triangle of coefficients, filled up with zeros."""
    return [row + (0.0,) * (len(rows) - len(row)) for row in rows]


def as_record(parts: Mapping[str, ArrayLike], dtype: DTypeLike) -> NDArray[np.void]:
    """An array of one record. Its type holds the parts' shapes, so loops over them can unroll."""
    layout = np.dtype([(name, dtype, np.shape(part)) for name, part in parts.items()], True)
    return np.array([tuple(parts.values())], layout)
