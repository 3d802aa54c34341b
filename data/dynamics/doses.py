"""Reads a series' doses, from the rows of a dosing record or from the list in a spec."""

from collections.abc import Sequence

import numpy as np

from bnode.data.dynamics.record import DOSE, OTHER_EVENT, RESET, RESET_AND_DOSE, DosingRecord
from bnode.data.dynamics.table import Floats, Integers, as_label, subject
from bnode.spec.document import Document
from bnode.spec.dynamics.dataset import Clock, SeriesData, SeriesInfo, place_doses
from bnode.spec.dynamics.doses import MODELLED, Dose
from bnode.spec.section import FieldError

MODELLED_RATE, MODELLED_DURATION = -1, -2
# Older files of nlmixr write a bolus into compartment n as the EVID 100 n + 1.
CLASSIC_CODES = range(101, 10_000, 100)
OTHER_CODES = {5: "replaces a state", 6: "multiplies a state", 7: "is a dose for a transit model"}


class _UnsupportedError(ValueError):
    """What is wrong with a row, as the words that follow "has"."""


def settle_doses(
    data: SeriesData, record: DosingRecord, states: Sequence[str], notes: list[str]
) -> SeriesData:
    """Fills in `doses`. A record's go to the states, unless the job reads their amounts itself."""
    is_input = record.columns.get("AMT") in {each.column for each in data.inputs.values()}
    doses = data.doses
    if doses is None:
        doses = "table" if record.doses.any() and states and not is_input else []
    if doses and not states:
        raise FieldError("data.doses", "Doses go into states: give the model some.")
    if doses == "table" and not record.doses.any():
        message = (
            "The table has no dose in NONMEM's layout, with AMT and EVID: list the doses here."
        )
        raise FieldError("data.doses", message)
    if doses != "table" and record.doses.any() and not is_input:
        notes.append("The table's doses are not given to the model.")
    if doses == "table" and "CMT" in record.columns and _names_of_compartments(record) is None:
        _check_switches(record)
    return data.model_copy(update={"doses": doses})


def series_doses(
    data: SeriesData,
    record: DosingRecord,
    states: Sequence[str],
    series: SeriesInfo,
    rows: Integers,
    times: Floats,
    inputs: dict[str, Floats],
) -> tuple[list[Dose], Integers]:
    """The doses of the series in `rows`, and how many of them come before each of those rows."""
    clock = Clock(data.time_unit)
    if isinstance(listed := data.doses, list):
        own = [it for it in listed if it.series is None or as_label(it.series) == series.name]
        doses = place_doses(own, states, clock, series.start, "data.doses")
        elapsed = np.array([dose.elapsed for dose in doses])
        return doses, elapsed.searchsorted(times[rows] - series.start, side="right")
    doses = []
    for row in rows[record.doses[rows]].tolist():
        time = times[row] - series.start
        try:
            if time < 0:
                raise _UnsupportedError("a dose before data.start")
            cells = {name: float(cells[row]) for name, cells in inputs.items()}
            own_inputs = _differing(cells, series, time)
            doses.append(Dose(time=time, inputs=own_inputs, **_read_dose(record, row, states)))
        except _UnsupportedError as error:
            where = f"{subject(series.name)} has, at {data.time} = {clock.show(times[row])},"
            message = f"{where} {error}: change that row, or leave it out with data.where."
            raise FieldError("data.dataset", message) from None
    return doses, record.doses[rows].cumsum()


def _differing(cells: dict[str, float], series: SeriesInfo, time: float) -> dict[str, float]:
    """Those of a dose's cells that are not the series' own inputs at its time."""
    curves = ((name, series.inputs[name]) for name, cell in cells.items() if not np.isnan(cell))
    return {n: cells[n] for n, it in curves if cells[n] != np.interp(time, it.times, it.values)}


