"""From a table with roles to its series: their inputs, and one observation for each filled cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnode.data.dynamics.dosing import DosingRecord
from bnode.data.dynamics.roles import assign_roles
from bnode.data.dynamics.table import Floats, Integers, Mask, SeriesTable, as_label
from bnode.data.uploads.roles import no_such
from bnode.spec.dynamics.dataset import SECONDS, Clock, HeldOut, Knots, SeriesData, SeriesInfo
from bnode.spec.section import FieldError

MAX_SERIES, MAX_INPUT_VALUES = 2000, 200_000


class Observations(NamedTuple):
    """Measured values, each array shaped [observation], in order of series and then of time."""

    series: Integers
    times: Floats
    """The time of each since the start of its series."""
    states: Integers
    """What each observes, as a position in `data.observe`."""
    values: Floats

    def take(self, chosen: Mask | Integers) -> "Observations":
        series, times, states, values = self
        return Observations(series[chosen], times[chosen], states[chosen], values[chosen])


@dataclass(frozen=True)
class Measurements:
    """A dynamics job's data: its series, their observations, and which of those are held out."""

    data: SeriesData
    """The job's `data` section, with a column named for every role."""
    series: list[SeriesInfo]
    observations: Observations
    held_out: Mask
    sha256: str | None
    notes: tuple[str, ...]

    @property
    def fitted(self) -> Observations:
        return self.observations.take(~self.held_out)

    @property
    def splits(self) -> dict[str, Observations]:
        held_out = {"validation": self.observations.take(self.held_out)}
        return {"train": self.fitted} | (held_out if self.held_out.any() else {})


def read_series(table: SeriesTable, data: SeriesData, states: Sequence[str]) -> Measurements:
    """Reads a table as `data` says, for a model with these `states`.

    Raises a FieldError for the key of the job that is at fault.
    """
    notes: list[str] = []
    record = DosingRecord(table)
    data, measured = assign_roles(table, data, states, record, notes)
    clock, times = Clock(data.time_unit), table.cells[str(data.time)]
    times = times / SECONDS[data.time_unit] if data.time_unit else times
    filled = np.isfinite([measured[each.column] for each in data.inputs.values()]).any(axis=0)
    observed = np.column_stack([record.observations(c, measured[c]) for c in data.observe.values()])
    used = np.isfinite(observed).any(axis=1) | filled | record.doses
    names, series = _name_series(table, data, used)
    early, late = record.around_dose(series, times)
    notes += record.notes(data, np.isfinite(observed[early]).sum())
    observed[early] = np.nan
    seen: Mask = np.isfinite(observed).sum(axis=1) > 0
    record.check_observations(data, seen)
    if (amounts := record.columns.get("AMT")) in measured:  # Beside a dose, 0 is no second value.
        measured[amounts] = np.where(early | late, np.nan, measured[amounts])
    inputs = {name: measured[each.column] for name, each in data.inputs.items()}
    if sum(np.isfinite(cells).sum() for cells in inputs.values()) > MAX_INPUT_VALUES:
        message = f"They may have {MAX_INPUT_VALUES:,} values in all: leave repeated ones empty."
        raise FieldError("data.inputs", message)
    infos, parts = list[SeriesInfo](), []
    for place, name in enumerate(names):
        rows = np.flatnonzero(used & (series == place))
        rows = rows[times[rows].argsort(kind="stable")]
        if not seen[rows].any():
            notes += [f"Series {name!r} has no observation, and is left out."] * bool(rows.size)
            continue
        start = _start(data, clock, name, times[rows[0]], times[rows[seen[rows]][0]])
        record.check_doses(rows, times[rows] - start, _subject(name))
        knots = {key: _knots(key, name, times[rows], inputs[key][rows], clock) for key in inputs}
        since = {k: Knots(times=list(t - start), values=list(v)) for k, (t, v) in knots.items()}
        row, state = np.nonzero(~np.isnan(observed[rows]))
        at, values = times[rows[row]], observed[rows[row], state]
        parts.append((np.full(len(row), len(infos)), at - start, state, values))
        infos.append(SeriesInfo(name=name, start=start, end=at[-1], inputs=since))
    observations = Observations(*map(np.concatenate, zip(*parts, strict=True)))
    held_out = _hold_out(data, clock, infos, *observations[:3])
    return Measurements(data, infos, observations, held_out, table.sha256, tuple(notes[:20]))


def _name_series(table: SeriesTable, data: SeriesData, used: Mask) -> tuple[list[str], Integers]:
    for role, name in (("time", data.time), ("series", data.series)):
        if name and np.isnan(table.cells[name][used]).any():
            raise FieldError(
                f"data.{role}",
                f"A row with measurements has no cell in {name!r}, whose first gap is in "
                f"{table.columns[name].first_missing}: fill it in, or remove the row.",
            )
    if data.series is None:
        return [""], np.zeros(len(used), np.int64)
    names, rows = table.labels(table.columns[data.series], "data.series")
    if len(names) > MAX_SERIES:
        message = f"This makes {len(names):,} series, and a job may have {MAX_SERIES:,}: use fewer."
        raise FieldError("data.series", message)
    return names, rows


def _start(data: SeriesData, clock: Clock, series: str, first: float, first_seen: float) -> float:
    start = first if data.start is None else clock.read(data.start, "data.start")
    if start > first_seen:
        message = f"{_subject(series)} is observed at {clock.show(first_seen)}: start no later."
        raise FieldError("data.start", message)
    return start


def _knots(
    name: str, series: str, times: Floats, values: Floats, clock: Clock
) -> tuple[Floats, Floats]:
    times, values = times[~np.isnan(values)], values[~np.isnan(values)]
    if not len(times):
        message = f"{_subject(series)} has no value of it: give one in at least one row."
        raise FieldError(f"data.inputs.{name}", message)
    if (clashes := np.flatnonzero((np.diff(times) == 0) & (np.diff(values) != 0))).size:
        raise FieldError(
            f"data.inputs.{name}",
            f"{_subject(series)} has two values of it at {clock.show(times[clashes[0]])}: keep "
            "one. For a jump, set its interpolation to previous. For separate runs, set "
            "data.series.",
        )
    kept = np.unique(times, return_index=True)[1][: len(times) if np.ptp(values) else 1]
    return times[kept], values[kept]


def _subject(series: str) -> str:
    return f"Series {series!r}" if series else "The table"


def _hold_out(
    data: SeriesData,
    clock: Clock,
    infos: Sequence[SeriesInfo],
    series: Integers,
    times: Floats,
    states: Integers,
) -> Mask:
    """Which observations are held out, given each one's series, time since its start and state.

    A series' first observations are always fitted, as they are what fixes its initial state.
    """
    if not (wanted := data.validation):
        return np.zeros(len(times), bool)
    starts, ends = np.array([(info.start, info.end) for info in infos]).T
    if isinstance(wanted, HeldOut):
        after = (
            np.inf if wanted.after is None else clock.read(wanted.after, "data.validation.after")
        )
        limits, names = after - starts, [info.name for info in infos]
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
