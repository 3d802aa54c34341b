"""A system's inputs as functions of time, from their values at some knots."""

from collections.abc import Sequence
from itertools import pairwise
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from scipy.interpolate import CubicSpline, PPoly

from bnode.solvers.dynamics.program import Floats

# The coefficients of an input's curve.
TERMS = 4
# One spline does not join two intervals of which one is more than this many times as long. It
# would carry the short one's slope far across the long one. A single missing value is let through.
MOST_UNEVEN = 2.2


class Forcing(NamedTuple):
    """Inputs that are cubic in time, piece by piece. No step crosses from a piece to the next."""

    starts: Floats
    """The time at which each piece starts, rising from 0."""
    curves: Floats
    """Shaped [piece, input, TERMS]: the coefficient of each power of the time since its start."""

    @classmethod
    def through(cls, inputs: Sequence[tuple[Floats, Floats, str]]) -> "Forcing":
        """The forcing of inputs that are each (rising times, values, interpolation).

        Between its values an input keeps the `previous`, or follows a `linear` or a `cubic` spline.
        Before its first time and after its last, it keeps the nearest value.
        """
        starts = np.unique(np.concatenate([[0.0], *(times.clip(min=0) for times, *_ in inputs)]))
        curves = np.zeros((len(starts), len(inputs), TERMS))
        for place, (times, values, interpolation) in enumerate(inputs):
            passed = times.searchsorted(starts, side="right")
            curves[:, place, 0] = values[(passed - 1).clip(min=0)]
            if interpolation == "linear":
                curves[:, place, 0] = np.interp(starts, times, values)
                curves[:, place, 1] = np.pad(np.diff(values) / np.diff(times), 1)[passed]
            elif interpolation == "cubic" and len(times) > 1:
                spline, inside = spline_through(times, values), (passed > 0) & (passed < len(times))
                for power in range(TERMS):
                    curves[inside, place, power] = spline(starts[inside], power) / factorial(power)
        # A stop costs a step, so there is none where every input just stays as it is.
        changes = (curves[1:] != curves[:-1]).any(axis=(1, 2)) | curves[1:, :, 1:].any(axis=(1, 2))
        kept = np.concatenate([[True], changes])
        return cls(starts[kept], curves[kept])

    def at(self, times: Floats) -> Floats:
        """The value of the inputs at `times`, shaped [time, input]."""
        pieces = self.starts.searchsorted(times, side="right") - 1
        elapsed = (times - self.starts[pieces])[:, None]
        terms = np.moveaxis(self.curves[pieces], 2, 0)
        return np.asarray(polynomial.polyval(elapsed, terms, tensor=False))


def spline_through(times: Floats, values: Floats) -> PPoly:
    """A cubic spline over each run of knots that are about evenly spaced, and lines between those.

    So a gap in a record, or a step in a schedule, is crossed with no swing.
    """
    gaps = np.diff(times)
    breaks = 1 + np.flatnonzero(abs(np.diff(np.log(gaps))) > np.log(MOST_UNEVEN))
    terms = np.zeros((TERMS, len(gaps)))  # SciPy puts the highest power first.
    terms[-2:] = np.diff(values) / gaps, values[:-1]
    for first, last in pairwise([0, *breaks, len(gaps)]):
        if last > first + 1:
            terms[:, first:last] = CubicSpline(times[first : last + 1], values[first : last + 1]).c
    return PPoly(terms, times)
