"""The solve's discrete adjoint: the exact gradient of the steps that were taken."""

from bnode.solvers.dynamics.interpreter import run_backward
from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.solve import clear, copy_states
from bnode.solvers.dynamics.stepping import dense_weight
from bnode.solvers.dynamics.system import Tape
from bnode.solvers.runtime.jit import inner, kernel


@kernel
def solve_backward(
    field: Program, values: Floats, times: Floats, grad_ys: Floats, tape: Tape, grad_values: Floats
) -> None:
    """Takes a gradient back through the latest `solve` on `tape`, which must have succeeded.

    Args:
        field: The field of that solve.
        values: Its values, shaped [value].
        times: Its output times, shaped [time].
        grad_ys: The gradient with respect to its `ys`, shaped [time, state].
        tape: Receives the gradient of the initial state, in `tape.grad_stages[-1]`.
        grad_values: The gradient with respect to `values` is added to this.
    """
    tableau = tape.tableau[0]
    stages = len(tableau["nodes"])
    last = stages - 1
    rates, states, grad_row = field.outputs, len(field.outputs), tape.grad_row
    grad_slopes, grad_state = tape.grad_stages, tape.grad_stages[stages]
    for stage in range(stages + 1):
        clear(grad_slopes[stage])
    output = len(times)
    for index in range(tape.outcome[0]["accepted"] - 1, -1, -1):
        step = tape.steps[index]
        size, rows = step["size"], tape.rows[step["row"] :]
        for later in range(step["outputs"], output):
            share = (times[later] - step["start"]) / size
            for stage in range(stages):
                _add(size * dense_weight(tableau, stage, share), grad_ys[later], grad_slopes[stage])
        # A first slope that is the last of the step before is dealt with there.
        shared = index > 0 and tape.steps[index - 1]["row"] + last == step["row"]
        for stage in range(last, 0 if shared else -1, -1):
            clear(grad_row)
            for state in range(states):
                grad_row[rates[state]] += grad_slopes[stage, state]
                grad_slopes[stage, state] = 0
            run_backward(field.code, values, rows[stage], grad_row, grad_values)
            _add(1.0, grad_row, grad_state)
            # The last stage's input is the step's result, which all later steps depend on too.
            grad_input = grad_state if stage == last else grad_row
            for earlier in range(stage):
                _add(size * tableau["coupling"][stage, earlier], grad_input, grad_slopes[earlier])
        copy_states(grad_slopes[0], grad_slopes[last], states)
        clear(grad_slopes[0])
        for later in range(step["outputs"], output):
            _add(1.0, grad_ys[later], grad_state)
        output = step["outputs"]
    for first in range(output):
        _add(1.0, grad_ys[first], grad_state)


@inner
def _add(factor: float, source: Floats, target: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]
