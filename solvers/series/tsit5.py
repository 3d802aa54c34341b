"""The solve, and its discrete adjoint: the exact gradient of the steps that were taken."""

import math
import sys

from bnode.solvers.compiling import inner, kernel
from bnode.solvers.control import MIN_REMEMBERED_ERROR, MIN_STEP_EPSILONS, STRETCH
from bnode.solvers.errors import Status
from bnode.solvers.series.interpreter import run, run_backward
from bnode.solvers.series.program import Floats, Program
from bnode.solvers.series.stepping import (
    dense_weight,
    error_norm,
    first_size,
    interpolate,
    set_time,
    size_factor,
    take_step,
)
from bnode.solvers.series.system import COUPLING, STAGES, Forcing, System, Tape

EPSILON = sys.float_info.epsilon
LAST = STAGES - 1


@kernel
def solve(
    system: System, values: Floats, forcing: Forcing, times: Floats, ys: Floats, tape: Tape
) -> int:
    """From the state in `tape.rows[0]` at time 0, writes that at each of `times` into `ys`.

    The times do not fall, and are at least 0. Returns a `Status`.
    """
    field, outcome, rows = system.field, tape.outcome[0], tape.rows
    states, end, taped = len(field.outputs), times[-1], len(tape.steps) > 0
    outcome["accepted"] = outcome["rejected"] = outcome["calls"] = outcome["outputs"] = 0
    outcome["time"] = time = size = 0.0
    while outcome["outputs"] < len(times) and times[outcome["outputs"]] == 0:
        copy_states(rows[0], ys[outcome["outputs"]], states)
        outcome["outputs"] += 1
    row, piece, last_error = 0, 0, 1.0
    while time < end:
        since, lines = forcing.starts[piece], forcing.lines[piece]
        piece += 1
        edge = min(forcing.starts[piece], end) if piece < len(forcing.starts) else end
        if taped and time > 0:  # The last stage's slope is that before the jump.
            copy_states(rows[row], rows[row + 1], states)
            row += 1
        set_time(rows[row], states, time, since, lines)
        run(field.code, values, rows[row])
        outcome["calls"] += 1
        if system.step_size:
            size = (edge - time) / math.ceil((edge - time) / system.step_size * (1 - 1e-12))
        elif time == 0:
            size = first_size(system, values, rows, edge, lines)
            size = size if size > _least_size(time, end) else _least_size(time, end)
            outcome["calls"] += 1
        while time < edge:
            if outcome["accepted"] + outcome["rejected"] == system.max_steps + piece - 1:
                return Status.STEP_LIMIT.value
            stop, stages = time + size if time + STRETCH * size < edge else edge, rows[row:]
            take_step(field, values, stages, stop, since, lines)
            outcome["calls"] += LAST
            error = error_norm(field.outputs, stages, stop - time, system.rtol, system.atol)
            if not system.step_size:
                # A step that a stop cut short says little of how long the next may be.
                floor = size if error <= 1 and stop == edge else 0.0
                size = max((stop - time) * size_factor(error, last_error), floor)
            elif math.isnan(error):
                return Status.NON_FINITE.value
            if system.step_size or error <= 1:
                _accept(field, times, ys, tape, row, time, stop)
                row += LAST if taped else 0
                time, last_error = stop, max(error, MIN_REMEMBERED_ERROR)
            else:
                outcome["rejected"] += 1
            if time < edge and size < _least_size(time, end):
                return Status.NON_FINITE.value if math.isnan(error) else Status.STEP_UNDERFLOW.value
    return Status.SOLVED.value


@inner
def _accept(
    field: Program, times: Floats, ys: Floats, tape: Tape, row: int, start: float, stop: float
) -> None:
    outcome, stages, size = tape.outcome[0], tape.rows[row:], stop - start
    if len(tape.steps):
        step = tape.steps[outcome["accepted"]]
        step["start"], step["size"], step["row"] = start, size, row
        step["outputs"] = outcome["outputs"]
    for output in range(outcome["outputs"], len(times)):
        if times[output] > stop:
            break
        interpolate(field.outputs, stages, size, (times[output] - start) / size, ys[output])
        outcome["outputs"] += 1
    if not len(tape.steps):
        copy_states(stages[LAST], stages[0], field.width)
    outcome["time"] = stop
    outcome["accepted"] += 1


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
def _least_size(time: float, end: float) -> float:
    return MIN_STEP_EPSILONS * EPSILON * max(time, EPSILON * end)


@inner
def _add(factor: float, source: Floats, target: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@inner
def copy_states(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inner
def clear(target: Floats) -> None:
    for i in range(len(target)):
        target[i] = 0
