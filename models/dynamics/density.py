"""The compiled log density of a model's posterior, with its gradient.

It is the fast path of `plain.PlainModel`, which states the same density in PyTorch.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bnode.models.dynamics.correlation import filter_backward, filter_forward
from bnode.models.dynamics.equations import start, start_backward
from bnode.models.dynamics.likelihood import log_likelihood
from bnode.models.dynamics.population import Population, spread_out, spread_out_backward
from bnode.models.dynamics.priors import constrain
from bnode.models.dynamics.problem import Problem
from bnode.solvers.dynamics.algebra import clear, copy
from bnode.solvers.dynamics.course import Course, solve, solve_backward
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.interpreter import run, run_backward
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.errors import Status
from bnode.solvers.runtime.jit import inlined, inner, kernel

if TYPE_CHECKING:
    pass


@kernel
def log_density(problem: Problem, position: Floats, gradient: Floats) -> float:
    """The log density at `position`, up to a constant. Writes its gradient into `gradient`.

    Both arrays are shaped [coordinate]. The result is −∞ if a solve fails, if an observation is
    impossible, or if the gradient is not finite. The likelihood's own gradient, by the values,
    is left in `problem.grad_values`.
    """
    values, grad_values, slopes = problem.values, problem.grad_values, problem.slopes
    total = constrain(problem.priors, position, values, slopes, gradient)
    total += spread_out(problem.population, position, values, slopes)
    weight = (len(problem.offsets) - 1) / len(problem.batch)
    clear(grad_values)
    for member in range(len(problem.batch)):
        total += weight * _series_likelihood(problem, problem.batch[member])
        if not math.isfinite(total):
            return -math.inf
    for i in range(len(position)):
        grad_values[i] *= weight
    shared = len(problem.priors)
    total += add_likelihood_gradient(
        problem.population, shared, position, values, slopes, grad_values, gradient
    )
    return total if math.isfinite(total) else -math.inf


@kernel
def add_likelihood_gradient(
    population: Population,
    shared: int,
    position: Floats,
    values: Floats,
    slopes: Floats,
    grad_values: Floats,
    gradient: Floats,
) -> float:
    """Takes `grad_values` back to the position, whose first coordinates are `shared` by all series.

    It adds to `gradient`. The result is 0, or NaN if the gradient is then not finite.
    """
    spread_out_backward(population, position, values, slopes, grad_values, gradient)
    check = 0.0
    for i in range(len(position)):
        gradient[i] += grad_values[i] * slopes[i] if i < shared else 0.0
        check += 0 * gradient[i]
    return check


@inlined
def _series_likelihood(problem: Problem, series: int) -> float:
    """One series' log likelihood at `problem.values`. Its gradient is added to `grad_values`."""
    values, grad_values, tape = problem.values, problem.grad_values, problem.tape
    course, places, tally = (
        _course(problem, series),
        problem.initial_places[series],
        problem.tally[0],
    )
    if not len(course.times):
        return 0.0
    varying = problem.population.varying
    for j in range(len(varying)):
        values[varying[j]["current"]] = values[varying[j]["first"] + series]
        grad_values[varying[j]["current"]] = 0.0
    start(problem.initial, places, values, course.forcing.curves[0], tape.state)
    status = solve(problem.system, problem.schedule, course, values, problem.ys, tape)
    tally["status"], tally["series"] = status, series
    tally["solves"] += 1
    tally["calls"] += tape.progress[0]["calls"]
    tally["rejected"] += tape.progress[0]["rejected"]
    tally["failed"] += status != Status.SOLVED.value
    total = _observe(problem, series) if status == Status.SOLVED.value else -math.inf
    if not math.isfinite(total):
        return -math.inf
    solve_backward(
        problem.system, problem.schedule, course, values, problem.grad_ys, tape, grad_values
    )
    start_backward(problem.initial, places, values, tape.grad_state, grad_values)
    for j in range(len(varying)):
        grad_values[varying[j]["first"] + series] = grad_values[varying[j]["current"]]
    return total


@inner
def _observe(problem: Problem, series: int) -> float:
    """The log likelihood of a series' observations, given `ys`. It fills in `grad_ys`."""
    here, after = problem.offsets[series], problem.offsets[series + 1]
    observations = problem.observations[here["observations"] : after["observations"]]
    program, row, grad_row = problem.observed
    time = -1
    for index in range(len(observations)):
        if observations[index]["time"] != time:
            time = observations[index]["time"]
            _evaluate_observed(problem, here["times"], time)
        observations[index]["mean"] = row[program.outputs[observations[index]["column"]]]
    total, index = _score(observations, problem.values, problem.grad_values), 0
    for time in range(after["times"] - here["times"]):
        _evaluate_observed(problem, here["times"], time)
        clear(grad_row)
        while index < len(observations) and observations[index]["time"] == time:
            seen, index = observations[index], index + 1
            grad_row[program.outputs[seen["column"]]] += seen["grad_mean"]
        run_backward(program.code, problem.values, row, grad_row, problem.grad_values)
        copy(grad_row, problem.grad_ys[time], problem.ys.shape[1])
    return total


@inner
def _evaluate_observed(problem: Problem, first: int, time: int) -> None:
    """Works out what is observed, at a time of the series whose times start at `first`."""
    program, row, states = problem.observed.program, problem.observed.row, problem.ys.shape[1]
    copy(problem.ys[time], row, states)
    row[states] = problem.courses.times[first + time]
    copy(problem.inputs[first + time], row[states + 1 :], problem.inputs.shape[1])
    run(program.code, problem.values, row)


@inner
def _score(observations: NDArray[np.void], values: Floats, grad_values: Floats) -> float:
    """Their log likelihood, given each one's `mean`. It fills in `term` and `grad_mean`."""
    filter_forward(observations, values)
    filter_backward(observations, values, grad_values)
    total = 0.0
    for index in range(len(observations)):
        seen = observations[index]
        if seen["share"] < 0:
            scale, other = seen["scale"], seen["other"]
            seen["term"], seen["grad_mean"], grad_scale, grad_other = log_likelihood(
                seen["kind"],
                seen["value"],
                seen["side"],
                seen["mean"],
                values[scale],
                values[other],
            )
            grad_values[scale] += grad_scale
            grad_values[other] += grad_other
        total += seen["term"]
    return total


@inner
def _course(problem: Problem, series: int) -> Course:
    here, after, every = problem.offsets[series], problem.offsets[series + 1], problem.courses
    pieces, times = slice(here["pieces"], after["pieces"]), slice(here["times"], after["times"])
    doses = slice(here["doses"], after["doses"])
    forcing = Forcing(every.forcing.starts[pieces], every.forcing.curves[pieces])
    return Course(
        forcing,
        every.times[times],
        every.ranks[times],
        every.doses[doses],
        every.dose_inputs[doses],
    )
