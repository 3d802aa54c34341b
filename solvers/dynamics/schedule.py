"""Turns a series' doses into the events of one solve, and takes their gradient back to the doses.

Lags and durations may be inferred, so the events' times and their order are found anew each time.
"""

import math
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.algebra import clear
from bnode.solvers.dynamics.interpreter import run, run_backward
from bnode.solvers.dynamics.program import Floats, Integers, Program
from bnode.solvers.dynamics.stepping import set_time
from bnode.solvers.runtime.jit import inner

# What a state's dosing says, in the order of the program's outputs.
LAG, FRACTION, RATE, DURATION, PARTS = 0, 1, 2, 3, 4
# The ranks of what comes before and after every row of its time. A repeated or a delayed dose comes
# first, as it does in NONMEM.
FIRST, LAST = -1, 1 << 62
# The most infusions of one steady state that may run at once.
MAX_OVERLAP = 32


class Route(IntEnum):
    BOLUS = auto()
    AT_RATE = auto()
    """An infusion whose rate is given, so that a smaller fraction shortens it."""
    FOR_DURATION = auto()
    CONSTANT = auto()
    """An infusion that has run for ever, and ends now."""


class Action(IntEnum):
    """What an event does. Events of one dose and one time happen in this order."""

    RESET = auto()
    ENTER_CYCLE = auto()
    """The events up to the next CLOSE_CYCLE are repeated until they reach a steady state."""
    CLOSE_CYCLE = auto()
    ADD = auto()
    INFUSE = auto()
    """Changes a state's rate of infusion."""
    END = auto()


class DosingFailure(IntEnum):
    """Further ways for a solve to end, beside those of a `Status`."""

    BAD_TIMING = 10
    LONG_LAG = auto()
    LONG_INFUSION = auto()
    NO_STEADY_STATE = auto()


DOSE = np.dtype(
    [
        *((name, np.float64) for name in ("time", "amount")),
        ("pace", np.float64),  # The rate or the duration, or NaN if the program gives it.
        ("interval", np.float64),  # That of its steady state, and otherwise 0.
        ("until", np.float64),  # The time of the next reset, which cancels what is left of it.
        ("rank", np.int64),  # How many of its series' listed doses come before it, or FIRST.
        *((name, np.int64) for name in ("state", "route", "reset")),
    ]
)
EVENT = np.dtype(
    [
        ("time", np.float64),
        ("at", np.float64),  # Its place in the solve. A cycle runs its course within one instant.
        ("size", np.float64),  # An amount, or a change of rate.
        ("in_cycle", np.int64),
        ("lags", np.int64),  # Whether its time moves with the dose's lag.
        ("ends", np.int64),  # Whether its time moves with the dose's duration.
        *((name, np.int64) for name in ("action", "dose", "rank")),
        # The solve's counts when the event happened, and for CLOSE_CYCLE its rounds.
        *((name, np.int64) for name in ("accepted", "outputs", "rounds")),
    ]
)


class Schedule(NamedTuple):
    """A model's dosing, and the memory for the events of one solve after another."""

    program: Program
    """Gives the lag, fraction, rate and duration of the doses into each state."""
    infusions: Integers
    """For each state, the place in the values of the rate of infusion that its field adds."""
    has_lag: Integers
    row: Floats
    grad_row: Floats
    events: NDArray[np.void]
    order: Integers
    """The events' indices in the order in which they happen, up to that of the END."""
    jumps: Floats
    """How much the field's value fell at each delayed bolus, shaped [event, state]."""
    grad_doses: Floats
    """The gradient of each dose's lag, amount, rate and duration, shaped [dose, PARTS]."""
    kept: Floats
    """Room for the few states that a solve sets aside, shaped [4, state]."""

    @classmethod
    def of(
        cls, program: Program, infusions: Integers, has_lag: Integers, events: int
    ) -> "Schedule":
        """With room for so many `events`, as `most_events` counts them."""
        return cls(
            program,
            infusions,
            has_lag,
            row=np.zeros(program.width),
            grad_row=np.zeros(program.width),
            events=np.zeros(events, EVENT),
            order=np.zeros(events, np.int64),
            jumps=np.zeros((events, len(infusions))),
            grad_doses=np.zeros((events, PARTS)),
            kept=np.zeros((4, len(infusions))),
        )


def most_events(doses: NDArray[np.void]) -> int:
    """The most events that the doses of one series can make."""
    return 1 + 3 * len(doses) + (4 + 4 * MAX_OVERLAP) * int(np.count_nonzero(doses["interval"]))


@inner
def plan(
    schedule: Schedule, doses: NDArray[np.void], inputs: Floats, values: Floats, end: float
) -> int:
    """Lists the events up to `end`, and puts them in order. Returns 0 or a `DosingFailure`.

    `inputs` are those of each dose, shaped [dose, input, TERMS] like the curves of a forcing.
    """
    events, count = schedule.events, 0
    for index in range(len(doses)):
        dose = doses[index]
        lag, amount, rate, duration = _timing(schedule, dose, inputs[index], values)
        if not (0 <= lag < math.inf and 0 <= duration < math.inf and math.isfinite(amount + rate)):
            return DosingFailure.BAD_TIMING.value
        if dose["reset"]:
            count = _add(events, count, Action.RESET.value, dose, index, dose["time"], False)
        if dose["interval"]:
            if lag >= dose["interval"]:
                return DosingFailure.LONG_LAG.value
            if lag + duration > MAX_OVERLAP * dose["interval"]:
                return DosingFailure.LONG_INFUSION.value
            count = _add(events, count, Action.ENTER_CYCLE.value, dose, index, dose["time"], False)
            close = dose["time"] + dose["interval"]
            timing = lag, amount, rate, duration
            count = _give(events, count, dose, index, timing, close, True)
            count = _add(events, count, Action.CLOSE_CYCLE.value, dose, index, close, True)
        if dose["route"] != Route.CONSTANT.value:
            timing = lag, amount, rate, duration
            count = _give(events, count, dose, index, timing, min(dose["until"], end), False)
    last = events[count]
    last["action"], last["time"], last["at"], last["rank"] = Action.END.value, end, end, LAST
    last["in_cycle"] = 0
    _sort(events, schedule.order, count)
    return 0


