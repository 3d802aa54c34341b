"""The solve's discrete adjoint: the exact gradient of the steps that were taken."""

import numpy as np

from bnode.solvers.dynamics.algebra import accumulate, clear, copy
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.interpreter import run_backward
from bnode.solvers.dynamics.jacobian import OTHER_BIT
from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.stepping import dense_weight
from bnode.solvers.dynamics.stiff import stiff_step_backward
from bnode.solvers.dynamics.system import System, Tape
from bnode.solvers.runtime.jit import inner
from bnode.solvers.runtime.llvm import call


@inner
def retreat(
    system: System,
    values: Floats,
    forcing: Forcing,
    times: Floats,
    grad_ys: Floats,
    tape: Tape,
    before: tuple[int, int],
    after: tuple[int, int],
    grad_values: Floats,
) -> None:
    """Takes `tape.grad_state` back through one call of `advance`, which must have succeeded.

    Args:
        system: The system of that call.
        values: Its values, shaped [value].
        forcing: Its forcing.
        times: Its output times, shaped [time].
        grad_ys: The gradient with respect to its `ys`, shaped [time, state].
        tape: Its tape.
        before: The counts of accepted steps and of outputs before the call.
        after: The same counts after it.
        grad_values: The gradient with respect to `values` is added to this.
    """
    tableau, field, output = tape.tableau[0], system.field, after[1]
    grad_row, grad_slopes, grad_state = tape.grad_row, tape.grad_stages, tape.grad_state
    last = len(tableau["nodes"]) - 1
    for stage in range(len(grad_slopes)):
        clear(grad_slopes[stage])
    for index in range(after[0] - 1, before[0] - 1, -1):
        step = tape.steps[index]
        size, rows, passed = step["size"], tape.rows[step["row"] :], range(step["outputs"], output)
        output = step["outputs"]
        if step["stiff"]:
            for later in passed:
                accumulate(1.0, grad_ys[later], grad_state)
            stiff_step_backward(system, values, tape, step, forcing, grad_values)
            continue
        for later in passed:
            share = (times[later] - step["start"]) / size
            for stage in range(last + 1):
                weight = size * dense_weight(tableau, stage, share)
                accumulate(weight, grad_ys[later], grad_slopes[stage])
        if system.native[1]:
            call(system.native[1], (rows, grad_slopes, grad_state, grad_values, size))
        else:
            step_backward(
                tableau, field, values, rows, size, grad_row, grad_slopes, grad_state, grad_values
            )
        # A first slope that is the last of the step before is dealt with there.
        if index == before[0] or tape.steps[index - 1]["row"] + last != step["row"]:
            _slope_backward(field, values, rows[0], grad_slopes[last], grad_row, grad_values)
            accumulate(1.0, grad_row, grad_state)
        for later in passed:
            accumulate(1.0, grad_ys[later], grad_state)
        for state in range(min(len(grad_state), OTHER_BIT) if step["drained"] else 0):
            if (step["drained"] >> state) & 1:
                grad_state[state] = grad_slopes[last, state] = 0
    for first in range(before[1], output):
        accumulate(1.0, grad_ys[first], grad_state)


@inner
def step_backward(
    tableau: np.void,
    field: Program,
    values: Floats,
    rows: Floats,
    size: float,
    grad_row: Floats,
    grad_slopes: Floats,
    grad_state: Floats,
    grad_values: Floats,
) -> None:
    """Goes back through an explicit step. Its first slope's gradient takes the last's place."""
    last = len(tableau["nodes"]) - 1
    for stage in range(last, 0, -1):
        _slope_backward(field, values, rows[stage], grad_slopes[stage], grad_row, grad_values)
        accumulate(1.0, grad_row, grad_state)
        # The last stage's input is the step's result, which all later steps depend on too.
        grad_input = grad_state if stage == last else grad_row
        for earlier in range(stage):
            accumulate(size * tableau["coupling"][stage, earlier], grad_input, grad_slopes[earlier])
    copy(grad_slopes[0], grad_slopes[last], len(grad_state))
    clear(grad_slopes[0])


@inner
def _slope_backward(
    field: Program,
    values: Floats,
    row: Floats,
    grad_slope: Floats,
    grad_row: Floats,
    grad_values: Floats,
) -> None:
    """Takes the gradient of one call of the field out of `grad_slope`, and into `grad_row`."""
    clear(grad_row)
    for state in range(len(grad_slope)):
        grad_row[field.outputs[state]] += grad_slope[state]
        grad_slope[state] = 0
    run_backward(field.code, values, row, grad_row, grad_values)
