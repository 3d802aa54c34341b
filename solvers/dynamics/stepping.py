"""One step of Tsit5, and the control of its size. The rules are those of `solvers.control`."""

import math

from bnode.solvers.control import (
    ERROR_EXPONENT,
    MAX_FACTOR,
    MEMORY_EXPONENT,
    MIN_FACTOR,
    SAFETY,
)
from bnode.solvers.dynamics.interpreter import run
from bnode.solvers.dynamics.program import Floats, Integers, Program
from bnode.solvers.dynamics.system import COUPLING, DENSE, ERROR, NODES, STAGES, System
from bnode.solvers.methods.tableau import TSIT5
from bnode.solvers.runtime.jit import inner

ORDER = TSIT5.order


@inner
def set_time(row: Floats, states: int, time: float, since: float, lines: Floats) -> None:
    """And the inputs, which have followed `lines` since that time."""
    row[states] = time
    for i in range(len(lines)):
        row[states + 1 + i] = lines[i, 0] + (time - since) * lines[i, 1]


@inner
def take_step(
    field: Program, values: Floats, rows: Floats, stop: float, since: float, lines: Floats
) -> None:
    """From the first of `rows`, which is complete, fills in the next six."""
    rates, states = field.outputs, len(field.outputs)
    start = rows[0, states]
    for stage in range(1, STAGES):
        for state in range(states):
            slope = 0.0
            for earlier in range(stage):
                slope += COUPLING[stage, earlier] * rows[earlier, rates[state]]
            rows[stage, state] = rows[0, state] + (stop - start) * slope
        time = stop if NODES[stage] == 1 else start + NODES[stage] * (stop - start)
        set_time(rows[stage], states, time, since, lines)
        run(field.code, values, rows[stage])


@inner
def dense_weight(stage: int, share: float) -> float:
    """Of that stage's slope, in the state at that share of the step."""
    weight = 0.0
    for power in range(DENSE.shape[1] - 1, -1, -1):
        weight = (weight + DENSE[stage, power]) * share
    return weight


@inner
def interpolate(rates: Integers, rows: Floats, size: float, share: float, result: Floats) -> None:
    for state in range(len(rates)):
        result[state] = rows[0, state]
    for stage in range(STAGES):
        weight = size * dense_weight(stage, share)
        for state in range(len(rates)):
            result[state] += weight * rows[stage, rates[state]]


@inner
def error_norm(rates: Integers, rows: Floats, size: float, rtol: float, atol: Floats) -> float:
    """In units of the tolerance. NaN if the step is not finite."""
    total = 0.0
    for state in range(len(rates)):
        error, after = 0.0, rows[STAGES - 1, state]
        for stage in range(STAGES):
            error += size * ERROR[stage] * rows[stage, rates[state]]
        scale = atol[state] + rtol * max(abs(rows[0, state]), abs(after))
        total += (error / scale + 0 * (after + error)) ** 2
    return math.sqrt(total / len(rates))


@inner
def size_factor(error: float, last_error: float) -> float:
    if math.isnan(error):
        return MIN_FACTOR
    if error <= 1:
        factor: float = SAFETY * error**-ERROR_EXPONENT * last_error**MEMORY_EXPONENT
    else:
        factor = SAFETY * error ** (-1 / ORDER)
    return min(max(factor, MIN_FACTOR), MAX_FACTOR)


@inner
def first_size(system: System, values: Floats, rows: Floats, length: float, lines: Floats) -> float:
    """It calls the field once, on the second of `rows`."""
    rates, states = system.field.outputs, len(system.field.outputs)
    magnitude = speed = change = 0.0
    for state in range(states):
        scale = system.atol[state] + system.rtol * abs(rows[0, state])
        magnitude += (rows[0, state] / scale) ** 2 / states
        speed += (rows[0, rates[state]] / scale) ** 2 / states
    magnitude, speed = math.sqrt(magnitude), math.sqrt(speed)
    trial = min(0.01 * magnitude / speed if min(magnitude, speed) >= 1e-5 else 1e-6, length)
    for state in range(states):
        rows[1, state] = rows[0, state] + trial * rows[0, rates[state]]
    set_time(rows[1], states, trial, 0.0, lines)
    run(system.field.code, values, rows[1])
    for state in range(states):
        scale = system.atol[state] + system.rtol * abs(rows[0, state])
        change += ((rows[1, rates[state]] - rows[0, rates[state]]) / scale) ** 2 / states
    curvature = math.sqrt(change) / trial
    size: float = (0.01 / max(curvature if curvature > speed else speed, 1e-15)) ** (1 / ORDER)
    return min(100 * trial, size)
