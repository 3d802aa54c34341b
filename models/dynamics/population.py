"""The parameters that vary between series, in coordinates where NUTS meets no funnel.

On its own scale, such a parameter is φ = μ + ω η in each series, with η standard normal. Sampling η
suits a series whose data say little, and sampling φ one whose data say much. One fit usually has
both, so the sampler moves a third thing, z.

Suppose that a series' log likelihood had the gradient c − H φ − G θ, with θ the parameters that do
not vary. Given μ, ω and θ, its η would then be normal with the precision L Lᵀ = I + ω H ω, and

    η = L⁻ᵀ (L⁻¹ ω (c − H μ − G θ) + z)

would make z standard normal, and independent of all the rest. The change of coordinates is exact
whatever c, H and G are. They only decide how easy the density is to sample, and with zeros z is η.
Tan (2021), Use of model reparametrization to improve variational Bayes, makes the same change.
"""

import math
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bnode.models.dynamics.layout import Layout
from bnode.solvers.dynamics.algebra import clear
from bnode.solvers.dynamics.functions import sigmoid
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.runtime.jit import inner, kernel
from bnode.spec.dynamics.model import SeriesModel

# G is learned from some dozens of draws, which do not fix many columns.
MAX_DRIVERS = 12
# Rows of `Population.work`: the vectors of the series in hand, and their gradients.
TYPICAL, SPREAD, PULL, CENTRE, ETA, GRAD_TYPICAL, GRAD_SPREAD, GRAD, ROWS = range(9)


class Link(IntEnum):
    NORMAL = auto()
    LOGNORMAL = auto()
    LOGITNORMAL = auto()


LINKS = {
    "normal": (np.positive, np.positive),
    "lognormal": (np.log, np.exp),
    "logitnormal": (special.logit, special.expit),
}
"""The function from a parameter to the scale on which it is normal, and the one back."""
VARYING = np.dtype(
    [
        ("link", np.int64),
        ("typical", np.int64),  # This and the rest are places in the values.
        ("spread", np.int64),
        ("first", np.int64),  # That of its value in the first series. The other series follow.
        ("current", np.int64),  # Where the programs read it.
    ]
)


class Population(NamedTuple):
    varying: NDArray[np.void]
    """A VARYING record for each parameter that varies."""
    drivers: Integers
    """The coordinates θ."""
    approximation: Floats
    """Each series' H, G and c side by side, shaped [series, parameter, parameter + driver + 1]."""
    work: Floats
    factor: Floats
    grad_factor: Floats
    """L, and the gradient with respect to it."""

    @classmethod
    def of(cls, model: SeriesModel, layout: Layout, series: int) -> "Population":
        varying = [
            (
                Link[varies.type.upper()],
                layout.places[name],
                layout.place(f"{name}.spread", varies.scale or 0.0),
                layout.places[f"{name}.series"][0],
                layout.parameter(name),
            )
            for name, varies in model.variations.items()
        ]
        shared = [
            name for name in model.parameters if name in layout.priors.keys() - layout.varying
        ]
        drivers = [layout.places[name] for name in shared] if len(shared) <= MAX_DRIVERS else []
        count = len(varying)
        return cls(
            np.array(varying, VARYING),
            np.array(drivers, np.int64),
            np.zeros((series, count, count + len(drivers) + 1)),
            np.zeros((ROWS, count)),
            *np.zeros((2, count, count)),
        )


@kernel
def spread_out(population: Population, position: Floats, values: Floats, slopes: Floats) -> float:
    """After `constrain`, writes each series' values and their derivatives by φ.

    Returns their log density under the population, with the Jacobian included.
    """
    varying, work, total = population.varying, population.work, 0.0
    for series in range(len(population.approximation) if len(varying) else 0):
        _locate(population, series, position, values)
        for j in range(len(varying)):
            place, linked = (
                varying[j]["first"] + series,
                work[TYPICAL, j] + work[SPREAD, j] * work[ETA, j],
            )
            values[place] = _from_link(varying[j]["link"], linked)
            slopes[place] = _slope(varying[j]["link"], values[place])
            total -= work[ETA, j] ** 2 / 2 + math.log(population.factor[j, j])
    return total


