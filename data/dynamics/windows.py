"""Cuts long records into windows, each of which is fitted from an initial state of its own.

Over a long record, a path's sensitivity to the parameters compounds, and the density grows rough.
Over a window it stays smooth, and the windows can be solved side by side or a batch at a time.
"""

import math
from collections.abc import Container, Sequence

import numpy as np

from bnode.data.dynamics.table import Floats, Integers, Mask
from bnode.spec.dynamics.dataset import Clock, Knots, SeriesInfo

# The default neural ODE leaves a series of up to so many times whole, and has no shorter windows.
LONGEST_WHOLE, SHORTEST_WINDOW = 2048, 256
# A window spans so many of the lags over which the observations forget half of their past.
MEMORIES_A_WINDOW = 32
ROUNDING = 1e-15
# A knot's pull on a cubic spline falls by half or more with each knot, and to a quarter if they are
# evenly spaced. So a window keeps this many more on each side.
SPLINE_MARGIN = 16


def usual_window(series: Integers, times: Floats, columns: Integers, values: Floats) -> int | None:
    """The window for these fitted observations, or None if no series needs cutting.

    A slow system that is sampled densely gets long windows, as short ones would hide its course.
    """
    is_new = (np.diff(times, prepend=-1) != 0) | (np.diff(series, prepend=-1) != 0)
    counts = np.bincount(series[is_new])
    if (count := int(counts.max())) <= LONGEST_WHOLE:
        return None
    longest = series == counts.argmax()
    seen = (values[longest & (columns == column)] for column in np.unique(columns[longest]))
    memory = max(_memory(each) * count / len(each) for each in seen)
    window = max(SHORTEST_WINDOW, math.ceil(MEMORIES_A_WINDOW * memory))
    return window if window < count else None


def _memory(values: Floats) -> int:
    """The lag at which the autocovariance halves. Lag 0 is left out, since noise adds to it."""
    power = abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    covariances = np.fft.irfft(power)[1 : len(values) + 1]
    return 1 + int(np.argmax(covariances <= covariances[0] / 2))


def cut_windows(
    records: Sequence[SeriesInfo],
    series: Integers,
    times: Floats,
    held_out: Mask,
    size: int,
    clock: Clock,
    splines: Container[str] = (),
) -> tuple[list[SeriesInfo], Integers, Floats]:
    """The windows as series, and each observation's window and its time since that one's start.

    A record's fitted times are shared evenly among windows of at most `size`. Whatever is held out
    stays with the last, and so is scored as one free simulation. `splines` are the inputs whose
    interpolation is cubic.
    """
    windows, places, elapsed = list[SeriesInfo](), np.empty_like(series), np.empty_like(times)
    bounds = series.searchsorted(np.arange(len(records) + 1))
    for record, rows in zip(records, map(slice, bounds, bounds[1:]), strict=True):
        fitted = np.unique(times[rows][~held_out[rows]])
        parts = np.array_split(fitted, -(-len(fitted) // size))
        starts = np.array([0.0, *(part[0] for part in parts[1:])])
        own = starts.searchsorted(times[rows], side="right") - 1
        places[rows], elapsed[rows] = len(windows) + own, times[rows] - starts[own]
        if len(parts) == 1:
            windows.append(record)
            continue
        knots = {
            name: (np.array(it.times), np.array(it.values)) for name, it in record.inputs.items()
        }
        ends = [*(record.start + part[-1] for part in parts[:-1]), record.end]
        for start, stop, end in zip(starts, [*starts[1:], np.inf], ends, strict=True):
            when = str(clock.write(record.start + start)).removesuffix(".0")
            inputs = {
                name: _between(*each, start, stop, SPLINE_MARGIN * (name in splines))
                for name, each in knots.items()
            }
            span = {"start": record.start + start, "end": end}
            name = f"{record.name} from {when}".strip()
            windows.append(SeriesInfo(name=name, **span, inputs=inputs, record=record.name))
    return windows, places, elapsed


def _between(times: Floats, values: Floats, start: float, stop: float, margin: int) -> Knots:
    """The knots that settle an input from `start` to `stop`, with their times since `start`."""
    first, last = times.searchsorted(start, side="right") - 1, times.searchsorted(stop)
    kept = slice(max(0, first - margin), last + margin + 1)
    return Knots(times=(times[kept] - start).tolist(), values=values[kept].tolist())


def with_later_inputs(every: Sequence[SeriesInfo], index: int) -> SeriesInfo:
    """That series. If it is a window, its inputs go on to the end of its record."""
    first = every[index]
    later = [it for it in every[index + 1 :] if it.record is not None and it.record == first.record]
    inputs = {}
    for name, knots in first.inputs.items():
        times, values = list(knots.times), list(knots.values)
        for window in later:
            own = np.add(window.inputs[name].times, window.start - first.start)
            # Neighbours have the knots about their boundary in common, up to rounding.
            is_new = own > times[-1] + ROUNDING * (abs(window.start) + abs(own))
            times += own[is_new].tolist()
            values += np.compress(is_new, window.inputs[name].values).tolist()
        inputs[name] = Knots(times=times, values=values)
    return first.model_copy(update={"inputs": inputs})
