"""Looks at a trial step's watched arguments, for kinks and pulses that its stages passed over.

A step may not cross a kink, and may cover only so much of each sine or exponential. Every term
of time is then close to a polynomial over the step, so the polynomial through an argument's values
at the stages shows where it turns between them. As all this is done within each solve, a pulse may
take its time and width from parameters and inputs.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.interpreter import run
from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.stepping import set_time
from bnode.solvers.dynamics.system import CELLS, WatchBuffers
from bnode.solvers.dynamics.watches import NO_REGISTER, Feature
from bnode.solvers.runtime.jit import inner

# How far the argument of a sine, and of an exponential, may move in one step.
WAVE_SPAN, RAMP_SPAN = 1.5, 4.0
# Beyond this argument, an exponential is negligible and a sigmoid is flat.
SATURATION = 30.0
# A power up to this one is too blunt to make a pulse out of a wave.
BLUNT_POWER = 8.0
# A kink is located to this share of its time. The solve leaves out that much on either side.
GAP = 1e-12
# An argument under this share of its greatest size so far is rounding error, and has no sign.
ROUNDING = 1e-13
MAX_ROOT_ITERATIONS = 150


class Trial(NamedTuple):
    """A step that has been taken but not yet accepted, and all that it takes to call its field."""

    cell_slopes: Floats
    field: Program
    values: Floats
    since: float
    curves: Floats
    stages: Floats
    buffers: WatchBuffers


@inner
def inspect_step(watches: NDArray[np.void], trial: Trial) -> tuple[float, float]:
    """The time of a kink in the step, or ∞; and the step's size over the longest allowed."""
    kink, excess, peaks = math.inf, 0.0, trial.buffers.peaks
    for index in range(len(watches)):
        watch = watches[index]
        low, high = _extremes(watch, trial)
        if watch["feature"] == Feature.KINK:
            size = max(high[1], -low[1], abs(trial.stages[0, watch["left"]]))
            peaks[index] = size if peaks[index] < size < math.inf else peaks[index]
            if min(high[1], -low[1]) > ROUNDING * peaks[index]:
                early, late = (low, high) if low[0] < high[0] else (high, low)
                kink = min(kink, _root(watch, trial, early, late)) if early[0] < kink else kink
        elif watch["feature"] == Feature.WAVE:
            excess = max(excess, (high[1] - low[1]) / WAVE_SPAN)
        else:
            span = min(high[1], SATURATION) - max(low[1], -SATURATION)
            excess = max(excess, span / RAMP_SPAN)
    return kink, excess


@inner
def _argument(watch: np.void, row: Floats) -> float:
    left: float = row[watch["left"]]
    if watch["right"] == NO_REGISTER:
        return left
    right: float = row[watch["right"]]
    if watch["feature"] == Feature.KINK:
        return left - right
    is_blunt = watch["feature"] == Feature.POWER and abs(right) <= BLUNT_POWER
    return 0.0 if is_blunt else right * math.log(abs(left))


@inner
def _argument_at(watch: np.void, trial: Trial, time: float) -> float:
    """A watched argument at any time. It depends on no state, so the row's are not updated."""
    row = trial.buffers.row
    set_time(row, len(trial.field.outputs), time, trial.since, trial.curves)
    run(trial.field.code, trial.values, row)
    return _argument(watch, row)


@inner
def _extremes(watch: np.void, trial: Trial) -> tuple[tuple[float, float], tuple[float, float]]:
    """The time and the value of the argument's least, and of its greatest, over the step."""
    times, seen = trial.stages[:, len(trial.field.outputs)], trial.buffers.arguments
    cell_slopes = trial.cell_slopes
    stages = cell_slopes.shape[1]
    start, size = times[0], times[stages - 1] - times[0]
    low, high = (start, math.inf), (start, -math.inf)
    for stage in range(stages):
        seen[stage] = value = _argument(watch, trial.stages[stage])
        low = (times[stage], value) if value < low[1] else low
        high = (times[stage], value) if value > high[1] else high
    before = 0.0
    for edge in range(CELLS + 1):
        slope = 0.0
        for stage in range(1, stages):
            slope += cell_slopes[edge, stage] * (seen[stage] - seen[0])
        if before != 0 and before * slope <= 0:
            time = start + size * (edge - slope / (slope - before)) / CELLS
            value = _argument_at(watch, trial, time)
            low = (time, value) if value < low[1] else low
            high = (time, value) if value > high[1] else high
        before = slope
    return low, high


@inner
def _root(
    watch: np.void, trial: Trial, early: tuple[float, float], late: tuple[float, float]
) -> float:
    """Where the argument changes sign between two times, each given with its value there.

    False position finds a line's root at once. Every third try bisects, which finds any other.
    """
    for iteration in range(MAX_ROOT_ITERATIONS):
        width, margin = late[0] - early[0], GAP * late[0] / 4
        if width <= 2 * margin:
            break
        share = early[1] / (early[1] - late[1])
        share = share if iteration % 3 < 2 and 0 <= share <= 1 else 0.5
        time = early[0] + min(max(share * width, margin), width - margin)
        value = _argument_at(watch, trial, time)
        if value == 0:
            return time
        if (value > 0) == (early[1] > 0):
            early = time, value
        else:
            late = time, value
    return late[0]
