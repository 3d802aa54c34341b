"""A dosing record in NONMEM's layout: which rows are doses, and which are observations."""

import numpy as np

from bnode.data.dynamics.table import Floats, Integers, Mask, SeriesTable
from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.section import FieldError

MEASUREMENT_COLUMNS = ("DV", "CONC", "CP")
# In order of preference, the columns that say what an observation is of.
KIND_COLUMNS = ("DVID", "YTYPE", "CMT")
# These mark a value as censored, but unlike CENS they do not promise that its cell is the limit.
BELOW_LIMIT_COLUMNS = ("BLQ", "BQL")
DOSE_FEATURES = {
    "ADDL": "repeated doses",
    "SS": "doses at steady state",
    **dict.fromkeys(("RATE", "DUR", "TINF"), "infusions"),
}
COLUMNS = (
    *("ID", "EVID", "MDV", "AMT", "II", "CENS", "LIMIT", "ADM", "ADMID"),
    *(*KIND_COLUMNS, *BELOW_LIMIT_COLUMNS, *DOSE_FEATURES),
)
# Values of EVID.
OBSERVATION, DOSE, OTHER_EVENT, RESET, RESET_AND_DOSE = range(5)

DOSE_FIX = (
    "An input or a model with no states takes only one dose, at the start of a series. Give the "
    "model states, take the amounts out of data.inputs, and the doses go into those states."
)


