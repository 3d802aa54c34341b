"""Which of a table's columns hold the times, the series, the observations and the inputs."""

import re
from collections.abc import Sequence

import numpy as np

from bnode.data.dynamics.record import DosingRecord
from bnode.data.dynamics.table import MAX_CELLS, Floats, SeriesTable
from bnode.data.files import quoted
from bnode.data.uploads.description import Column
from bnode.data.uploads.grouping import TIME_NAME
from bnode.data.uploads.roles import no_such
from bnode.spec.dynamics.dataset import SeriesData, name_for, named_after
from bnode.spec.section import FieldError

UNNAMED = re.compile(r"column_\d+")
MAX_COLUMNS = 50
MIN_ROWS_OF_A_RUN = 2
RUN_NAME = re.compile(
    r"(.*[ _.])?(series|run|experiment|trial|batch|replicate|subject|patient|id)"
    r"([ _.]?(id|no|number))?",
    re.IGNORECASE,
)


def assign_roles(
    table: SeriesTable,
    data: SeriesData,
    variables: Sequence[str],
    record: DosingRecord,
    notes: list[str],
) -> tuple[SeriesData, dict[str, Floats]]:
    """The roles in full, and the cells of all that can be observed or be an input.

    In a long table, each variable becomes a column that is empty in the other variables' rows.
    """
    time = table.column(data.time or _default_time(table).name, "data.time")
    if time.type not in ("number", "date"):
        message = f"Column {time.name!r} holds neither numbers nor dates: name another, or fix it."
        raise FieldError("data.time", message)
    if data.time_unit and time.type != "date":
        raise FieldError("data.time_unit", f"This is for dates, and {time.name!r} holds numbers.")
    unit = (data.time_unit or "days") if time.type == "date" else None
    data = data.model_copy(update={"time": time.name, "time_unit": unit})
    data = _with_roles_of_record(table, data, record)
    _check_distinct(table, data)
    left = [c for c in table.columns.values() if c.name != data.time]
    measured = {c.name: table.cells[c.name] for c in left if c.type in ("number", "boolean")}
    inputs = {each.column for each in data.inputs.values()}
    taken = inputs.union(record.columns.values(), data.series_columns, data.censored.values())
    usual = [name for name in measured if name not in taken and _is_measurement(table, name)]
    if data.variable is not None:
        value = _value_column(table, data, [record.measurement] if record.measurement else usual)
        data = data.model_copy(update={"value": value})
        pivoted = _pivot_variables(table, data, record, notes)
        measured, usual = measured | pivoted, [name for name in pivoted if name not in inputs]
    elif data.value is not None:
        raise FieldError("data.value", "This is for a long table: set data.variable too.")
    notes += _check_unnamed_groups(table.take(~record.without_value), data)
    observable = {name: it for name, it in measured.items() if name not in data.series_columns}
    observe = data.observe or _default_observed(variables, observable, usual, notes)
    for name, column in observe.items():
        _check_measured(table, observable, column, f"data.observe.{name}")
    for name, each in data.inputs.items():
        if each.equals is None:
            _check_measured(table, measured, each.column, f"data.inputs.{name}")
        else:
            table.column(each.column, f"data.inputs.{name}")
    censored = _censored(data, observe, record)
    return data.model_copy(update={"observe": observe, "censored": censored}), measured


def _with_roles_of_record(table: SeriesTable, data: SeriesData, record: DosingRecord) -> SeriesData:
    """In a dosing record, ID tells subjects apart, and DVID what is observed in DV."""
    roles = {}
    if "ID" in record.columns and "series" not in data.model_fields_set:
        roles["series"] = record.columns["ID"]
    no_columns = data.observe and table.columns.keys().isdisjoint(data.observe.values())
    if no_columns and record.kind_column and "variable" not in data.model_fields_set:
        cells = table.labels(table.columns[record.kind_column], "data.variable")[0]
        roles |= {"variable": record.kind_column} if set(cells) & set(data.observe.values()) else {}
    return data.model_copy(update=roles)


