"""The observations that `data.validation` keeps out of a fit."""

from collections.abc import Sequence

import numpy as np

from bnode.data.dynamics.table import Floats, Integers, Mask, as_label, no_such
from bnode.spec.dynamics.clock import Clock
from bnode.spec.dynamics.dataset import HeldOut, SeriesData, SeriesInfo
from bnode.spec.section import FieldError


def hold_out(
    data: SeriesData,
    clock: Clock,
    courses: Sequence[SeriesInfo],
    series: Integers,
    times: Floats,
    states: Integers,
) -> Mask:
    """Which observations are held out, given each one's series, time since its start and state.

    A series' first observations are always fitted, as they are what fixes its initial state.
    """
    if not (wanted := data.validation):
        return np.zeros(len(times), bool)
    starts, ends = np.array([(course.start, course.end) for course in courses]).T
    if isinstance(wanted, HeldOut):
        after = (
            np.inf if wanted.after is None else clock.read(wanted.after, "data.validation.after")
        )
        limits, names = after - starts, [course.name for course in courses]
        for name in map(as_label, wanted.series):
            if name not in names:
                raise no_such("series", name, names, "data.validation.series")
            limits[names.index(name)] = -np.inf
    else:
        limits = (1 - wanted) * (ends - starts) * (1 + 1e-12)
    held_out: Mask = times > np.maximum(limits[series], times[series.searchsorted(series)])
    if not held_out.any():
        raise FieldError("data.validation", "This holds out no observation: widen it, or give 0.")
    for place, name in enumerate(data.observe):
        if held_out[states == place].all():
            raise FieldError("data.validation", f"No observation of {name} is left: hold out less.")
    return held_out