class DosingRecord:
    """Marks the doses of a table. If it is no dosing record, no row is marked or refused."""

    def __init__(self, table: SeriesTable) -> None:
        self.table, names = table, {name.upper(): name for name in table.columns}
        measurement = next((names[k] for k in MEASUREMENT_COLUMNS if k in names), None)
        is_record = "EVID" in names or "MDV" in names or ("AMT" in names and measurement)
        self.measurement = measurement if is_record else None
        """The column of observations."""
        self.columns = {key: names[key] for key in COLUMNS if is_record and key in names}
        """The table's own spelling of each column that describes rows, by its standard name."""
        self._cache: dict[str, Floats] = {}
        self.codes, dosed = self.numbers("EVID"), self.numbers("AMT") != 0
        """The EVID of each row."""
        if "EVID" in self.columns:
            self.codes = np.where(np.isnan(table.cells[names["EVID"]]), dosed, self.codes)
        self._unmeasured: Mask = self.numbers("MDV") != 0
        self._events: Mask = self.codes != OBSERVATION
        # An amount in every row is a constant of its series, and marks no row.
        if "EVID" not in self.columns and not dosed.all():
            self.codes = (dosed | (self.numbers("SS") != 0)).astype(np.float64)
            if self.measurement:
                is_blank = np.nan_to_num(table.cells[self.measurement]) == 0
                self._unmeasured |= (self.codes != 0) & is_blank
        if self.columns and (flags := table.columns.get("C")) and "C" in (flags.values or ()):
            commented_out = table.cells["C"] == (flags.values or ()).index("C")
            self._events |= commented_out
            self.codes = np.where(commented_out, OBSERVATION, self.codes)
        self.doses: Mask = ~np.isin(self.codes, (OBSERVATION, OTHER_EVENT))
        """The rows that give a dose, reset the states, or have a code that is not known."""

    def numbers(self, key: str) -> Floats:
        """A standard column's cells, with 0 for a missing cell or an absent column."""
        if key not in self._cache:
            self._cache[key] = np.zeros(len(self.table))
            if key in self.columns:
                column = self.table.column(self.columns[key], "data.dataset")
                if column.type not in ("number", "boolean") and column.missing < len(self.table):
                    message = (
                        f"Column {column.name!r} of a dosing record must hold numbers: fix it."
                    )
                    raise FieldError("data.dataset", message)
                self._cache[key] = np.nan_to_num(self.table.cells[column.name])
        return self._cache[key]

    def observations(self, column: str, cells: Floats) -> Floats:
        """The cells of an observed column, with none in the rows that are not observations."""
        return np.where(self.without_value if self.holds(column) else self._events, np.nan, cells)

    @property
    def without_value(self) -> Mask:
        return self._events | self._unmeasured

    @property
    def kind_column(self) -> str | None:
        """The column that says what each observation is of."""
        return next((self.columns[key] for key in KIND_COLUMNS if key in self.columns), None)

    def holds(self, column: str) -> bool:
        """Whether an observed column, or variable of a long table, is the record's measurement."""
        return self.measurement in (None, column) or column not in self.table.columns

    def check_observations(self, data: SeriesData, observed: Floats) -> None:
        """Raises a FieldError unless the job reads the cells `observed`, [row, name], rightly."""
        filled = np.isfinite(observed)
        exact = [self.holds(it) and name not in data.censored for name, it in data.observe.items()]
        seen, taken_as_exact = filled.any(axis=1), (filled & exact).any(axis=1)
        if self.columns and not seen.any():
            raise FieldError("data.observe", "The dosing record marks every row as no observation.")
        for key in ("CENS", *BELOW_LIMIT_COLUMNS):
            if censored := np.count_nonzero(self.numbers(key)[taken_as_exact]):
                raise FieldError(
                    "data.censored",
                    f"Column {self.columns[key]!r} marks {censored:,} observations as censored. If "
                    "their cells hold the limit, name that column here, by what is observed. If "
                    "not, write the limit into them, or leave them out with data.where.",
                )
        if (
            "LIMIT" in self.columns
            and np.isfinite(self.table.cells[self.columns["LIMIT"]][seen]).any()
        ):
            message = "gives observations a second limit, which is not supported: empty it."
            raise FieldError("data.dataset", f"Column {self.columns['LIMIT']!r} {message}")
        if (name := self.kind_column) and data.variable is None and len(data.observe) == 1:
            kinds = self.table.cells[name][seen]
            if (count := len(np.unique(kinds[~np.isnan(kinds)]))) > 1:
                raise FieldError(
                    "data.variable",
                    f"Column {name!r} says that the observations are of {count} different things: "
                    "name it here, and observe its values in data.observe.",
                )

    def unwind(self, series: Integers, times: Floats, used: Mask, notes: list[str]) -> Floats:
        """The times, where a clock that starts anew at a reset goes on from the row above."""
        resets, times = np.isin(self.codes, (RESET, RESET_AND_DOSE)), times.copy()
        restarted = False
        for place in np.unique(series[resets & used]):
            rows = np.flatnonzero(used & (series == place))
            falls = -np.diff(times[rows], prepend=times[rows[0]]).clip(max=0)
            # Times that also fall elsewhere, or only after the last observation, are just unsorted.
            back = np.flatnonzero(falls)
            if len(back) and resets[rows[back]].all() and not self._events[rows[back[-1] :]].all():
                times[rows] = np.maximum.accumulate(times[rows] + falls.cumsum())
                restarted = True
        if restarted:
            notes.append(
                "The time starts anew at a reset. It is counted on from the row above instead, in "
                "the rates, the report and forecasts."
            )
        return times

    def start_after_dose(
        self,
        data: SeriesData,
        series: Integers,
        times: Floats,
        observed: Floats,
        inputs: dict[str, Floats],
        notes: list[str],
    ) -> None:
        """For a dose that an initial state stands for, empties the cells that belong before it."""
        rows, dose_rows = np.arange(len(series)), np.full(series.max() + 2, -1)
        dose_rows[series[self.doses][::-1]] = rows[self.doses][::-1]
        own = dose_rows[series]
        coincide = (own >= 0) & (times == times[own]) & (rows != own)
        if early := np.isfinite(observed[coincide & (rows < own)]).sum():
            notes.append(
                f"Observations at the time of a dose, in rows above it, are left out ({early:,} in "
                "all): they were made before the dose, and a series starts after it."
            )
        observed[coincide & (rows < own)] = np.nan
        for name, each in data.inputs.items():
            if each.column == self.columns.get("AMT"):  # Beside a dose, 0 is no second value.
                inputs[name][coincide] = np.nan

    def check_single_dose(self, rows: Integers, since_start: Floats, subject: str) -> None:
        """Raises a FieldError unless the series in `rows` has one dose at most, at its start."""
        doses, times = rows[self.doses[rows]], since_start[self.doses[rows]]
        for key, feature in DOSE_FEATURES.items():
            if self.numbers(key)[doses].any():
                message = f"{subject} has {feature}, by column {self.columns[key]!r}. {DOSE_FIX}"
                raise FieldError("data.dataset", message)
        if len(doses) > 1:
            message = f"{subject} has {len(doses):,} doses or resets. {DOSE_FIX}"
            raise FieldError("data.dataset", message)
        if times.any():
            when = f"{abs(times[0]):g} {'after' if times[0] > 0 else 'before'} its start"
            raise FieldError("data.dataset", f"{subject} has a dose or reset {when}. {DOSE_FIX}")
