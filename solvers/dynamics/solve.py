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
from bnode.solvers.dynamics.forcing import Forcing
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
from bnode.solvers.dynamics.system import Method, System, Tape
from bnode.solvers.errors import Status
from bnode.solvers.runtime.jit import inlined, inner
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
    progress, starts = tape.progress[0], forcing.starts
    progress["size"], progress["last_error"], progress["limit"] = 0.0, 1.0, math.inf
    progress["piece"], progress["drained"] = piece_at(forcing, progress["time"]), 0
    _write_outputs(tape.state, progress["time"], times, ys, progress)
    while progress["time"] < end:  # Each round crosses a stretch that is smooth in time.
        piece = piece_at(forcing, progress["time"])
        progress["stops"] += piece - progress["piece"]
        progress["piece"], progress["row"] = piece, progress["free_row"]
        edge = min(starts[piece + 1], end) if piece + 1 < len(starts) else end
        progress["edge"] = progress["resume"] = edge
        _open_stretch(system, values, forcing, tape, end)
        while progress["time"] < progress["edge"]:
            status = _step(system, values, forcing, times, ys, tape, end)
            if status != Status.SOLVED.value:
                return status
        # The next stretch has a row of its own, since the slope in this one is from before a jump.
        copy(tape.rows[progress["row"]], tape.state, len(tape.state))
        progress["free_row"] = progress["row"] + (len(tape.steps) > 0)
        progress["time"] = progress["resume"]
        _write_outputs(tape.state, progress["time"], times, ys, progress)
    return Status.SOLVED.value


@inlined
def _open_stretch(system: System, values: Floats, forcing: Forcing, tape: Tape, end: float) -> None:
    """Calls the field at the start of a stretch, and chooses a step size if there is none yet."""
    progress = tape.progress[0]
    time, edge, rows = progress["time"], progress["edge"], tape.rows[progress["row"] :]
    since, curves = forcing.starts[progress["piece"]], forcing.curves[progress["piece"]]
    copy(tape.state, rows[0], len(tape.state))
    set_time(rows[0], len(tape.state), time, since, curves)
    run(system.field.code, values, rows[0])
    progress["calls"] += 1
    if system.step_size:
        progress["size"] = (edge - time) / math.ceil((edge - time) / system.step_size * (1 - 1e-12))
    elif not progress["size"]:
        size = first_size(tape.tableau[0]["order"], system, values, rows, edge, since, curves)
        progress["size"] = size if size > _min_step(time, end) else _min_step(time, end)
        progress["calls"] += 1


@inlined
def _step(
    system: System,
    values: Floats,
    forcing: Forcing,
    times: Floats,
    ys: Floats,
    tape: Tape,
    end: float,
) -> int:
    """Tries one step, and accepts or rejects it. Returns SOLVED unless the solve has failed."""
    progress, buffers = tape.progress[0], tape.watch_buffers
    if _spare_steps(system.max_steps, progress) <= 0:
        return Status.STEP_LIMIT.value
    time, size, goal = progress["time"], progress["size"], progress["edge"]
    since, curves = forcing.starts[progress["piece"]], forcing.curves[progress["piece"]]
    stiff, stages = progress["stiffness"] >= ENOUGH_EVIDENCE, tape.rows[progress["row"] :]
    # The stiff method's error control does not cover an interpolation, so it lands on each output.
    if stiff and progress["outputs"] < len(times):
        goal = min(goal, times[progress["outputs"]])
    stop, excess = time + size if time + STRETCH * size < goal else goal, 0.0
    order, last, error = _try(system, values, tape, stiff, stop, since, curves)
    progress["calls"] += last
    if len(system.watches) and not system.step_size:
        slopes = buffers.stiff_cell_slopes if stiff else buffers.cell_slopes
        trial = Trial(slopes, system.field, values, since, curves, stages, buffers)
        kink, excess = inspect_step(system.watches, trial)
        if kink * (1 + GAP) < end:
            # No stage is on the kink, where it could take the wrong side's derivatives.
            progress["edge"], progress["resume"] = kink * (1 - GAP), kink * (1 + GAP)
            progress["rejected"] += 1
            return Status.SOLVED.value
        # What is too steep for the shortest steps is a jump, which the error shows.
        excess = excess if stop - time > GAP * end else 0.0
    accepted = system.step_size > 0 or (error <= 1 and excess <= 1)
    if not system.step_size:
        factor = size_factor(order, error, progress["last_error"])
        factor = min(factor, max(SAFETY / excess, MIN_FACTOR))
        # A step that a stop cut short says little of how long the next may be.
        progress["size"] = max((stop - time) * factor, size if accepted and stop == goal else 0.0)
    elif math.isnan(error):
        return Status.NON_FINITE.value
    if accepted:
        progress["last_error"] = max(error, MIN_REMEMBERED_ERROR)
        progress["stops"] += stop == goal and goal < progress["edge"]
        _accept(system, values, forcing, times, ys, tape, end, stiff, stop, last)
    else:
        progress["rejected"] += 1
    if progress["time"] < progress["edge"] and progress["size"] < _min_step(progress["time"], end):
        return Status.NON_FINITE.value if math.isnan(error) else Status.STEP_UNDERFLOW.value
    return Status.SOLVED.value