@inner
def plan_backward(
    schedule: Schedule, doses: NDArray[np.void], inputs: Floats, values: Floats, grad_values: Floats
) -> None:
    """Adds to `grad_values` what follows from `schedule.grad_doses`."""
    program, grad_row = schedule.program, schedule.grad_row
    for index in range(len(doses)):
        dose, grad = doses[index], schedule.grad_doses[index]
        _, _, rate, duration = _timing(schedule, dose, inputs[index], values)
        outputs, pace = program.outputs[PARTS * dose["state"] :], RATE
        if dose["route"] == Route.AT_RATE.value:
            grad[FRACTION] += grad[DURATION] / rate
            grad[RATE] -= grad[DURATION] * duration / rate
        elif dose["route"] == Route.FOR_DURATION.value:
            grad[FRACTION] += grad[RATE] / duration
            grad[DURATION] -= grad[RATE] * rate / duration
            pace = DURATION
        clear(grad_row)
        grad_row[outputs[LAG]] += grad[LAG] if dose["route"] != Route.CONSTANT.value else 0.0
        grad_row[outputs[FRACTION]] += grad[FRACTION] * dose["amount"]
        grad_row[outputs[pace]] += grad[pace] if math.isnan(dose["pace"]) else 0.0
        run_backward(program.code, values, schedule.row, grad_row, grad_values)


@inner
def _timing(
    schedule: Schedule, dose: np.void, inputs: Floats, values: Floats
) -> tuple[float, float, float, float]:
    """A dose's lag, the amount that arrives, and the rate and the duration with which it does."""
    row, outputs = schedule.row, schedule.program.outputs[PARTS * dose["state"] :]
    set_time(row, len(schedule.infusions), dose["time"], dose["time"], inputs)
    run(schedule.program.code, values, row)
    lag, amount = row[outputs[LAG]], dose["amount"] * row[outputs[FRACTION]]
    if dose["route"] == Route.BOLUS.value:
        return lag, amount, 0.0, 0.0
    part = DURATION if dose["route"] == Route.FOR_DURATION.value else RATE
    pace = row[outputs[part]] if math.isnan(dose["pace"]) else dose["pace"]
    if dose["route"] == Route.CONSTANT.value:
        return 0.0, 0.0, pace, dose["interval"]
    return (
        (lag, amount, pace, amount / pace) if part == RATE else (lag, amount, amount / pace, pace)
    )


@inner
def _give(
    events: NDArray[np.void],
    count: int,
    dose: np.void,
    index: int,
    timing: tuple[float, float, float, float],
    limit: float,
    in_cycle: bool,
) -> int:
    """Adds the events of one dose up to `limit`, and returns the new count of events.

    At a steady state, those of the earlier infusions that are still running come with them.
    """
    lag, amount, rate, duration = timing
    is_bolus, start = dose["route"] == Route.BOLUS.value, dose["time"] + lag
    if start <= limit and (amount or rate):
        action = Action.ADD.value if is_bolus else Action.INFUSE.value
        count = _add(events, count, action, dose, index, start, in_cycle)
        events[count - 1]["size"], events[count - 1]["lags"] = amount if is_bolus else rate, 1
    for earlier in range(0 if is_bolus else MAX_OVERLAP if dose["interval"] else 1):
        stop = start + duration - earlier * dose["interval"]
        if earlier:
            if stop <= dose["time"] or dose["route"] == Route.CONSTANT.value:
                break
            count = _add(events, count, Action.INFUSE.value, dose, index, dose["time"], in_cycle)
            events[count - 1]["size"] = rate
        if stop < limit:
            count = _add(events, count, Action.INFUSE.value, dose, index, stop, in_cycle)
            event = events[count - 1]
            event["size"], event["lags"], event["ends"] = -rate, 1, 1
    return count


@inner
def _add(
    events: NDArray[np.void],
    count: int,
    action: int,
    dose: np.void,
    index: int,
    time: float,
    in_cycle: bool,
) -> int:
    event = events[count]
    event["action"], event["dose"], event["time"], event["in_cycle"] = action, index, time, in_cycle
    event["at"] = dose["time"] if in_cycle else time
    event["rank"] = dose["rank"] if event["at"] == dose["time"] else FIRST
    event["lags"] = event["ends"] = 0
    return count + 1


@inner
def _sort(events: NDArray[np.void], order: Integers, count: int) -> None:
    """An insertion sort, as the events are listed nearly in order. The END stays last."""
    for index in range(count + 1):
        place = index
        while 0 < place <= index < count and _precedes(events[index], events[order[place - 1]]):
            order[place] = order[place - 1]
            place -= 1
        order[place] = index


@inner
def _precedes(event: np.void, other: np.void) -> bool:
    """Whether an event happens before one that was listed earlier."""
    if event["at"] != other["at"]:
        return bool(event["at"] < other["at"])
    if event["rank"] != other["rank"]:
        return bool(event["rank"] < other["rank"])
    return bool(event["in_cycle"] and other["in_cycle"] and event["time"] < other["time"])
