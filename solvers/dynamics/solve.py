"""The solve: adaptive steps that stop at the kinks of its inputs and of its terms of time."""

import math
import sys

from bnode.solvers.control import (
    MIN_FACTOR,
    MIN_REMEMBERED_ERROR,
    MIN_STEP_EPSILONS,
    SAFETY,
    STRETCH,
)
from bnode.solvers.dynamics.interpreter import run
from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.stepping import (
    error_norm,
    first_size,
    interpolate,
    set_time,
    size_factor,
    take_step,
)
from bnode.solvers.dynamics.stops import GAP, Trial, inspect_step
from bnode.solvers.dynamics.system import Forcing, System, Tape
from bnode.solvers.errors import Status
from bnode.solvers.runtime.jit import inner, kernel

EPSILON = sys.float_info.epsilon


@kernel
def solve(
    system: System, values: Floats, forcing: Forcing, times: Floats, ys: Floats, tape: Tape
) -> int:
    """Solves from the state in `tape.rows[0]` at time 0, with the tape's tableau.

    Args:
        system: The field and its tolerances.
        values: The parameters and constants that the field loads, shaped [value].
        forcing: The field's inputs.
        times: The output times, shaped [time]. They are at least 0, and never fall.
        ys: Receives the state at each of `times` that the solve reaches, shaped [time, state].
        tape: Receives the steps and their counts.

    Returns:
        The value of a `Status`.
    """
    tableau = tape.tableau[0]
    order, last = tableau["order"], len(tableau["nodes"]) - 1
    field, outcome, rows = system.field, tape.outcome[0], tape.rows
    states, end, taped = len(field.outputs), times[-1], len(tape.steps) > 0
    outcome["accepted"] = outcome["rejected"] = outcome["calls"] = outcome["outputs"] = 0
    outcome["time"] = time = size = 0.0
    while outcome["outputs"] < len(times) and times[outcome["outputs"]] == 0:
        copy_states(rows[0], ys[outcome["outputs"]], states)
        outcome["outputs"] += 1
    row, piece, last_error = 0, 0, 1.0
    clear(tape.watch_buffers.peaks)
    while time < end:  # Each round crosses a stretch over which the field is smooth in time.
        while piece + 1 < len(forcing.starts) and forcing.starts[piece + 1] <= time:
            piece += 1
        since, lines = forcing.starts[piece], forcing.lines[piece]
        edge = min(forcing.starts[piece + 1], end) if piece + 1 < len(forcing.starts) else end
        resume = edge
        if taped and time > 0:  # The last stage's slope is from before the jump.
            copy_states(rows[row], rows[row + 1], states)
            row += 1
        set_time(rows[row], states, time, since, lines)
        run(field.code, values, rows[row])
        outcome["calls"] += 1
        if system.step_size:
            size = (edge - time) / math.ceil((edge - time) / system.step_size * (1 - 1e-12))
        elif time == 0:
            size = first_size(order, system, values, rows, edge, lines)
            size = size if size > _min_step(time, end) else _min_step(time, end)
            outcome["calls"] += 1
        while time < edge:
            if outcome["accepted"] + outcome["rejected"] == system.max_steps + piece:
                return Status.STEP_LIMIT.value
            stop, stages = time + size if time + STRETCH * size < edge else edge, rows[row:]
            take_step(tableau, field, values, stages, stop, since, lines)
            outcome["calls"] += last
            outcome["row"], excess = row, 0.0
            if len(system.watches) and not system.step_size:
                trial = Trial(tableau, field, values, since, lines, stages, tape.watch_buffers)
                kink, excess = inspect_step(system.watches, trial)
                if kink * (1 + GAP) < end:
                    # No stage is on the kink, where it could take the wrong side's derivatives.
                    edge, resume = kink * (1 - GAP), kink * (1 + GAP)
                    outcome["rejected"] += 1
                    continue
                # What is too steep for the shortest steps is a jump, which the error shows.
                excess = excess if stop - time > GAP * end else 0.0
            error = error_norm(
                tableau, field.outputs, stages, stop - time, system.rtol, system.atol
            )
            accepted = system.step_size > 0 or (error <= 1 and excess <= 1)
            if not system.step_size:
                factor = size_factor(order, error, last_error)
                factor = min(factor, max(SAFETY / excess, MIN_FACTOR))
                # A step that a stop cut short says little of how long the next may be.
                size = max((stop - time) * factor, size if accepted and stop == edge else 0.0)
            elif math.isnan(error):
                return Status.NON_FINITE.value
            if accepted:
                _accept(field, times, ys, tape, row, time, stop)
                row += last if taped else 0
                time, last_error = stop, max(error, MIN_REMEMBERED_ERROR)
            else:
                outcome["rejected"] += 1
            if time < edge and size < _min_step(time, end):
                return Status.NON_FINITE.value if math.isnan(error) else Status.STEP_UNDERFLOW.value
        time = resume
    return Status.SOLVED.value


@inner
def _accept(
    field: Program, times: Floats, ys: Floats, tape: Tape, row: int, start: float, stop: float
) -> None:
    """Records the step whose stages start at `row`, and writes the outputs that it passed."""
    tableau = tape.tableau[0]
    outcome, stages, size = tape.outcome[0], tape.rows[row:], stop - start
    if len(tape.steps):
        step = tape.steps[outcome["accepted"]]
        step["start"], step["size"], step["row"] = start, size, row
        step["outputs"] = outcome["outputs"]
    for output in range(outcome["outputs"], len(times)):
        if times[output] > stop:
            break
        share = (times[output] - start) / size
        interpolate(tableau, field.outputs, stages, size, share, ys[output])
        outcome["outputs"] += 1
    if not len(tape.steps):
        copy_states(stages[len(tableau["nodes"]) - 1], stages[0], field.width)
    outcome["time"] = stop
    outcome["accepted"] += 1


@inner
def _min_step(time: float, end: float) -> float:
    return MIN_STEP_EPSILONS * EPSILON * max(time, EPSILON * end)


@inner
def copy_states(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inner
def clear(target: Floats) -> None:
    for i in range(len(target)):
        target[i] = 0
