"""Which of a table's rows a job uses, and the series to which each belongs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bnode.data.dynamics.record import DosingRecord
from bnode.data.dynamics.table import Floats, Integers, Mask, SeriesTable
from bnode.data.uploads.description import Column
from bnode.spec.dynamics.condition import COMPARISONS, QUOTED, parse_condition
from bnode.spec.dynamics.dataset import Clock, SeriesData, name_for
from bnode.spec.dynamics.expression import Call, Name, Node, Number, arity, mistake
from bnode.spec.section import FieldError, did_you_mean

MAX_SERIES = 2000
SEPARATOR = "/"
"""Stands between the cells in the name of a series that has several columns."""
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
    **{"==": np.equal, "!=": np.not_equal, "and": np.logical_and, "or": np.logical_or},
    "not": np.logical_not,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log")},
    **{"min": np.minimum, "max": np.maximum},
}


def select_rows(table: SeriesTable, where: str | None, notes: list[str]) -> SeriesTable:
    """The rows that meet the condition `where`. Raises a FieldError if it is wrong."""
    if where is None:
        return table
    try:
        with np.errstate(all="ignore"):
            meets = _Condition(table, where).value(parse_condition(where))
    except FieldError as error:
        raise error.under("data.where") from None
    if not (kept := np.broadcast_to(meets, len(table)).astype(bool)).any():
        raise FieldError("data.where", "No row meets this condition: widen it.")
    if (doses := DosingRecord(table).doses).any() and not doses[kept].any():
        notes.append("data.where leaves out every dose of the table, so none is given.")
    return table.take(kept)


@dataclass(frozen=True)
class _Condition:
    table: SeriesTable
    text: str

    def value(self, node: Node) -> Floats | float:
        """An empty cell is NaN, so of all comparisons only `!=` holds for it."""
        if isinstance(node, Number):
            return node.value
        if isinstance(node, Name):
            if (column := self._column(node)).type not in ("number", "boolean"):
                problem = f"{column.name} holds no numbers. Compare it with a text in quotes."
                raise mistake(self.text, node.at, problem)
            return self.table.cells[column.name]
        texts = [it for it in node.arguments if type(it) is Name and QUOTED.fullmatch(it.name)]
        if node.name in COMPARISONS and texts:
            return self._compare_text(node, texts[0])
        if node.name not in OPERATIONS and (
            node.name not in FUNCTIONS or len(node.arguments) != arity(node.name)
        ):
            problem = (
                "the functions here are abs(x), sqrt(x), exp(x), log(x), min(x, y), max(x, y)."
            )
            raise mistake(self.text, node.at, problem)
        arguments = map(self.value, node.arguments)
        return np.asarray((OPERATIONS | FUNCTIONS)[node.name](*arguments), np.float64)

    def _compare_text(self, comparison: Call, quoted: Name) -> Floats:
        other = next(each for each in comparison.arguments if each is not quoted)
        column, text = self._column(other) if type(other) is Name else None, quoted.name[1:-1]
        if column and column.type == "date":
            code = Clock("seconds").read(text, "")
        elif not (column and column.values and comparison.name in ("==", "!=")):
            problem = "a text can only be compared with a column of dates, or by == or != of texts."
            raise mistake(self.text, quoted.at, problem)
        elif text in column.values:
            code = column.values.index(text)
        else:
            problem = f"no cell of {column.name} says this.{did_you_mean(text, column.values)}"
            raise mistake(self.text, quoted.at, problem)
        cells = self.table.cells[column.name]
        sides = (code if each is quoted else cells for each in comparison.arguments)
        return np.asarray(OPERATIONS[comparison.name](*sides), np.float64)

    def _column(self, node: Name) -> Column:
        known = {name_for(name): name for name in self.table.columns}
        known |= {name: name for name in self.table.columns}
        if node.name not in known:
            problem = f"there is no column {node.name:.60}.{did_you_mean(node.name, known)}"
            raise mistake(self.text, node.at, problem)
        return self.table.column(known[node.name], "")


def name_series(table: SeriesTable, data: SeriesData, used: Mask) -> tuple[list[str], Integers]:
    """The names of the series in their order in the file, and each row's place among those."""
    for role, name in [("time", str(data.time)), *(("series", it) for it in data.series_columns)]:
        if np.isnan(table.cells[name][used]).any():
            raise FieldError(
                f"data.{role}",
                f"A row with measurements has no cell in {name!r}, whose first gap is in "
                f"{table.columns[name].first_missing}: fill it in, or remove the row.",
            )
    if data.series is None:
        return [""], np.zeros(len(used), np.int64)
    labelled = [table.labels(table.columns[name], "data.series") for name in data.series_columns]
    keys, places = np.column_stack([rows for _, rows in labelled]).tolist(), dict[Any, int]()
    rows = [-1 if -1 in key else places.setdefault(tuple(key), len(places)) for key in keys]
    if len(places) > MAX_SERIES:
        message = (
            f"This makes {len(places):,} series, and a job may have {MAX_SERIES:,}: use fewer."
        )
        raise FieldError("data.series", message)
    names = [
        SEPARATOR.join(labels[part] for (labels, _), part in zip(labelled, key, strict=True))
        for key in places
    ]
    if len(set(names)) < len(names):
        message = f"Two series would have one name, as {SEPARATOR!r} joins their cells: rename one."
        raise FieldError("data.series", message)
    return names, np.array(rows)
