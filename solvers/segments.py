"""A solve that is cut into legs at its stops: the times at which the field may jump.

Each leg is a solve of its own, from the state that the last one reached. So every engine and every
adjoint can stop, and no step carries a slope or a step size across a jump.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bnode.solvers.errors import slope_failure
from bnode.solvers.probes.time_use import TimeUse
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Field, Span, slope_at

# A margin shifts the time of a leg's first and last calls. It may use this much of the tolerance.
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
    """The legs in the order of travel. Each has its two ends, and the outputs between them."""
    first, *later = sorted({*span.times, *stops}, reverse=span.direction < 0)
    # Stops that only rounding tells apart count as one, as no step could go between them.
    shortest = torch.finfo(torch.float64).eps * span.length
    legs, times = [], [first]
    for time in later:
        times.append(time)
        has_room = min(abs(time - times[0]), abs(span.end - time)) >= shortest
        if (time in stops and has_room) or time == span.end:
            legs.append(replace(span, times=tuple(times)))
            times = [time]
    return legs


def with_margins(leg: Span, state: Tensor, rtol: float, *, float32_times: bool) -> Span:
    """`leg` with margins that keep the field's calls on its own side of a jump at either end.

    `float32_times` says that a stop, or the field's test for it, may have been rounded to float32.
    """

    def margin(time: float) -> float:
        rounding = 2 * torch.finfo(leg.time_type(state)).eps * leg.magnitude
        if (
            float32_times
            and (doubt := _float32_doubt(time)) <= MARGIN_TOLERANCE * rtol * leg.length
        ):
            rounding += doubt
        return min(rounding, leg.length / 2)

    return replace(leg, margins=(margin(leg.start), margin(leg.end)))


def _float32_doubt(time: float) -> float:
    """The distance between 1.05 and 1.04999995, its float32, given either of the two."""
    with np.errstate(over="ignore"):
        rounded = np.float32(time)
    return abs(float(rounded) - time) or abs(float(str(rounded)) - time)


def solve_legs(
    solve_leg: Callable[[Tensor, Span], Outcome],
    field: Field,
    y0: Tensor,
    legs: Iterable[Span],
    use: TimeUse,
    outputs: Sequence[float],
) -> Outcome:
    """Solves each leg in turn, and keeps the states at the times of `outputs`."""
    states: dict[float, Tensor] = {outputs[0]: y0}
    outcomes, calls = [], use.calls
    for leg in legs:
        outcomes.append(solve_leg(states[leg.start], leg))
        states |= zip(leg.times, outcomes[-1].ys, strict=True)
        if use.may_jump and not is_capturing(y0):
            _check_for_pole(field, states[leg.end], leg)
            calls += 1
    _, *counts = zip(*outcomes, strict=True)
    nfe, accepted, rejected = (torch.stack(each).sum(dim=0, dtype=torch.int32) for each in counts)
    return Outcome(torch.stack([states[time] for time in outputs]), nfe + calls, accepted, rejected)


def _check_for_pole(field: Field, state: Tensor, leg: Span) -> None:
    """The margin would hide a field that is infinite at the very end of a leg, as 1 / (t - 1)."""
    time = state.new_full((len(state),), leg.end, dtype=leg.time_type(state))
    if (infinite := slope_at(field, time, state).isinf()).any():
        raise slope_failure(field, state, infinite, leg.end)
