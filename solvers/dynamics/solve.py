"""The solve: adaptive steps that stop at the kinks of its inputs and of its terms of time."""

import math
import sys

import numpy as np

from bnode.solvers.control import (
    MIN_FACTOR,
    MIN_REMEMBERED_ERROR,
    MIN_STEP_EPSILONS,
    SAFETY,
    STRETCH,
)
from bnode.solvers.dynamics.algebra import clear, copy
from bnode.solvers.dynamics.interpreter import run
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.resting import STEPS_A_LIMIT, inspect_rest
from bnode.solvers.dynamics.stepping import (
    error_norm,
    first_size,
    interpolate,
    set_time,
    size_factor,
    take_step,
)
from bnode.solvers.dynamics.stiff import (
    ENOUGH_EVIDENCE,
    STIFF_STEPS,
    is_held_back,
    take_stiff_step,
)
from bnode.solvers.dynamics.stops import GAP, Trial, inspect_step
from bnode.solvers.dynamics.system import Forcing, Method, System, Tape
from bnode.solvers.errors import Status
from bnode.solvers.runtime.jit import inner
from bnode.solvers.runtime.llvm import call

EPSILON = sys.float_info.epsilon


@inner
def begin(system: System, tape: Tape) -> None:
    """Starts a solve at time 0, from the state in `tape.state`."""
    progress = tape.progress[0]
    progress["time"] = 0.0
    progress["accepted"] = progress["rejected"] = progress["calls"] = progress["outputs"] = 0
    progress["row"] = progress["free_row"] = progress["stops"] = 0
    progress["stiffness"] = ENOUGH_EVIDENCE if system.method == Method.STIFF.value else 0
    clear(tape.watch_buffers.peaks)


