"""The compiled log density of a model's posterior, with its gradient.

It is the fast path of `plain.PlainModel`, which states the same density in PyTorch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.models.dynamics.equations import Equations, InitialStates, start, start_backward
from bnode.models.dynamics.noise import log_likelihood
from bnode.models.dynamics.priors import constrain, tabulate_priors
from bnode.solvers.dynamics.adjoint import solve_backward
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.solve import clear, solve
from bnode.solvers.dynamics.system import Forcing, System, Tape
from bnode.solvers.errors import Status
from bnode.solvers.runtime.jit import kernel

Observed = tuple[Integers, Floats, Integers, Floats]
"""Each observation's series, time since its start, column of `data.observe`, and value.

The four arrays are shaped [observation], and sorted by series.
"""
OBSERVATION = np.dtype(
    [
        ("time", np.int64),  # An index into its series' distinct times.
        ("state", np.int64),
        ("value", np.float64),
        ("kind", np.int64),
        ("scale", np.int64),  # Where the scale of its noise is in the values.
        ("degrees", np.float64),
    ]
)
# Where a series' parts start. Each ends where the next series' starts.
OFFSETS = np.dtype([(name, np.int64) for name in ("pieces", "times", "observations")])
TALLY = np.dtype(
    [(name, np.int64) for name in ("solves", "calls", "rejected", "failed", "status", "series")]
)


class Problem(NamedTuple):
    """A model and its observations, packed into the arrays that the compiled density reads."""

    system: System
    initial: InitialStates
    priors: NDArray[np.void]
    batch: Integers
    """The series to look at. Their likelihood is scaled up to stand for that of all."""
    tally: NDArray[np.void]
    """One record: counts that only grow, and the `Status` and the series of the latest solve."""
    # The data of all series, end to end, and where those of each series start.
    forcings: Forcing
    times: Floats
    observations: NDArray[np.void]
    offsets: NDArray[np.void]
    # Room to work in, since a kernel may not allocate. `ys` are shaped [time, state].
    values: Floats
    grad_values: Floats
    slopes: Floats
    ys: Floats
    grad_ys: Floats
    tape: Tape


def build_problem(equations: Equations, forcings: Sequence[Forcing], observed: Observed) -> Problem:
    """Packs the observations, and the inputs of each series in `forcings`."""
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
        initial=equations.initial,
        priors=tabulate_priors(equations.layout),
        offsets=offsets,
        forcings=Forcing(*map(np.concatenate, zip(*forcings, strict=True))),
        times=np.concatenate([each for each, _ in distinct]),
        observations=observations,
        batch=np.arange(len(forcings)),
        values=blank,
        grad_values=np.zeros_like(blank),
        slopes=np.zeros_like(blank),
        ys=np.zeros(shape),
        grad_ys=np.zeros(shape),
        tape=Tape.for_solves(equations.system, max(pieces), adjoint=True),
        tally=np.zeros(1, TALLY),
    )


def _describe_columns(equations: Equations) -> NDArray[np.void]:
    """An `OBSERVATION` without a time or a value, for each column of `data.observe`."""
    states, described = equations.spec.model.states, []
    for name in equations.spec.data.observe:
        noise, scale = equations.noises[name], equations.noise_places[name]
        described.append((0, list(states).index(name), 0, noise.kind, scale, noise.degrees))
    return np.array(described, OBSERVATION)


@kernel
def log_density(problem: Problem, position: Floats, gradient: Floats) -> float:
    """The log density at `position`, up to a constant. Writes its gradient into `gradient`.

    Both arrays are shaped [coordinate]. The result is −∞ if a solve fails, if an observation is
    impossible, or if the gradient is not finite.
    """
    values, grad_values, tape = problem.values, problem.grad_values, problem.tape
    total = constrain(problem.priors, position, values, problem.slopes, gradient)
    weight = (len(problem.offsets) - 1) / len(problem.batch)
    ys, grad_ys = problem.ys, problem.grad_ys
    clear(grad_values)
    for member in range(len(problem.batch)):
        series = problem.batch[member]
        here, after = problem.offsets[series], problem.offsets[series + 1]
        times = problem.times[here["times"] : after["times"]]
        if not len(times):
            continue
        if not _solve_series(problem, series):
            return -math.inf
        for time in range(len(times)):
            clear(grad_ys[time])
        for index in range(here["observations"], after["observations"]):
            seen = problem.observations[index]
            time, state, scale = seen["time"], seen["state"], seen["scale"]
            term, grad_state, grad_scale = log_likelihood(
                seen["kind"], seen["value"], ys[time, state], values[scale], seen["degrees"]
            )
            total += weight * term
            grad_ys[time, state] += grad_state
            grad_values[scale] += grad_scale
        if not math.isfinite(total):
            return -math.inf
        solve_backward(problem.system.field, values, times, grad_ys, tape, grad_values)
        start_backward(problem.initial, series, values, tape.grad_stages[-1], grad_values)
    for i in range(len(position)):
        gradient[i] += weight * grad_values[i] * problem.slopes[i]
        total += 0 * gradient[i]  # NaN, if the gradient is not finite.
    return total if math.isfinite(total) else -math.inf


def pointwise_log_likelihood(equations: Equations, problem: Problem, draw: Floats) -> Floats:
    """The log density of each observation, constants included, shaped [observation].

    `draw` is flat, and on the natural scale. A series whose solve fails gets −∞ throughout.
    """
    seen, bounds = problem.observations, problem.offsets["observations"]
    problem.values[equations.layout.export_order()] = draw
    states, found = np.full(len(seen), np.nan), np.empty(len(seen))
    for series in np.flatnonzero(np.diff(bounds)).tolist():
        if _solve_series(problem, series):
            rows = slice(bounds[series], bounds[series + 1])
            states[rows] = problem.ys[seen["time"][rows], seen["state"][rows]]
    for name, noise in equations.noises.items():
        own = seen["state"] == list(equations.spec.model.states).index(name)
        scale = problem.values[[equations.noise_places[name]]]
        found[own] = noise.log_density(states[own], scale, seen["value"][own])
    return found


@kernel
def _solve_series(problem: Problem, series: int) -> bool:
    """Solves one series at `problem.values` into `problem.ys`, and says whether that succeeded."""
    here, after = problem.offsets[series], problem.offsets[series + 1]
    times, tape = problem.times[here["times"] : after["times"]], problem.tape
    pieces, tally = slice(here["pieces"], after["pieces"]), problem.tally[0]
    forcing = Forcing(problem.forcings.starts[pieces], problem.forcings.lines[pieces])
    start(problem.initial, series, problem.values, forcing.lines[0], tape.rows[0])
    status = solve(problem.system, problem.values, forcing, times, problem.ys, tape)
    tally["status"], tally["series"] = status, series
    tally["solves"] += 1
    tally["calls"] += tape.outcome[0]["calls"]
    tally["rejected"] += tape.outcome[0]["rejected"]
    tally["failed"] += status != Status.SOLVED.value
    return status == Status.SOLVED.value