def _censored(data: SeriesData, observe: dict[str, str], record: DosingRecord) -> dict[str, str]:
    for name in data.censored.keys() - observe.keys():
        raise no_such("observed name", name, list(observe), "data.censored")
    if data.censored or not record.numbers("CENS").any():
        return data.censored
    return {name: record.columns["CENS"] for name, it in observe.items() if record.holds(it)}


def _default_time(table: SeriesTable) -> Column:
    dates = [column for column in table.columns.values() if column.type == "date"]
    found = dates or [c for c in table.columns.values() if TIME_NAME.fullmatch(c.name)]
    if len(found) != 1:
        listed = quoted((column.name for column in found or table.columns.values()), 30)
        raise FieldError(
            "data.time",
            f"Say which column holds the times: one of {listed}. If none does, give "
            "data.time_step. If each variable has its own, give data.times.",
        )
    return found[0]


def _check_distinct(table: SeriesTable, data: SeriesData) -> None:
    roles: dict[str, str] = {}
    named = [("time", data.time), *(("series", name) for name in data.series_columns)]
    for role, name in [*named, ("variable", data.variable), ("value", data.value)]:
        if name is not None:
            table.column(name, f"data.{role}")
            if roles.setdefault(name, role) != role:
                raise FieldError(f"data.{role}", f"{name!r} is data.{roles[name]}: name another.")


def _is_measurement(table: SeriesTable, name: str) -> bool:
    """Whether a column is neither empty nor of row names, which R leaves unnamed."""
    unnamed = UNNAMED.fullmatch(name) and not all(map(UNNAMED.fullmatch, table.columns))
    empty = np.isnan(table.cells[name]).all() and not table.columns[name].problem
    return not (unnamed or table.columns[name].identifies or empty)


def _value_column(table: SeriesTable, data: SeriesData, usual: Sequence[str]) -> str:
    found = [data.value] if data.value else [name for name in usual if name != data.variable]
    if len(found) != 1 or table.column(found[0], "data.value").type != "number":
        raise FieldError("data.value", "Name the column of numbers that holds the measurements.")
    return found[0]


def _pivot_variables(
    table: SeriesTable, data: SeriesData, record: DosingRecord, notes: list[str]
) -> dict[str, Floats]:
    column, values = table.columns[str(data.variable)], table.cells[str(data.value)]
    names, rows = table.labels(column, "data.variable")
    if (~np.isnan(values[(rows < 0) & ~record.without_value])).any():
        message = f"Column {column.name!r} has no value in {column.first_missing}: fill it in."
        raise FieldError("data.variable", message)
    if len(names) * len(rows) > MAX_CELLS:
        message = f"Column {column.name!r} names {len(names):,} variables: upload fewer of them."
        raise FieldError("data.variable", message)
    counts = np.bincount(rows[rows >= 0])
    if lone := [name for name, count in zip(names, counts, strict=True) if count == 1]:
        notes.append(f"In {column.name!r}, {quoted(lone, 10)} stands once: check its spelling.")
    return {name: np.where(rows == place, values, np.nan) for place, name in enumerate(names)}


def _default_observed(
    states: Sequence[str], measured: dict[str, Floats], usual: list[str], notes: list[str]
) -> dict[str, str]:
    if states:
        folded = {name_for(column).casefold(): column for column in measured}
        found = {s: s if s in measured else folded.get(s.casefold()) for s in states}
        observe = {state: column for state, column in found.items() if column}
        # States such as s and S may differ in case alone, and one column is not both.
        observe = {
            s: column for s, column in observe.items() if s == column or column not in states
        }
    else:
        try:
            observe = named_after(usual)
        except FieldError as error:
            raise error.under("data.observe") from None
    if not observe:
        listed = quoted(measured, 30) or "none"
        message = f"Say which column observes which state, as in {{x: COLUMN}}. There are: {listed}"
        raise FieldError("data.observe", f"{message}.")
    if unused := [column for column in usual if column not in observe.values()]:
        notes.append(
            f"No state is named after {quoted(unused, 30)}, which is left out. Set "
            "data.observe to choose the columns yourself."
        )
    return observe


