"""Which observations are left out of the fit, to be scored."""

from collections.abc import Sequence

import numpy as np

from bnode.data.dynamics.table import Floats, Integers, Mask, as_label, subject
from bnode.data.uploads.roles import no_such
from bnode.spec.dynamics.dataset import Clock, HeldOut, SeriesData, SeriesInfo
from bnode.spec.section import FieldError

# By default a hidden state is fixed by one of so many parts of a series, or by this many times.
WINDOW_PARTS, LONGEST_WINDOW = 10, 50


def hold_out(
    data: SeriesData,
    infos: Sequence[SeriesInfo],
    series: Integers,
    times: Floats,
    columns: Integers,
    *,
    has_hidden: bool,
) -> tuple[SeriesData, Mask]:
    """Gives `data` with its `initial_window` filled in, and which observations are held out.

    The arrays are each observation's series, time since its start and column. A series' first
    observations are always fitted, as they are what fixes its initial state.
    """
    if not (wanted := data.validation):
        return data, np.zeros(len(times), bool)
    starts, ends = np.array([(info.start, info.end) for info in infos]).T
    if isinstance(wanted, HeldOut):
        clock, key = Clock(data.time_unit), "data.validation.after"
        limits = (np.inf if wanted.after is None else clock.read(wanted.after, key)) - starts
        whole = {it: np.unique(times[series == it]) for it in _places(wanted.series, infos)}
        if whole and has_hidden and not data.initial_window:
            window = np.clip(min(map(len, whole.values())) // WINDOW_PARTS, 1, LONGEST_WINDOW)
            data = data.model_copy(update={"initial_window": int(window)})
        for place, own in whole.items():
            limits[place] = _window_end(own, data.initial_window or 1, infos[place].name)
    else:
        limits = (1 - wanted) * (ends - starts) * (1 + 1e-12)
    held_out: Mask = times > np.maximum(limits[series], times[series.searchsorted(series)])
    if not held_out.any():
        raise FieldError("data.validation", "This holds out no observation: widen it, or give 0.")
    for place, name in enumerate(data.observe):
        if held_out[columns == place].all():
            raise FieldError("data.validation", f"No observation of {name} is left: hold out less.")
    return data, held_out


def _places(wanted: Sequence[float | str], infos: Sequence[SeriesInfo]) -> list[int]:
    names = [info.name for info in infos]
    for name in map(as_label, wanted):
        if name not in names:
            raise no_such("series", name, names, "data.validation.series")
    return [names.index(as_label(name)) for name in wanted]


def _window_end(times: Floats, window: int, series: str) -> float:
    if window > 1 and window >= len(times):
        message = f"{subject(series)} has {len(times)} times, so none would be scored: lower this."
        raise FieldError("data.initial_window", message)
    return float(times[window - 1])
