"""One Runge-Kutta step, and the control of its size by the rules of `solvers.control`.

`rows` are the registers at each stage of the step, and `rates` say which of them are the slopes.
`tableau` is the record in `Tape.tableau`.
"""

import math

import numpy as np

from bnode.solvers.control import MAX_FACTOR, MEMORY_EXPONENT, MIN_FACTOR, SAFETY, error_exponent
from bnode.solvers.dynamics.interpreter import run
from bnode.solvers.dynamics.program import Floats, Integers, Program
from bnode.solvers.dynamics.system import System
from bnode.solvers.runtime.jit import inner

_error_exponent = inner(error_exponent)


@inner
def set_time(row: Floats, states: int, time: float, since: float, curves: Floats) -> None:
    """Writes the time into `row`, and the inputs, which have followed `curves` from `since` on."""
    row[states], gone = time, time - since
    for i in range(len(curves)):
        bend = curves[i, 2] + gone * curves[i, 3]
        row[states + 1 + i] = curves[i, 0] + gone * (curves[i, 1] + gone * bend)


@inner
def take_step(
    tableau: np.void,
    field: Program,
    values: Floats,
    rows: Floats,
    stop: float,
    since: float,
    curves: Floats,
) -> None:
    """From the first of `rows`, which is complete, fills in those of the later stages."""
    rates, states = field.outputs, len(field.outputs)
    start, nodes, coupling = rows[0, states], tableau["nodes"], tableau["coupling"]
    for stage in range(1, len(nodes)):
        for state in range(states):
            slope = 0.0
            for earlier in range(stage):
                slope += coupling[stage, earlier] * rows[earlier, rates[state]]
            rows[stage, state] = rows[0, state] + (stop - start) * slope
        time = stop if nodes[stage] == 1 else start + nodes[stage] * (stop - start)
        set_time(rows[stage], states, time, since, curves)
        run(field.code, values, rows[stage])


@inner
def dense_weight(tableau: np.void, stage: int, share: float) -> float:
    """The weight of a stage's slope in the dense output, at that share of the step."""
    weight, dense = 0.0, tableau["dense"]
    for power in range(dense.shape[1] - 1, -1, -1):
        weight = (weight + dense[stage, power]) * share
    return weight


@inner
def interpolate(
    tableau: np.void, rates: Integers, rows: Floats, size: float, share: float, result: Floats
) -> None:
    """Writes the state at that share of the step into `result`."""
    for state in range(len(rates)):
        result[state] = rows[0, state]
    for stage in range(len(tableau["nodes"])):
        weight = size * dense_weight(tableau, stage, share)
        for state in range(len(rates)):
            result[state] += weight * rows[stage, rates[state]]


@inner
def error_norm(
    tableau: np.void, rates: Integers, rows: Floats, size: float, rtol: float, atol: Floats
) -> float:
    """The step's error in units of the tolerance, or NaN if the step is not finite."""
    total, weights = 0.0, tableau["error"]
    for state in range(len(rates)):
        error, after = 0.0, rows[len(weights) - 1, state]
        for stage in range(len(weights)):
            error += size * weights[stage] * rows[stage, rates[state]]
        scale = atol[state] + rtol * max(abs(rows[0, state]), abs(after))
        total += (error / scale + 0 * (after + error)) ** 2
    return math.sqrt(total / len(rates))


@inner
def size_factor(order: float, error: float, last_error: float) -> float:
    """The ratio of the next step's size to that of a step with this error."""
    if math.isnan(error):
        return MIN_FACTOR
    if error <= 1:
        factor: float = SAFETY * error ** -_error_exponent(order) * last_error**MEMORY_EXPONENT
    else:
        factor = SAFETY * error ** (-1 / order)
    return min(max(factor, MIN_FACTOR), MAX_FACTOR)


@inner
def first_size(
    order: float,
    system: System,
    values: Floats,
    rows: Floats,
    edge: float,
    since: float,
    curves: Floats,
) -> float:
    """The size of the first step to try, on the way to `edge`. It overwrites the second row."""
    rates, states = system.field.outputs, len(system.field.outputs)
    start = rows[0, states]
    magnitude = speed = change = 0.0
    for state in range(states):
        scale = system.atol[state] + system.rtol * abs(rows[0, state])
        magnitude += (rows[0, state] / scale) ** 2 / states
        speed += (rows[0, rates[state]] / scale) ** 2 / states
    magnitude, speed = math.sqrt(magnitude), math.sqrt(speed)
    trial = min(0.01 * magnitude / speed if min(magnitude, speed) >= 1e-5 else 1e-6, edge - start)
    for state in range(states):
        rows[1, state] = rows[0, state] + trial * rows[0, rates[state]]
    set_time(rows[1], states, start + trial, since, curves)
    run(system.field.code, values, rows[1])
    for state in range(states):
        scale = system.atol[state] + system.rtol * abs(rows[0, state])
        change += ((rows[1, rates[state]] - rows[0, rates[state]]) / scale) ** 2 / states
    curvature = math.sqrt(change) / trial
    size: float = (0.01 / max(curvature if curvature > speed else speed, 1e-15)) ** (1 / order)
    return min(100 * trial, size)