@inner
def advance(
    system: System,
    values: Floats,
    forcing: Forcing,
    times: Floats,
    ys: Floats,
    tape: Tape,
    end: float,
) -> int:
    """Goes on with a solve up to `end`. The state and the values may have changed since it paused.

    Args:
        system: The field and its tolerances.
        values: The parameters and constants that the field loads, shaped [value].
        forcing: The field's inputs.
        times: The output times, shaped [time]. They never fall, and none is after `end`.
        ys: Receives the state at each of `times` that the solve reaches, shaped [time, state].
        tape: Receives the steps and their counts.
        end: The time at which to pause.

    Returns:
        The value of a `Status`.
    """
    tableau, progress, rows = tape.tableau[0], tape.progress[0], tape.rows
    field, states, taped = system.field, len(tape.state), len(tape.steps) > 0
    time, size, last_error, limit = progress["time"], 0.0, 1.0, math.inf
    drained = 0
    piece = piece_at(forcing, time)
    _write_outputs(tape.state, time, times, ys, progress)
    while time < end:  # Each round crosses a stretch over which the field is smooth in time.
        while piece + 1 < len(forcing.starts) and forcing.starts[piece + 1] <= time:
            piece += 1
            progress["stops"] += 1
        since, lines, row = forcing.starts[piece], forcing.lines[piece], progress["free_row"]
        edge = min(forcing.starts[piece + 1], end) if piece + 1 < len(forcing.starts) else end
        resume = edge
        copy(tape.state, rows[row], states)
        set_time(rows[row], states, time, since, lines)
        run(field.code, values, rows[row])
        progress["calls"] += 1
        if system.step_size:
            size = (edge - time) / math.ceil((edge - time) / system.step_size * (1 - 1e-12))
        elif not size:
            size = first_size(tableau["order"], system, values, rows[row:], edge, since, lines)
            size = size if size > _min_step(time, end) else _min_step(time, end)
            progress["calls"] += 1
        while time < edge:
            spare = (
                system.max_steps + progress["stops"] - progress["accepted"] - progress["rejected"]
            )
            if spare <= 0:
                return Status.STEP_LIMIT.value
            stiff, goal, stages = progress["stiffness"] >= ENOUGH_EVIDENCE, edge, rows[row:]
            # Its error control does not cover an interpolation, so it lands on each output time.
            if stiff and progress["outputs"] < len(times):
                goal = min(edge, times[progress["outputs"]])
            stop = time + size if time + STRETCH * size < goal else goal
            if stiff:
                method = tape.stiff.method[0]
                order, last = method["order"], len(method["nodes"])
                error = take_stiff_step(system, values, tape, row, stop, since, lines)
            else:
                order, last = tableau["order"], len(tableau["nodes"]) - 1
                if system.native[0]:
                    given = stages, values, lines, system.atol, stop, since, system.rtol
                    error = call(system.native[0], given)
                else:
                    take_step(tableau, field, values, stages, stop, since, lines)
                    error = error_norm(
                        tableau, field.outputs, stages, stop - time, system.rtol, system.atol
                    )
            progress["calls"] += last
            progress["row"], excess = row, 0.0
            if len(system.watches) and not system.step_size:
                buffers = tape.watch_buffers
                slopes = buffers.stiff_cell_slopes if stiff else buffers.cell_slopes
                trial = Trial(slopes, field, values, since, lines, stages, buffers)
                kink, excess = inspect_step(system.watches, trial)
                if kink * (1 + GAP) < end:
                    # No stage is on the kink, where it could take the wrong side's derivatives.
                    edge, resume = kink * (1 - GAP), kink * (1 + GAP)
                    progress["rejected"] += 1
                    continue
                # What is too steep for the shortest steps is a jump, which the error shows.
                excess = excess if stop - time > GAP * end else 0.0
            accepted = system.step_size > 0 or (error <= 1 and excess <= 1)
            if not system.step_size:
                factor = size_factor(order, error, last_error)
                factor = min(factor, max(SAFETY / excess, MIN_FACTOR))
                # A step that a stop cut short says little of how long the next may be.
                size = max((stop - time) * factor, size if accepted and stop == goal else 0.0)
            elif math.isnan(error):
                return Status.NON_FINITE.value
            if accepted:
                if taped:
                    _record(tape.steps[progress["accepted"]], progress, stop, piece, stiff)
                    tape.steps[progress["accepted"]]["drained"] = drained
                if stiff:
                    _write_outputs(stages[last], stop, times, ys, progress)
                    progress["stops"] += stop == goal and goal < edge
                else:
                    _interpolate_outputs(tableau, field.outputs, stages, stop, times, ys, progress)
                    if not system.step_size and (
                        size > 2 * (stop - time) or progress["accepted"] % STEPS_A_LIMIT == 0
                    ):
                        limit, drained = inspect_rest(
                            system, values, tape.stiff.row, stages[0], stages[last], drained
                        )
                    size = min(size, limit)
                    if system.method == Method.AUTO.value and not system.step_size:
                        stops = len(times) - progress["outputs"] + len(forcing.starts) - piece
                        affordable = min(system.stiff_cost * (STIFF_STEPS + stops), spare / 2)
                        crawls = end - stop > affordable * size
                        crawls = crawls and (
                            size == limit or is_held_back(system, stages, last, stop - time)
                        )
                        progress["stiffness"] = max(0, progress["stiffness"] + 2 * crawls - 1)
                if taped:
                    row += last
                else:
                    copy(stages[last], stages[0], field.width)
                progress["accepted"] += 1
                progress["time"] = time = stop
                last_error = max(error, MIN_REMEMBERED_ERROR)
            else:
                progress["rejected"] += 1
            if time < edge and size < _min_step(time, end):
                return Status.NON_FINITE.value if math.isnan(error) else Status.STEP_UNDERFLOW.value
        # The next stretch has a row of its own, since the slope in this one is from before a jump.
        copy(rows[row], tape.state, states)
        progress["free_row"] = row + taped
        progress["time"] = time = resume
        _write_outputs(tape.state, time, times, ys, progress)
    return Status.SOLVED.value


@inner
def piece_at(forcing: Forcing, time: float) -> int:
    """The last piece of the forcing that starts no later than `time`."""
    low, high = 0, len(forcing.starts)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if forcing.starts[middle] <= time else (low, middle)
    return low


@inner
def _record(step: np.void, progress: np.void, stop: float, piece: int, stiff: bool) -> None:
    step["start"], step["size"] = progress["time"], stop - progress["time"]
    step["row"], step["outputs"] = progress["row"], progress["outputs"]
    step["piece"], step["stiff"] = piece, stiff


@inner
def _write_outputs(
    state: Floats, time: float, times: Floats, ys: Floats, progress: np.void
) -> None:
    """Gives `state` to the outputs up to `time` that have none yet."""
    while progress["outputs"] < len(times) and times[progress["outputs"]] <= time:
        copy(state, ys[progress["outputs"]], ys.shape[1])
        progress["outputs"] += 1


@inner
def _interpolate_outputs(
    tableau: np.void,
    rates: Integers,
    stages: Floats,
    stop: float,
    times: Floats,
    ys: Floats,
    progress: np.void,
) -> None:
    """Writes the outputs that an explicit step to `stop` has passed."""
    start = progress["time"]
    while progress["outputs"] < len(times) and times[progress["outputs"]] <= stop:
        share = (times[progress["outputs"]] - start) / (stop - start)
        interpolate(tableau, rates, stages, stop - start, share, ys[progress["outputs"]])
        progress["outputs"] += 1


@inner
def _min_step(time: float, end: float) -> float:
    return MIN_STEP_EPSILONS * EPSILON * max(time, EPSILON * end)