@inner
def spread_out_backward(
    population: Population,
    position: Floats,
    values: Floats,
    slopes: Floats,
    grad_values: Floats,
    gradient: Floats,
) -> None:
    """Takes back the likelihood's gradient in `grad_values`, together with `spread_out`'s own.

    That of z and θ goes into `gradient`, and that of μ and ω is added to `grad_values`.
    """
    varying, work, drivers = population.varying, population.work, population.drivers
    factor, grad_factor, count = population.factor, population.grad_factor, len(varying)
    spread, eta, grad = work[SPREAD], work[ETA], work[GRAD]
    for series in range(len(population.approximation) if count else 0):
        _locate(population, series, position, values)
        matrix = population.approximation[series]
        for j in range(count):
            place = varying[j]["first"] + series
            work[GRAD_TYPICAL, j] = grad_linked = grad_values[place] * slopes[place]
            work[GRAD_SPREAD, j], grad[j] = grad_linked * eta[j], grad_linked * spread[j] - eta[j]
        _solve_lower(factor, grad)
        for j in range(count):
            gradient[varying[j]["first"] + series] = grad[j]
            for i in range(j, count):
                grad_factor[i, j] = -eta[i] * grad[j] - (i == j) / factor[j, j]
        _solve_upper(factor, grad)
        for i in range(count):
            work[GRAD_SPREAD, i] += grad[i] * work[PULL, i]
            for j in range(count):
                work[GRAD_TYPICAL, j] -= grad[i] * spread[i] * matrix[i, j]
                grad_factor[i, j] -= grad[i] * work[CENTRE, j]
            for k in range(len(drivers)):
                gradient[drivers[k]] -= grad[i] * spread[i] * matrix[i, count + k]
        _cholesky_backward(factor, grad_factor)
        for i in range(count):
            for j in range(i + 1):
                work[GRAD_SPREAD, i] += grad_factor[i, j] * matrix[i, j] * spread[j]
                work[GRAD_SPREAD, j] += grad_factor[i, j] * matrix[i, j] * spread[i]
        for j in range(count):
            link, typical = varying[j]["link"], varying[j]["typical"]
            grad_values[typical] += work[GRAD_TYPICAL, j] / _slope(link, values[typical])
            grad_values[varying[j]["spread"]] += work[GRAD_SPREAD, j]


@kernel
def gather_in(population: Population, position: Floats, values: Floats) -> None:
    """Writes each series' z into `position`, whose other coordinates must match `values`."""
    varying, work, factor = population.varying, population.work, population.factor
    for series in range(len(population.approximation) if len(varying) else 0):
        _locate(population, series, position, values)
        for j in range(len(varying)):
            linked = _to_link(varying[j]["link"], values[varying[j]["first"] + series])
            work[ETA, j] = (linked - work[TYPICAL, j]) / work[SPREAD, j]
        for j in range(len(varying)):
            total = -work[CENTRE, j]
            for i in range(j, len(varying)):
                total += factor[i, j] * work[ETA, i]
            position[varying[j]["first"] + series] = total


@inner
def _locate(population: Population, series: int, position: Floats, values: Floats) -> None:
    """Works out a series' L, and its η with the vectors on the way to that."""
    varying, work, factor = population.varying, population.work, population.factor
    matrix, count = population.approximation[series], len(varying)
    for j in range(count):
        work[TYPICAL, j] = _to_link(varying[j]["link"], values[varying[j]["typical"]])
        work[SPREAD, j] = values[varying[j]["spread"]]
    for i in range(count):
        pull = matrix[i, -1]
        for j in range(count):
            pull -= matrix[i, j] * work[TYPICAL, j]
        for k in range(len(population.drivers)):
            pull -= matrix[i, count + k] * position[population.drivers[k]]
        work[PULL, i], work[CENTRE, i] = pull, work[SPREAD, i] * pull
        clear(factor[i])
        for j in range(i + 1):
            total = (i == j) + work[SPREAD, i] * matrix[i, j] * work[SPREAD, j]
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(total) if i == j else total / factor[j, j]
    _solve_lower(factor, work[CENTRE])
    for j in range(count):
        work[ETA, j] = work[CENTRE, j] + position[varying[j]["first"] + series]
    _solve_upper(factor, work[ETA])


@inner
def _solve_lower(factor: Floats, vector: Floats) -> None:
    for i in range(len(vector)):
        for j in range(i):
            vector[i] -= factor[i, j] * vector[j]
        vector[i] /= factor[i, i]


@inner
def _solve_upper(factor: Floats, vector: Floats) -> None:
    """Divides by the transpose of the lower triangular `factor`."""
    for i in range(len(vector) - 1, -1, -1):
        for j in range(i + 1, len(vector)):
            vector[i] -= factor[j, i] * vector[j]
        vector[i] /= factor[i, i]


@inner
def _cholesky_backward(factor: Floats, grad: Floats) -> None:
    """Turns the gradient of a Cholesky factor into that of its matrix's lower triangle."""
    for i in range(len(factor) - 1, -1, -1):
        for j in range(i, -1, -1):
            grad[i, j] /= 2 * factor[i, i] if i == j else factor[j, j]
            if j < i:
                grad[j, j] -= grad[i, j] * factor[i, j]
            for k in range(j):
                grad[i, k] -= grad[i, j] * factor[j, k]
                grad[j, k] -= grad[i, j] * factor[i, k]


@inner
def _to_link(link: int, value: float) -> float:
    if link == Link.NORMAL:
        return value
    return math.log(value if link == Link.LOGNORMAL else value / (1 - value))


@inner
def _from_link(link: int, linked: float) -> float:
    if link == Link.NORMAL:
        return linked
    return math.exp(linked) if link == Link.LOGNORMAL else sigmoid(linked)


@inner
def _slope(link: int, value: float) -> float:
    """The derivative of `_from_link`, where that gives `value`."""
    if link == Link.NORMAL:
        return 1.0
    return value if link == Link.LOGNORMAL else value * (1 - value)