@inlined
def _try(
    system: System,
    values: Floats,
    tape: Tape,
    stiff: bool,
    stop: float,
    since: float,
    curves: Floats,
) -> tuple[float, int, float]:
    """Fills in a step's rows. Returns its method's order, the row of its result, and its error."""
    progress, tableau, method = tape.progress[0], tape.tableau[0], tape.stiff.method[0]
    stages, rates = tape.rows[progress["row"] :], system.field.outputs
    if stiff:
        error = take_stiff_step(system, values, tape, progress["row"], stop, since, curves)
        return method["order"], len(method["nodes"]), error
    if system.native[0]:
        error = call(
            system.native[0], (stages, values, curves, system.atol, stop, since, system.rtol)
        )
    else:
        take_step(tableau, system.field, values, stages, stop, since, curves)
        error = error_norm(
            tableau, rates, stages, stop - progress["time"], system.rtol, system.atol
        )
    return tableau["order"], len(tableau["nodes"]) - 1, error


@inlined
def _accept(
    system: System,
    values: Floats,
    forcing: Forcing,
    times: Floats,
    ys: Floats,
    tape: Tape,
    end: float,
    stiff: bool,
    stop: float,
    last: int,
) -> None:
    """Records the step just tried, writes the outputs that it passed, and moves on to its end."""
    progress, stages = tape.progress[0], tape.rows[tape.progress[0]["row"] :]
    size = stop - progress["time"]
    if len(tape.steps):
        _record(tape.steps[progress["accepted"]], progress, size, stiff)
    if stiff:
        _write_outputs(stages[last], stop, times, ys, progress)
    else:
        _interpolate_outputs(
            tape.tableau[0], system.field.outputs, stages, stop, times, ys, progress
        )
    if not (stiff or system.step_size):
        if progress["size"] > 2 * size or progress["accepted"] % STEPS_A_LIMIT == 0:
            inspect_rest(system, values, tape.stiff.row, stages[0], stages[last], progress)
        progress["size"] = min(progress["size"], progress["limit"])
        stops = len(times) - progress["outputs"] + len(forcing.starts) - progress["piece"]
        spare = _spare_steps(system.max_steps, progress)
        affordable = min(system.stiff_cost * (STIFF_STEPS + stops), spare / 2)
        crawls = system.method == Method.AUTO.value and end - stop > affordable * progress["size"]
        is_limited = progress["size"] == progress["limit"]
        crawls = crawls and (is_limited or is_held_back(system, stages, last, size))
        progress["stiffness"] = max(0, progress["stiffness"] + 2 * crawls - 1)
    if len(tape.steps):
        progress["row"] += last
    else:
        copy(stages[last], stages[0], system.field.width)
    progress["accepted"], progress["time"] = progress["accepted"] + 1, stop


@inner
def _spare_steps(max_steps: int, progress: np.void) -> int:
    return int(max_steps + progress["stops"] - progress["accepted"] - progress["rejected"])


@inner
def piece_at(forcing: Forcing, time: float) -> int:
    """The last piece of the forcing that starts no later than `time`."""
    low, high = 0, len(forcing.starts)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if forcing.starts[middle] <= time else (low, middle)
    return low


@inner
def _record(step: np.void, progress: np.void, size: float, stiff: bool) -> None:
    step["start"], step["size"], step["stiff"] = progress["time"], size, stiff
    step["row"], step["outputs"] = progress["row"], progress["outputs"]
    step["piece"], step["drained"] = progress["piece"], progress["drained"]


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
