"""The solve's discrete adjoint: the exact gradient of the steps that were taken."""

from bnode.solvers.compiling import inner, kernel
from bnode.solvers.dynamics.interpreter import run_backward
from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.stepping import dense_weight
from bnode.solvers.dynamics.system import COUPLING, STAGES, Tape
from bnode.solvers.dynamics.tsit5 import LAST, clear, copy_states


@kernel
def solve_backward(
    field: Program, values: Floats, times: Floats, to_ys: Floats, tape: Tape, to_values: Floats
) -> None:
    """After a solve that succeeded, takes the gradient with respect to its `ys` to its values.

    It adds to `to_values`, and leaves that of the initial state in `tape.to_stages[-1]`.
    """
    rates, states, to_row = field.outputs, len(field.outputs), tape.to_row
    to_slopes, to_state = tape.to_stages, tape.to_stages[STAGES]
    for stage in range(STAGES + 1):
        clear(to_slopes[stage])
    output = len(times)
    for index in range(tape.outcome[0]["accepted"] - 1, -1, -1):
        step = tape.steps[index]
        size, rows = step["size"], tape.rows[step["row"] :]
        for later in range(step["outputs"], output):
            share = (times[later] - step["start"]) / size
            for stage in range(STAGES):
                _add(size * dense_weight(stage, share), to_ys[later], to_slopes[stage])
        # A first slope that is the last of the step before is dealt with there.
        shared = index > 0 and tape.steps[index - 1]["row"] + LAST == step["row"]
        for stage in range(LAST, 0 if shared else -1, -1):
            clear(to_row)
            for state in range(states):
                to_row[rates[state]] += to_slopes[stage, state]
                to_slopes[stage, state] = 0
            run_backward(field.code, values, rows[stage], to_row, to_values)
            _add(1.0, to_row, to_state)
            # The last stage's input is the step's result, which all later steps depend on too.
            to_input = to_state if stage == LAST else to_row
            for earlier in range(stage):
                _add(size * COUPLING[stage, earlier], to_input, to_slopes[earlier])
        copy_states(to_slopes[0], to_slopes[LAST], states)
        clear(to_slopes[0])
        for later in range(step["outputs"], output):
            _add(1.0, to_ys[later], to_state)
        output = step["outputs"]
    for first in range(output):
        _add(1.0, to_ys[first], to_state)


@inner
def _add(factor: float, source: Floats, target: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]
