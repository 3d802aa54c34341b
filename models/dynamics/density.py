"""The posterior's log density over the sampler's position, with its gradient."""

import math

from bnode.models.dynamics.equations import start, start_backward
from bnode.models.dynamics.likelihoods import log_likelihood
from bnode.models.dynamics.priors import constrain
from bnode.models.dynamics.problem import Problem
from bnode.solvers.dynamics.adjoint import solve_backward
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.dynamics.solve import clear, solve
from bnode.solvers.dynamics.system import Forcing
from bnode.solvers.errors import Status
from bnode.solvers.runtime.jit import kernel


@kernel
def log_density(problem: Problem, position: Floats, gradient: Floats) -> float:
    """Up to a constant. It is −∞ if a solve fails, or an observation or the gradient cannot be."""
    values, to_values, tape, tally = (
        problem.values,
        problem.to_values,
        problem.tape,
        problem.tally[0],
    )
    total = constrain(problem.priors, position, values, problem.slopes, gradient)
    weight, ys, to_ys = (len(problem.offsets) - 1) / len(problem.batch), problem.ys, problem.to_ys
    clear(to_values)
    for member in range(len(problem.batch)):
        series = problem.batch[member]
        here, after = problem.offsets[series], problem.offsets[series + 1]
        times = problem.times[here["times"] : after["times"]]
        if not len(times):
            continue
        pieces = slice(here["pieces"], after["pieces"])
        forcing = Forcing(problem.forcings.starts[pieces], problem.forcings.lines[pieces])
        start(problem.starter, series, values, forcing.lines[0], tape.rows[0])
        tally["status"] = solve(problem.system, values, forcing, times, ys, tape)
        tally["series"] = series
        tally["solves"] += 1
        tally["calls"] += tape.outcome[0]["calls"]
        tally["rejected"] += tape.outcome[0]["rejected"]
        if tally["status"] != Status.SOLVED.value:
            tally["failed"] += 1
            return -math.inf
        for time in range(len(times)):
            clear(to_ys[time])
        for index in range(here["observations"], after["observations"]):
            seen = problem.observations[index]
            time, state, scale = seen["time"], seen["state"], seen["scale"]
            term, to_state, to_scale = log_likelihood(
                seen["kind"], seen["value"], ys[time, state], values[scale], seen["degrees"]
            )
            total += weight * term
            to_ys[time, state] += to_state
            to_values[scale] += to_scale
        if not math.isfinite(total):
            return -math.inf
        solve_backward(problem.system.field, values, times, to_ys, tape, to_values)
        start_backward(problem.starter, series, values, tape.grad_stages[-1], to_values)
    for i in range(len(position)):
        gradient[i] += weight * to_values[i] * problem.slopes[i]
        total += 0 * gradient[i]
    return total if math.isfinite(total) else -math.inf
