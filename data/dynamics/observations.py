"""From a table with roles to its series: their inputs, and one observation for each filled cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from bnode.data.dynamics.doses import series_doses, settle_doses
from bnode.data.dynamics.holding_out import hold_out
from bnode.data.dynamics.layouts import check_times_are_known, rearrange
from bnode.data.dynamics.record import DosingRecord
from bnode.data.dynamics.roles import assign_roles
from bnode.data.dynamics.rows import name_series, select_rows
from bnode.data.dynamics.table import Floats, Integers, Mask, SeriesTable, as_label, subject
from bnode.data.dynamics.windows import cut_windows, usual_window
from bnode.data.uploads.roles import no_such
from bnode.spec.dynamics.dataset import (
    SECONDS,
    Clock,
    Input,
    Knots,
    SeriesData,
    SeriesInfo,
)
from bnode.spec.dynamics.doses import MAX_LISTED
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.section import FieldError

MAX_INPUT_VALUES = 200_000


class Observations(NamedTuple):
    """Measured values, each array shaped [observation], in order of series and then of time."""

    series: Integers
    times: Floats
    """The time of each since the start of its series."""
    columns: Integers
    """What each observes, as a position in `data.observe`."""
    values: Floats
    sides: Integers
    """1 where the value is only an upper limit, -1 where it is a lower one, and otherwise 0."""
    ranks: Integers
    """How many of its series' doses come before each. That matters at the very time of a dose."""

    def take(self, chosen: Mask | Integers) -> "Observations":
        return Observations(*(cast(Any, part)[chosen] for part in self))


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


def read_series(table: SeriesTable, data: SeriesData, model: SeriesModel) -> Measurements:
    """Reads a table as `data` says, for that model.

    Raises a FieldError for the key of the job that is at fault.
    """
    notes: list[str] = []
    chooses_window = not model.states and "window" not in data.model_fields_set
    table, data = rearrange(table, data)
    table = select_rows(table, data.where, notes)
    record, states = DosingRecord(table), list(model.states)
    asked, (data, measured) = data, assign_roles(table, data, list(model.variables), record, notes)
    check_times_are_known(data)
    data = settle_doses(data, record, states, notes)
    clock, times = Clock(data.time_unit), table.cells[str(data.time)]
    times = times / SECONDS[data.time_unit] if data.time_unit else times
    inputs = {name: _input_cells(name, each, table, measured) for name, each in data.inputs.items()}
    observed = np.column_stack([record.observations(c, measured[c]) for c in data.observe.values()])
    used = np.isfinite([*observed.T, *inputs.values()]).any(axis=0) | record.doses
    names, series = name_series(table, data, used)
    times = record.unwind(series, times, used, notes)
    if data.doses == []:
        record.start_after_dose(data, series, times, observed, inputs, notes)
    seen: Mask = np.isfinite(observed).sum(axis=1) > 0
    record.check_observations(data, observed)
    sides = np.column_stack([_sides(name, table, data) for name in data.observe])
    _check_counts(inputs, record.doses.sum() if data.doses == "table" else 0)
    infos, parts = list[SeriesInfo](), []
    for place, name in enumerate(names):
        rows = np.flatnonzero(used & (series == place))
        rows = rows[times[rows].argsort(kind="stable")]
        if not seen[rows].any():
            notes += [f"Series {name!r} has no observation, and is left out."] * bool(rows.size)
            continue
        start = _start(data, clock, name, times[rows[0]], times[rows[seen[rows]][0]])
        if asked.doses is None and data.doses == []:
            record.check_single_dose(rows, times[rows] - start, subject(name))
        yields = record.doses[rows] & (data.doses == "table")
        knots = {k: _knots(k, name, times[rows], inputs[k][rows], yields, clock) for k in inputs}
        since = {k: Knots(times=list(t - start), values=list(v)) for k, (t, v) in knots.items()}
        row, column = np.nonzero(~np.isnan(observed[rows]))
        info = SeriesInfo(name=name, start=start, end=times[rows[row[-1]]], inputs=since)
        doses, ranks = series_doses(data, record, states, info, rows, times, inputs)
        own = (
            times[rows[row]] - start,
            column,
            observed[rows[row], column],
            sides[rows[row], column],
        )
        parts.append((np.full(len(row), len(infos)), *own, ranks[row]))
        infos.append(info.model_copy(update={"doses": doses}))
    _check_dosed_series(data, infos)
    observations = Observations(*map(np.concatenate, zip(*parts, strict=True)))
    data, held_out = hold_out(data, infos, *observations[:3], has_hidden=model.hidden_states > 0)
    if chooses_window and not any(info.doses for info in infos):
        data = data.model_copy(update={"window": usual_window(*observations.take(~held_out)[:4])})
    if data.window:
        if any(info.doses for info in infos):
            raise FieldError("data.window", "A series with doses is solved whole: remove this.")
        splines = {name for name, each in data.inputs.items() if each.interpolation == "cubic"}
        infos, places, elapsed = cut_windows(
            infos, *observations[:2], held_out, data.window, clock, splines
        )
        observations = observations._replace(series=places, times=elapsed)
    return Measurements(data, infos, observations, held_out, table.sha256, tuple(notes[:20]))


