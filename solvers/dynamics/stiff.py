"""Notices that a solve is stiff, takes a step of a Rosenbrock method, and takes one back.

A step's `rows` are the registers at each stage and, after those, at the new state. The equations
are in `solvers.methods.rodas5p`.
"""

import math

import numpy as np

from bnode.solvers.dynamics.algebra import (
    accumulate,
    clear,
    copy,
    divide,
    divide_transposed,
    factorise,
)
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.interpreter import run, run_backward
from bnode.solvers.dynamics.program import Floats
from bnode.solvers.dynamics.stepping import set_time
from bnode.solvers.dynamics.system import StiffBuffers, System, Tape
from bnode.solvers.runtime.jit import inner

# Tsit5 is stable while its step times the field's fastest rate is under 3.5. A step that follows
# that rate accurately keeps the product far under this.
STIFF_PRODUCT = 2.0
# A solve is stiff once this many more of its steps have been held back by stability than not.
ENOUGH_EVIDENCE = 5
# The steps that the stiff method is reckoned to need, beside one for each stop.
STIFF_STEPS = 20


@inner
def is_held_back(system: System, rows: Floats, last: int, size: float) -> bool:
    """Whether stability limited an explicit step, whose `last` two stages are at the same time.

    Their difference shows the fastest rate (Hairer and Wanner, section IV.2).
    """
    rates, change, distance = system.field.outputs, 0.0, 0.0
    for state in range(len(rates)):
        scale = system.atol[state] + system.rtol * abs(rows[last, state])
        change += ((rows[last, rates[state]] - rows[last - 1, rates[state]]) / scale) ** 2
        distance += ((rows[last, state] - rows[last - 1, state]) / scale) ** 2
    return size * size * change > STIFF_PRODUCT**2 * distance


@inner
def take_stiff_step(
    system: System, values: Floats, tape: Tape, row: int, stop: float, since: float, curves: Floats
) -> float:
    """Steps from the complete `row`. Returns the error in units of the tolerance, or NaN."""
    buffers, rates, rows = tape.stiff, system.field.outputs, tape.rows[row:]
    method, increments, states = buffers.method[0], buffers.increments[row:], len(rates)
    start, nodes, last = rows[0, states], method["nodes"], len(method["nodes"]) - 1
    size = stop - start
    _linearise(system, values, buffers, rows[0], size, start - since, curves)
    for stage in range(last + 1):
        if stage:
            for state in range(states):
                total = rows[0, state]
                for earlier in range(stage):
                    total += method["coupling"][stage, earlier] * increments[earlier, state]
                rows[stage, state] = total
            time = stop if nodes[stage] == 1 else start + nodes[stage] * size
            set_time(rows[stage], states, time, since, curves)
            run(system.field.code, values, rows[stage])
        for state in range(states):
            total = 0.0
            for earlier in range(stage):
                total += method["feedback"][stage, earlier] * increments[earlier, state]
            drift = method["drift"][stage] * size * buffers.drift[state]
            increments[stage, state] = rows[stage, rates[state]] + total / size + drift
        divide(buffers.matrix, buffers.pivots, increments[stage])
    after, total = rows[last + 1], 0.0
    for state in range(states):
        after[state] = rows[last, state] + increments[last, state]
    set_time(after, states, stop, since, curves)
    run(system.field.code, values, after)
    for state in range(states):
        scale = system.atol[state] + system.rtol * max(abs(rows[0, state]), abs(after[state]))
        total += (increments[last, state] / scale + 0 * (after[state] + after[rates[state]])) ** 2
    return math.sqrt(total / states)


@inner
def stiff_step_backward(
    system: System, values: Floats, tape: Tape, step: np.void, forcing: Forcing, grad_values: Floats
) -> None:
    """Takes `tape.grad_state` from the end of an accepted step to its start."""
    buffers, rates, rows = tape.stiff, system.field.outputs, tape.rows[step["row"] :]
    method, increments, states = buffers.method[0], buffers.increments[step["row"] :], len(rates)
    size, last, grad_increments = step["size"], len(method["nodes"]) - 1, tape.grad_stages
    entries, derivatives = system.jacobian.entries, system.jacobian.program.outputs
    gone, curves = step["start"] - forcing.starts[step["piece"]], forcing.curves[step["piece"]]
    _linearise(system, values, buffers, rows[0], size, gone, curves)
    clear(buffers.grad_row)
    for stage in range(last + 1):
        weight = method["coupling"][last, stage] if stage < last else 1.0
        accumulate(weight, tape.grad_state, grad_increments[stage])
    for stage in range(last, -1, -1):
        grad_side = grad_increments[stage]  # It becomes that of the equation's right side.
        divide_transposed(buffers.matrix, buffers.pivots, grad_side)
        for entry in range(len(entries)):
            rate, by = entries[entry, 0], entries[entry, 1]
            factor = increments[stage, by] if by < states else method["drift"][stage] * size
            buffers.grad_row[derivatives[entry]] += grad_side[rate] * factor
        grad_row = tape.grad_row if stage else buffers.grad_row
        if stage:
            clear(grad_row)
        else:
            run_backward(system.jacobian.program.code, values, buffers.row, grad_row, grad_values)
        for state in range(states):
            grad_row[rates[state]] += grad_side[state]
        run_backward(system.field.code, values, rows[stage], grad_row, grad_values)
        accumulate(1.0, grad_row, tape.grad_state)
        for earlier in range(stage):
            accumulate(
                method["feedback"][stage, earlier] / size, grad_side, grad_increments[earlier]
            )
            accumulate(method["coupling"][stage, earlier], grad_row, grad_increments[earlier])
        clear(grad_side)


@inner
def _linearise(
    system: System,
    values: Floats,
    buffers: StiffBuffers,
    first: Floats,
    size: float,
    gone: float,
    curves: Floats,
) -> None:
    """Works out the Jacobian at the row `first`, and factorises the matrix of a step from there.

    The inputs have followed their `curves` for the time `gone`.
    """
    (program, entries, _), row, matrix = system.jacobian, buffers.row, buffers.matrix
    copy(first, row, len(first))
    for i in range(len(curves)):
        row[len(first) + i] = curves[i, 1] + gone * (2 * curves[i, 2] + 3 * gone * curves[i, 3])
    run(program.code, values, row)
    clear(buffers.drift)
    for state in range(len(matrix)):
        clear(matrix[state])
        matrix[state, state] = 1 / (size * buffers.method[0]["gamma"])
    for entry in range(len(entries)):
        rate, by, derivative = entries[entry, 0], entries[entry, 1], row[program.outputs[entry]]
        if by < len(matrix):
            matrix[rate, by] -= derivative
        else:
            buffers.drift[rate] = derivative
    factorise(matrix, buffers.pivots)
