"""A model and its observations, packed into the arrays that the compiled density reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.models.dynamics.equations import Equations, Starter
from bnode.models.dynamics.likelihoods import Kind
from bnode.models.dynamics.priors import tabulate_priors
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.system import Forcing, System, Tape

OBSERVATION = np.dtype(
    [
        ("time", np.int64),  # A place among its series' times.
        ("state", np.int64),
        ("value", np.float64),
        ("kind", np.int64),
        ("scale", np.int64),  # A place in the values.
        ("degrees", np.float64),
    ]
)
# Where a series' parts start. Each ends where the next series' starts.
OFFSETS = np.dtype([(name, np.int64) for name in ("pieces", "times", "observations")])
TALLY = np.dtype(
    [(name, np.int64) for name in ("solves", "calls", "rejected", "failed", "status", "series")]
)


class Problem(NamedTuple):
    system: System
    starter: Starter
    priors: NDArray[np.void]
    offsets: NDArray[np.void]
    forcings: Forcing
    times: Floats
    observations: NDArray[np.void]
    """These three are those of all series, end to end."""
    batch: Integers
    """The series to look at. Their likelihood is scaled up to stand for that of all."""
    values: Floats
    to_values: Floats
    slopes: Floats
    ys: Floats
    to_ys: Floats
    tape: Tape
    """These six are room to work in."""
    tally: NDArray[np.void]
    """One record: counts that only grow, and the `Status` and the series of the latest solve."""


def pose(
    equations: Equations,
    forcings: Sequence[Forcing],
    observed: tuple[Integers, Floats, Integers, Floats],
) -> Problem:
    """`observed` has series, times, places in `data.observe` and values, sorted by series."""
    series, times, columns, values = observed
    bounds = series.searchsorted(np.arange(len(forcings) + 1))
    distinct = [np.unique(each, return_inverse=True) for each in np.split(times, bounds[1:-1])]
    observations = _describe_columns(equations)[columns]
    observations["time"] = np.concatenate([places for _, places in distinct])
    observations["value"] = values
    pieces, outputs = [len(each.starts) for each in forcings], [len(each) for each, _ in distinct]
    offsets = np.zeros(len(bounds), OFFSETS)
    offsets["pieces"][1:], offsets["times"][1:] = np.cumsum(pieces), np.cumsum(outputs)
    offsets["observations"] = bounds
    blank, shape = equations.layout.blank_values(), (max(outputs), len(equations.system.atol))
    return Problem(
        system=equations.system,
        starter=equations.starter,
        priors=tabulate_priors(equations.layout),
        offsets=offsets,
        forcings=Forcing(*map(np.concatenate, zip(*forcings, strict=True))),
        times=np.concatenate([each for each, _ in distinct]),
        observations=observations,
        batch=np.arange(len(forcings)),
        values=blank,
        to_values=np.zeros_like(blank),
        slopes=np.zeros_like(blank),
        ys=np.zeros(shape),
        to_ys=np.zeros(shape),
        tape=Tape.for_solves(equations.system, max(pieces), adjoint=True),
        tally=np.zeros(1, TALLY),
    )


def _describe_columns(equations: Equations) -> NDArray[np.void]:
    states, described = equations.spec.model.states, []
    for name in equations.spec.data.observe:
        noise = equations.spec.model.noises[name]
        kind, scale = Kind[noise.type.upper()], equations.noise_places[name]
        described.append(
            (0, list(states).index(name), 0, kind, scale, noise.degrees_of_freedom or 0)
        )
    return np.array(described, OBSERVATION)
