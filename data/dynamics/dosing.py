"""A dosing record in NONMEM's layout, in which some rows are doses and not observations.

A dose is not given to the model's states. A record is therefore read only if an initial value can
stand for its doses: one for each series, at its start.
"""

from collections.abc import Iterator

import numpy as np

from bnode.data.dynamics.table import Floats, Integers, Mask, SeriesTable
from bnode.spec.dynamics.dataset import SeriesData
from bnode.spec.section import FieldError

MEASUREMENT_COLUMNS = ("DV", "CONC", "CP")
# In order of preference, the columns that say what an observation is of.
KIND_COLUMNS = ("DVID", "YTYPE", "CMT")
CENSORING_COLUMNS = ("CENS", "BLQ", "BQL")
DOSE_FEATURES = {
    "ADDL": "repeated doses",
    "SS": "doses at steady state",
    **dict.fromkeys(("RATE", "DUR", "TINF"), "infusions"),
}
COLUMNS = ("EVID", "MDV", "AMT", "II", *KIND_COLUMNS, *CENSORING_COLUMNS, *DOSE_FEATURES)
# Values of EVID. Every other one is a dose of some kind.
OBSERVATION, OTHER_EVENT = 0, 2

DOSE_FIX = (
    "A job takes one dose for each series, at its start, through an `initial` such as `amt / V`. "
    "Keep only such doses, or remove the dose rows and give a rate of dosing in data.inputs."
)


class DosingRecord:
    """Marks the doses of a table. If it is no dosing record, no row is marked or refused."""

    def __init__(self, table: SeriesTable) -> None:
        self._table, names = table, {name.upper(): name for name in table.columns}
        self._measurement = next((names[k] for k in MEASUREMENT_COLUMNS if k in names), None)
        is_record = "EVID" in names or "MDV" in names or ("AMT" in names and self._measurement)
        self.columns = {key: names[key] for key in COLUMNS if is_record and key in names}
        """The table's own spelling of each column that describes rows, by its standard name."""
        kinds, dosed = self._numbers("EVID"), self._numbers("AMT") != 0
        self._unmeasured: Mask = self._numbers("MDV") != 0
        self.events: Mask = kinds != OBSERVATION
        """The rows that observe nothing."""
        self.doses: Mask = self.events & (kinds != OTHER_EVENT)
        # An amount in every row is a constant of its series, and marks no row.
        if "EVID" not in self.columns and not dosed.all():
            self.doses = dosed
            if self._measurement:
                self._unmeasured |= dosed & (table.cells[self._measurement] == 0)
        if self.columns and (flags := table.columns.get("C")) and "C" in (flags.values or ()):
            commented_out = table.cells["C"] == (flags.values or ()).index("C")
            self.events, self.doses = self.events | commented_out, self.doses & ~commented_out
        self._features = {key: self._numbers(key) != 0 for key in DOSE_FEATURES}

    def observations(self, column: str, cells: Floats) -> Floats:
        """The cells of an observed column, with none in the rows that are not observations."""
        is_other = self._measurement not in (None, column) and column in self._table.columns
        return np.where(self.events if is_other else self.without_value, np.nan, cells)

    @property
    def without_value(self) -> Mask:
        return self.events | self._unmeasured

    def notes(self, data: SeriesData, early: int) -> Iterator[str]:
        """What to tell the user. `early` counts the observations from just before a dose."""
        inputs = {each.column for each in data.inputs.values()}
        if self.doses.any() and self.columns.get("AMT") not in inputs:
            yield (
                "The table's doses are not given to the model. To use their amounts, list that "
                "column in data.inputs and name it in an `initial`."
            )
        if early:
            yield (
                f"Observations at the time of a dose, in rows above it, are left out ({early:,} in "
                "all): they were made before the dose, and a series starts after it."
            )

    def check_observations(self, data: SeriesData, seen: Mask) -> None:
        """Raises a FieldError unless the rows `seen` hold observations that are plain and alike."""
        if self.columns and not seen.any():
            raise FieldError("data.observe", "The dosing record marks every row as no observation.")
        for key in CENSORING_COLUMNS:
            if censored := np.count_nonzero(self._numbers(key)[seen]):
                raise FieldError(
                    "data.dataset",
                    f"Column {self.columns[key]!r} marks {censored:,} observations as censored, "
                    "and they would be fitted as if measured: remove them, or mark them in MDV.",
                )
        name = next((self.columns[key] for key in KIND_COLUMNS if key in self.columns), None)
        if name and data.variable is None and len(data.observe) == 1:
            kinds = self._table.cells[name][seen]
            if (count := len(np.unique(kinds[~np.isnan(kinds)]))) > 1:
                raise FieldError(
                    "data.variable",
                    f"Column {name!r} says that the observations are of {count} different things: "
                    "name it here, set data.value, and observe its values in data.observe.",
                )

    def check_doses(self, rows: Integers, since_start: Floats, subject: str) -> None:
        """Raises a FieldError unless the series in `rows` has one dose at most, at its start."""
        doses, times = rows[self.doses[rows]], since_start[self.doses[rows]]
        for key, feature in DOSE_FEATURES.items():
            if self._features[key][doses].any():
                message = f"{subject} has {feature}, by column {self.columns[key]!r}. {DOSE_FIX}"
                raise FieldError("data.dataset", message)
        if len(doses) > 1:
            message = (
                f"{subject} has {len(doses):,} doses or resets. {DOSE_FIX} For several subjects,"
            )
            raise FieldError("data.dataset", f"{message} set data.series.")
        if times.any():
            when = f"{abs(times[0]):g} {'after' if times[0] > 0 else 'before'} its start"
            raise FieldError("data.dataset", f"{subject} has a dose or reset {when}. {DOSE_FIX}")

    def around_dose(self, series: Integers, times: Floats) -> tuple[Mask, Mask]:
        """The other rows at the time of their series' dose: those above it, and those below."""
        rows, dose_rows = np.arange(len(series)), np.full(series.max() + 2, -1)
        dose_rows[series[self.doses]] = rows[self.doses]
        own = dose_rows[series]
        coincide = (own >= 0) & (times == times[own])
        return coincide & (rows < own), coincide & (rows > own)

    def _numbers(self, key: str) -> Floats:
        """A standard column's cells, with 0 for a missing cell or an absent column."""
        if key not in self.columns:
            return np.zeros(len(self._table))
        column = self._table.column(self.columns[key], "data.dataset")
        if column.type not in ("number", "boolean"):
            message = f"Column {column.name!r} of a dosing record must hold numbers: fix it."
            raise FieldError("data.dataset", message)
        return np.nan_to_num(self._table.cells[column.name])