def _input_cells(name: str, each: Input, table: SeriesTable, measured: dict[str, Floats]) -> Floats:
    if each.equals is None:
        return measured[each.column].copy()
    key = f"data.inputs.{name}.equals"
    labels, rows = table.labels(table.columns[each.column], key)
    if each.equals not in labels:
        raise no_such("text", each.equals, labels, key)
    return np.where(rows < 0, np.nan, rows == labels.index(each.equals))


def _sides(name: str, table: SeriesTable, data: SeriesData) -> Integers:
    """For each row, whether and how its observation of `name` is censored."""
    if name not in data.censored:
        return np.zeros(len(table), np.int64)
    column = table.column(data.censored[name], key := f"data.censored.{name}")
    cells = np.nan_to_num(table.cells[column.name])
    if column.type not in ("number", "boolean") or not np.isin(cells, (-1, 0, 1)).all():
        message = "1 for a value that is an upper limit, -1 for a lower limit, and otherwise 0"
        raise FieldError(key, f"Column {column.name!r} must hold {message}: fix it.")
    return cells.astype(np.int64)


def _check_counts(inputs: dict[str, Floats], doses: int) -> None:
    if sum(np.isfinite(cells).sum() for cells in inputs.values()) > MAX_INPUT_VALUES:
        message = f"They may have {MAX_INPUT_VALUES:,} values in all: leave repeated ones empty."
        raise FieldError("data.inputs", message)
    if doses > MAX_LISTED:
        message = f"A table may have {MAX_LISTED:,} rows of doses: write repeats with ADDL and II."
        raise FieldError("data.dataset", message)


def _check_dosed_series(data: SeriesData, infos: Sequence[SeriesInfo]) -> None:
    names = dict.fromkeys(info.name for info in infos)
    for dose in data.doses if isinstance(data.doses, list) else ():
        if dose.series is not None and as_label(dose.series) not in names:
            raise no_such("series", as_label(dose.series), list(names), "data.doses")


def _start(data: SeriesData, clock: Clock, series: str, first: float, first_seen: float) -> float:
    listed = data.doses if isinstance(data.doses, list) else ()
    own = (it.time for it in listed if it.series is None or as_label(it.series) == series)
    first = min([first, *(clock.read(time, "data.doses") for time in own if time is not None)])
    start = first if data.start is None else clock.read(data.start, "data.start")
    if start > first_seen:
        message = f"{subject(series)} is observed at {clock.show(first_seen)}: start no later."
        raise FieldError("data.start", message)
    return start


def _knots(
    name: str, series: str, times: Floats, values: Floats, is_dose: Mask, clock: Clock
) -> tuple[Floats, Floats]:
    """An input's curve. A dose may have a value of its own, beside the series' at that time."""
    filled = ~np.isnan(values)
    first_doses = np.zeros_like(filled)
    first_doses[np.flatnonzero(filled & is_dose)[np.unique(times[filled & is_dose], True)[1]]] = (
        True
    )
    others = filled & ~is_dose
    kept = others | (first_doses & ~np.isin(times, times[others]))
    times, values = times[kept], values[kept]
    if not len(times):
        message = f"{subject(series)} has no value of it: give one in at least one row."
        raise FieldError(f"data.inputs.{name}", message)
    if (clashes := np.flatnonzero((np.diff(times) == 0) & (np.diff(values) != 0))).size:
        raise FieldError(
            f"data.inputs.{name}",
            f"{subject(series)} has two values of it at {clock.show(times[clashes[0]])}: keep "
            "one. For a jump, set its interpolation to previous. For separate runs, set "
            "data.series.",
        )
    firsts = np.unique(times, return_index=True)[1][: len(times) if np.ptp(values) else 1]
    return times[firsts], values[firsts]