def _check_measured(table: SeriesTable, measured: dict[str, Floats], name: str, key: str) -> None:
    if name in table.columns:
        table.columns[name].check_readable(key)
    if name in table.columns and name not in measured:
        raise FieldError(key, f"Column {name!r} has another role, or no numbers: name another.")
    if name not in measured:
        raise no_such("column", name, list(measured), key)
    if np.isnan(measured[name]).all():
        raise FieldError(key, f"Column {name!r} is empty: name another.")


def _check_unnamed_groups(table: SeriesTable, data: SeriesData) -> list[str]:
    """Raises a FieldError that asks for the role of a column that seems to tell runs apart.

    A job that writes the role's key as null has answered, and gets a note in place of the error.
    """
    taken = {data.time, *data.series_columns, data.variable, data.value, *data.observe.values()}
    taken |= {each.column for each in data.inputs.values()}.union(data.censored.values())
    unused = [each for each in table.columns.values() if each.name not in taken][:MAX_COLUMNS]
    return _check_shared_times(table, data, unused) or _check_joined_runs(table, data, unused)


def _check_shared_times(
    table: SeriesTable, data: SeriesData, unused: Sequence[Column]
) -> list[str]:
    """Rows of one time are taken for replicates only if the job says so."""
    names = data.time, *data.series_columns, data.variable
    keys = np.array([table.cells[name] for name in names if name])
    rows = np.flatnonzero(~np.isnan(keys).any(axis=0))
    _, moments, repeats = np.unique(keys[:, rows], axis=1, return_inverse=True, return_counts=True)
    if len(repeats) == len(rows):
        return []
    for column in unused:
        cells = table.cells[column.name][rows]
        kinds, groups = np.unique(cells, return_inverse=True)
        parted = len(np.unique(moments.ravel() * len(kinds) + groups)) > len(repeats)
        if parted and len(kinds) < len(rows) and _names_groups(column, kinds, repeats.max()):
            found = (
                f"Rows with the same time differ in {column.name!r}. If that names separate runs, "
                "set data.series to it; if it names what was measured, data.variable."
            )
            role = "series" if data.series is None else "variable"
            if role not in data.model_fields_set:
                raise FieldError("data", f"{found} For replicates, set data.{role} to null.")
            return [f"{found} As it is, they are taken for replicates."]
    return []


def _names_groups(column: Column, kinds: Floats, most_at_a_time: int) -> bool:
    """Whether a column labels runs. A measurement has more values than one time has rows."""
    numbers_runs = len(kinds) <= most_at_a_time and not np.isnan(kinds).any()
    return column.type == "text" or column.identifies or numbers_runs


def _check_joined_runs(table: SeriesTable, data: SeriesData, unused: Sequence[Column]) -> list[str]:
    if data.series is not None:
        return []
    for column in unused:
        count = _count_runs(column, table.cells[column.name], table.cells[str(data.time)])
        if count > 1:
            found = f"Column {column.name!r} looks like the label of {count:,} separate runs."
            if "series" not in data.model_fields_set:
                fix = "Name it here, or give null to fit all rows as one series."
                raise FieldError("data.series", f"{found} {fix}")
            return [f"{found} They are joined into one series, with one initial state."]
    return []


def _count_runs(column: Column, cells: Floats, times: Floats) -> int:
    """The runs that a column labels. 0 for sparse remarks, and conditions that come and go."""
    filled = ~np.isnan(cells)
    kinds, sizes = np.unique(cells[filled], return_counts=True)
    if filled.mean() <= 0.5 or np.median(sizes) < MIN_ROWS_OF_A_RUN:
        return 0
    if RUN_NAME.fullmatch(column.name) and (column.values or column.type == "number"):
        return len(kinds)
    numbered = column.type == "number" and np.array_equal(kinds, 1 + np.arange(len(kinds)))
    orders = cells[filled], cells[filled][times[filled].argsort(kind="stable")]
    unbroken = any(np.count_nonzero(np.diff(order)) < len(kinds) for order in orders)
    return len(kinds) if unbroken and (column.values or numbered) else 0