def _read_dose(record: DosingRecord, row: int, states: Sequence[str]) -> Document:
    code, steady = record.codes[row], record.numbers("SS")[row]
    if code == RESET:
        return {"state": states[0], "reset": True}
    if code not in (DOSE, RESET_AND_DOSE) and code not in CLASSIC_CODES:
        meaning = f", which {OTHER_CODES[int(code)]} and" if code in OTHER_CODES else ", which"
        raise _UnsupportedError(f"EVID {code:g}{meaning} is not supported")
    if steady not in (0, 1, 2):
        raise _UnsupportedError(f"SS {steady:g}, which is not supported")
    amount, interval, repeats = (float(record.numbers(key)[row]) for key in ("AMT", "II", "ADDL"))
    for key, value in (("AMT", amount), ("II", interval), ("ADDL", repeats)):
        if value < 0:
            raise _UnsupportedError(f"{key} {value:g}, which is below 0")
    if repeats % 1 or repeats > 1e9:
        raise _UnsupportedError(f"ADDL {repeats:g}, which is no count of doses")
    pace = _read_pace(record, row)
    is_constant = steady and not amount and "rate" in pace
    if not interval and (repeats or (steady and not is_constant)):
        raise _UnsupportedError(f"{'ADDL' if repeats else 'SS'} with no interval in II")
    return pace | {
        "amount": amount,
        "state": _read_state(record, row, states),
        "interval": None if is_constant else interval or None,
        "repeats": 0 if is_constant else int(repeats),
        "steady_state": bool(steady),
        "reset": bool(code == RESET_AND_DOSE or steady == 1),
    }


def _read_pace(record: DosingRecord, row: int) -> Document:
    rate = float(record.numbers("RATE")[row])
    duration = float(record.numbers("DUR")[row] or record.numbers("TINF")[row])
    if duration < 0:
        raise _UnsupportedError(f"a duration of {duration:g}, which is below 0")
    if rate > 0 and duration:
        # Some files give both, for programs that read only one of them.
        if not np.isclose(rate * duration, record.numbers("AMT")[row], rtol=0.01):
            raise _UnsupportedError("a RATE and a duration that do not multiply to its AMT")
        return {"rate": rate}
    if duration and rate != MODELLED_RATE:
        return {"duration": duration}
    if rate in (MODELLED_RATE, MODELLED_DURATION):
        return {"rate" if rate == MODELLED_RATE else "duration": MODELLED}
    if rate < 0:
        raise _UnsupportedError(f"RATE {rate:g}, which is not supported")
    return {"rate": rate} if rate else {}


def _read_state(record: DosingRecord, row: int, states: Sequence[str]) -> str:
    if (code := record.codes[row]) in CLASSIC_CODES:
        number = code // 100
    elif (names := _names_of_compartments(record)) is not None:
        cell = record.table.cells[record.columns["CMT"]][row]
        name = "1" if np.isnan(cell) else names[int(cell)]
        if name in states:
            return name
        if not name.isdecimal():
            raise _UnsupportedError(f"CMT {name!r:.60}, which is the name of no state")
        number = int(name)
    else:
        number = record.numbers("CMT")[row] or 1
        for key in () if "CMT" in record.columns else ("ADM", "ADMID"):
            if (way := record.numbers(key)[row]) > 1:
                raise _UnsupportedError(f"{key} {way:g}, and only CMT can say where a dose goes")
    if number not in range(1, len(states) + 1):
        raise _UnsupportedError(f"a dose into compartment {number:g}, of {len(states)} states")
    return states[int(number) - 1]


def _names_of_compartments(record: DosingRecord) -> Sequence[str] | None:
    """The texts of the column CMT, if it holds texts."""
    return record.table.columns[record.columns["CMT"]].values if "CMT" in record.columns else None


def _check_switches(record: DosingRecord) -> None:
    if (record.numbers("CMT")[record.doses | (record.codes == OTHER_EVENT)] < 0).any():
        message = "A CMT below 0 switches a compartment off, which is not supported: use a reset."
        raise FieldError("data.dataset", message)
