"""A solve that is cut into segments at its stops: the times at which the field may jump.

Each segment is a solve of its own, from the state that the last one reached. So every engine
and every adjoint can stop, and no step carries a slope or a step size across a jump.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bnode.solvers.engines import Engine
from bnode.solvers.errors import slope_failure
from bnode.solvers.probes.time_use import TimeUse
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.span import Field, Span, slope_at

# The share of the tolerance that may go to shifting a segment's first and last calls by a margin.
MARGIN_TOLERANCE = 0.1


def stops_within(span: Span, stops: Sequence[float] | Tensor) -> set[float]:
    """Those of a caller's `stops` that lie strictly between the ends of `span`."""
    if isinstance(stops, Tensor) and stops.requires_grad:
        raise ValueError("There are no gradients with respect to stops: detach them.")
    values = torch.as_tensor(stops, dtype=torch.float64, device="cpu")
    if values.ndim != 1 or not values.isfinite().all():
        raise ValueError("stops must be a flat list of finite times.")
    earliest, latest = sorted((span.start, span.end))
    return {stop for stop in values.tolist() if earliest < stop < latest}


def cut(span: Span, stops: set[float]) -> list[Span]:
    """The segments in the order of travel, each with its two ends and the outputs between them."""
    first, *later = sorted({*span.times, *stops}, reverse=span.direction < 0)
    # Stops that only rounding tells apart count as one, as no step could go between them.
    shortest = torch.finfo(torch.float64).eps * span.length
    segments, times = [], [first]
    for time in later:
        times.append(time)
        has_room = min(abs(time - times[0]), abs(span.end - time)) >= shortest
        if (time in stops and has_room) or time == span.end:
            segments.append(replace(span, times=tuple(times)))
            times = [time]
    return segments


def with_margins(segment: Span, state: Tensor, rtol: float, *, float32_times: bool) -> Span:
    """`segment` with margins that keep the field's calls on its own side of a jump at either end.

    `float32_times` says that a stop, or the field's test for it, may have been rounded to float32.
    """

    def margin(time: float) -> float:
        rounding = 2 * torch.finfo(segment.time_type(state)).eps * segment.magnitude
        shift = _float32_shift(time) if float32_times else 0.0
        if shift <= MARGIN_TOLERANCE * rtol * segment.length:
            rounding += shift
        return min(rounding, segment.length / 2)

    return replace(segment, margins=(margin(segment.start), margin(segment.end)))


def _float32_shift(time: float) -> float:
    """How far float32 moves a decimal time, such as 1.05 to 1.04999995, given either of them."""
    with np.errstate(over="ignore"):
        rounded = np.float32(time)
    return abs(float(rounded) - time) or abs(float(str(rounded)) - time)


def solve_segments(
    engine: Engine, problem: Problem, segments: Iterable[Span], use: TimeUse
) -> Outcome:
    """Solves `problem` one segment after another, and keeps the states at its own output times."""
    y0, outputs = problem.y0, problem.span.times
    states: dict[float, Tensor] = {outputs[0]: y0}
    outcomes, calls = [], use.calls
    for segment in segments:
        outcomes.append(engine.solve(replace(problem, y0=states[segment.start], span=segment)))
        states |= zip(segment.times[1:], outcomes[-1].ys, strict=True)
        if use.may_jump and not is_capturing(y0):
            _check_for_pole(problem.field, states[segment.end], segment)
            calls += 1
    _, *counts = zip(*outcomes, strict=True)
    nfe, accepted, rejected = (torch.stack(each).sum(dim=0, dtype=torch.int32) for each in counts)
    ys = torch.stack([states[time] for time in outputs[1:]])
    return Outcome(ys, nfe + calls, accepted, rejected)


def _check_for_pole(field: Field, state: Tensor, segment: Span) -> None:
    """Raises for a field that is infinite at the very end, which the margin would hide."""
    time = state.new_full((len(state),), segment.end, dtype=segment.time_type(state))
    if (infinite := slope_at(field, time, state).isinf()).any():
        raise slope_failure(field, state, infinite, segment.end)
