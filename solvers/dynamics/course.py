"""Solves one series from event to event, and takes a gradient back through all of it.

An event's time has a gradient too. Delaying it by δ leaves the field from before it in force for
that much longer, which moves the later state by δ times the fall in the field's value.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.adjoint import retreat
from bnode.solvers.dynamics.algebra import accumulate, clear, copy
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.interpreter import run
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.schedule import (
    DURATION,
    FRACTION,
    LAG,
    RATE,
    Action,
    DosingFailure,
    Schedule,
    plan,
    plan_backward,
)
from bnode.solvers.dynamics.solve import advance, begin, piece_at
from bnode.solvers.dynamics.stepping import set_time
from bnode.solvers.dynamics.system import System, Tape
from bnode.solvers.errors import Status
from bnode.solvers.runtime.jit import inner, kernel

MAX_ROUNDS = 2000
# The rows of `Schedule.kept`. A cycle sets the state and the rates of infusion aside.
INITIAL, ASIDE, INFUSIONS, PREVIOUS = 0, 1, 2, 3


class Course(NamedTuple):
    """What happens to one series, and when it is looked at."""

    forcing: Forcing
    times: Floats
    """The output times, shaped [time]. They are at least 0, and never fall."""
    ranks: Integers
    """For each output, how many of the listed doses come before it if they are at its time."""
    doses: NDArray[np.void]
    """A DOSE for each one up to the last output, repeats included, in order of time."""
    dose_inputs: Floats
    """The inputs as each dose sees them, shaped [dose, input, TERMS] as in a forcing."""


@kernel
def solve(
    system: System, schedule: Schedule, course: Course, values: Floats, ys: Floats, tape: Tape
) -> int:
    """Solves from the state in `tape.state` at time 0.

    Args:
        system: The field and its tolerances.
        schedule: The model's dosing. It receives the events.
        course: The series' inputs, doses and output times.
        values: The parameters and constants that the programs load, shaped [value].
        ys: Receives the state at each output time that the solve reaches, shaped [time, state].
        tape: Receives the steps and their counts.

    Returns:
        The value of a `Status` or of a `DosingFailure`.
    """
    progress, state, kept, times = tape.progress[0], tape.state, schedule.kept, course.times
    begin(system, tape)
    status = plan(schedule, course.doses, course.dose_inputs, values, times[-1])
    copy(state, kept[INITIAL], len(state))
    _stop_infusions(schedule, values)
    place, due, entry, rounds, counts = 0, 0, 0, 0, (0, 0, 0, 0)
    while status == Status.SOLVED.value:
        event = schedule.events[schedule.order[place]]
        action, forcing = event["action"], _forcing(course, event)
        while not event["in_cycle"] and due < len(times) and _is_due(course, due, event):
            due += 1
        status = advance(system, values, forcing, times[:due], ys, tape, event["time"])
        event["accepted"], event["outputs"] = progress["accepted"], progress["outputs"]
        if status != Status.SOLVED.value or action == Action.END.value:
            break
        progress["stops"] += 1
        dose = course.doses[event["dose"]]
        if action == Action.ADD.value:
            _add_bolus(
                system, schedule, forcing, values, tape, schedule.order[place], dose["state"]
            )
        elif action == Action.INFUSE.value:
            values[schedule.infusions[dose["state"]]] += event["size"]
        elif action != Action.CLOSE_CYCLE.value:
            _set_aside(schedule, state, values)
            copy(kept[INITIAL], state, len(state))
            copy(state, kept[PREVIOUS], len(state))
            entry, rounds = place, 0
            counts = (
                progress["accepted"],
                progress["rejected"],
                progress["stops"],
                progress["free_row"],
            )
        elif _has_settled(system, state, kept[PREVIOUS]):
            progress["time"], event["rounds"] = event["at"], rounds + 1
            accumulate(-1.0, kept[INITIAL], state)
            _take_up(schedule, state, values)
        elif rounds + 1 < MAX_ROUNDS:  # Each round writes over the one before.
            progress["accepted"], progress["rejected"], progress["stops"], progress["free_row"] = (
                counts
            )
            progress["time"], place, rounds = event["at"], entry, rounds + 1
            copy(state, kept[PREVIOUS], len(state))
            _stop_infusions(schedule, values)
        else:
            progress["time"], status = event["at"], DosingFailure.NO_STEADY_STATE.value
        place += 1
    return status


@kernel
def solve_backward(
    system: System,
    schedule: Schedule,
    course: Course,
    values: Floats,
    grad_ys: Floats,
    tape: Tape,
    grad_values: Floats,
) -> None:
    """Takes the gradient `grad_ys` back through the latest `solve`, which must have succeeded.

    It adds to `grad_values`, and leaves the initial state's gradient in `tape.grad_state`. That of
    a rate of infusion gathers in `grad_values`, for as far back as the rate was carried over. The
    last round of a cycle stands for all of them, as near a steady state they are alike.
    """
    events, order, kept, grad_state = (
        schedule.events,
        schedule.order,
        schedule.kept,
        tape.grad_state,
    )
    for index in range(len(course.doses)):
        clear(schedule.grad_doses[index])
    clear(grad_state)
    clear(kept[INITIAL])
    _stop_infusions(schedule, grad_values)
    place, closing, rounds = 0, 0, 0
    while events[order[place]]["action"] != Action.END.value:
        place += 1
    while place >= 0:
        event = events[order[place]]
        action = event["action"]
        if action == Action.ADD.value or action == Action.INFUSE.value:
            _dose_backward(schedule, course, order[place], grad_state, grad_values)
        elif action == Action.CLOSE_CYCLE.value:
            closing, rounds = place, event["rounds"]
            accumulate(-1.0, grad_state, kept[INITIAL])
            _set_aside(schedule, grad_state, grad_values)
        elif action != Action.END.value:
            _stop_infusions(schedule, grad_values)
            if action == Action.ENTER_CYCLE.value and rounds > 1:
                place, event, rounds = closing, events[order[closing]], rounds - 1
            else:
                accumulate(1.0, grad_state, kept[INITIAL])
                clear(grad_state)
                if action == Action.ENTER_CYCLE.value:
                    _take_up(schedule, grad_state, grad_values)
        place -= 1
        earlier = events[order[max(place, 0)]]
        before = (earlier["accepted"], earlier["outputs"]) if place >= 0 else (0, 0)
        after, forcing = (event["accepted"], event["outputs"]), _forcing(course, event)
        retreat(system, values, forcing, course.times, grad_ys, tape, before, after, grad_values)
    accumulate(1.0, kept[INITIAL], grad_state)
    plan_backward(schedule, course.doses, course.dose_inputs, values, grad_values)


@inner
def _forcing(course: Course, event: np.void) -> Forcing:
    """That of the way to an event. Through a cycle, the inputs keep the values of its dose."""
    if event["in_cycle"]:
        own = course.dose_inputs[event["dose"] : event["dose"] + 1]
        return Forcing(course.forcing.starts[:1], own)
    return course.forcing


@inner
def _is_due(course: Course, output: int, event: np.void) -> bool:
    time = course.times[output]
    return bool(
        time < event["at"] or (time == event["at"] and course.ranks[output] <= event["rank"])
    )


@inner
def _add_bolus(
    system: System,
    schedule: Schedule,
    forcing: Forcing,
    values: Floats,
    tape: Tape,
    index: int,
    state: int,
) -> None:
    event, jump, row = schedule.events[index], schedule.jumps[index], tape.watch_buffers.row
    piece = piece_at(forcing, event["time"])
    clear(jump)
    for sign in (1.0, -1.0):
        tape.state[state] += event["size"] if sign < 0 else 0.0
        if schedule.has_lag[state]:
            copy(tape.state, row, len(jump))
            set_time(row, len(jump), event["time"], forcing.starts[piece], forcing.curves[piece])
            run(system.field.code, values, row)
            for each in range(len(jump)):
                jump[each] += sign * row[system.field.outputs[each]]


@inner
def _dose_backward(
    schedule: Schedule, course: Course, index: int, grad_state: Floats, grad_values: Floats
) -> None:
    event, grad_time = schedule.events[index], 0.0
    state, grad = course.doses[event["dose"]]["state"], schedule.grad_doses[event["dose"]]
    if event["action"] == Action.ADD.value:
        grad[FRACTION] += grad_state[state]
        for each in range(len(grad_state)):
            grad_time += grad_state[each] * schedule.jumps[index, each]
    else:
        grad[RATE] += (1 - 2 * event["ends"]) * grad_values[schedule.infusions[state]]
        grad_time = -event["size"] * grad_state[state]
    grad[LAG] += event["lags"] * grad_time
    grad[DURATION] += event["ends"] * grad_time


@inner
def _has_settled(system: System, state: Floats, previous: Floats) -> bool:
    total = 0.0
    for i in range(len(state)):
        total += ((state[i] - previous[i]) / (system.atol[i] + system.rtol * abs(state[i]))) ** 2
    return total <= len(state)


@inner
def _stop_infusions(schedule: Schedule, values: Floats) -> None:
    for state in range(len(schedule.infusions)):
        values[schedule.infusions[state]] = 0.0


@inner
def _set_aside(schedule: Schedule, state: Floats, values: Floats) -> None:
    """Keeps the state and the rates of infusion, or their gradients, and stops the infusions."""
    for i in range(len(state)):
        schedule.kept[ASIDE, i], schedule.kept[INFUSIONS, i] = (
            state[i],
            values[schedule.infusions[i]],
        )
    _stop_infusions(schedule, values)


@inner
def _take_up(schedule: Schedule, state: Floats, values: Floats) -> None:
    """Adds the state that was set aside, and brings back the rates of infusion."""
    for i in range(len(state)):
        state[i] += schedule.kept[ASIDE, i]
        values[schedule.infusions[i]] = schedule.kept[INFUSIONS, i]
