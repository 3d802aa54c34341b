"""Which of a table's columns a job predicts, and from which."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bnode.data.files import quoted
from bnode.data.gaps import marker_of
from bnode.data.uploads.description import Column, Table
from bnode.spec.dataset import Data
from bnode.spec.section import FieldError, did_you_mean

CLASS_NAMES = ("label", "labels", "class")
TARGET_NAMES = ("label", "labels", "target", "class", "y")
# A spreadsheet saves an unformatted date as a count of days, and a program as one of seconds.
DATE_NAME = re.compile(r"(.*[ _.-])?(date|datetime|timestamp)", re.IGNORECASE)
REMARKS_NAME = re.compile(r"(notes?|comments?|remarks?|column_\d+)", re.IGNORECASE)
# Text of more kinds than this is a feature only for a job that asks for it.
MAX_DEFAULT_KINDS = 1000


@dataclass(frozen=True)
class Roles:
    table: Table
    target: Column
    features: tuple[Column, ...]
    group: Column | None
    notes: tuple[str, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.features for name in _feature_names(column))

    def encode(self, cells: NDArray[np.float64]) -> NDArray[np.float64]:
        """Rows of the table as rows of features, with text one-hot. A missing number is NaN."""
        by_name = dict(zip((column.name for column in self.table.columns), cells.T, strict=True))
        parts = []
        for column in self.features:
            own = by_name[column.name]
            parts.append(own[:, None] == np.arange(len(column.values)) if column.values else own)
            parts += [np.isnan(own)] * bool(column.missing)
        return np.column_stack(parts).astype(np.float64)


def _feature_names(column: Column) -> list[str]:
    names = [f"{column.name}={value}" for value in column.values or ()] or [column.name]
    return names + [marker_of(column.name)] * bool(column.missing)


def assign_roles(table: Table, data: Data) -> Roles:
    """The job's columns, with defaults for those it leaves out. Raises a FieldError if unfit."""
    notes: list[str] = []
    if data.target is None:
        target = _default_target(table, notes)
    else:
        (target,) = _named(table, [data.target], "data.target")
    _check_usable(target, "data.target", "name another column")
    if target.missing == sum(table.splits.values()):
        raise FieldError("data.target", f"Column {target.name!r} is empty: name another column.")
    group = _group(table, data.group, notes) if isinstance(data.group, str) else None
    if data.features is None:
        features = _default_features(table, (target, group), notes)
    else:
        features = _named(table, data.features, "data.features")
    for column in features:
        if column is target:
            message = f"{target.name!r} is the target: remove it here, or set data.target."
            raise FieldError("data.features", message)
        _check_usable(column, "data.features", "list the features without it")
    if text := [column.name for column in features if column.values]:
        notes.append(f"Columns of text become one feature for each value: {quoted(text, 30)}.")
    notes += _notes_on_gaps(target, features, data)
    return Roles(table, target, tuple(features), group, tuple(notes))


def _notes_on_gaps(target: Column, features: list[Column], data: Data) -> Iterator[str]:
    if target.missing:
        yield (
            f"Rows with no {target.name!r} are left out: {target.missing:,} of them, from "
            f"{target.first_missing} on."
        )
    if gapped := [f"{it.missing:,} of {it.name!r}" for it in features if it.missing]:
        filling = "its column's mean in the training split" if data.scale == "auto" else "0"
        yield (
            f"Some cells are missing: {', '.join(gapped[:30])}{', ...' * (len(gapped) > 30)}. "
            f"Each such column gets a feature that marks them, and a missing number is taken as "
            f"{filling}."
        )


def no_such(kind: str, name: str, known: Collection[str], key: str) -> FieldError:
    """The error for the job's `key`, which names a column or a series that is not `known`."""
    guess, listed = did_you_mean(name, known), quoted(known, 30)
    return FieldError(key, f"There is no {kind} {name!r:.60}.{guess} There are: {listed}.")


def _default_target(table: Table, notes: list[str]) -> Column:
    usual = [c for name in TARGET_NAMES for c in table.columns if c.name.lower() == name]
    rows = sum(table.splits.values())
    filled = [c for c in table.columns if not (REMARKS_NAME.fullmatch(c.name) and _sparse(c, rows))]
    target = usual[0] if usual else (filled or table.columns)[-1]
    if not usual and target.identifies:
        message = f"The last column, {target.name!r}, holds row names or ids: name the target here."
        raise FieldError("data.target", message)
    if len(usual) != 1:
        reason = "the likeliest by its name" if usual else "the last column"
        notes.append(f"The target is {target.name!r}, {reason}. Set data.target for another.")
    return target


def _group(table: Table, name: str, notes: list[str]) -> Column:
    (group,) = _named(table, [name], "data.group")
    _check_usable(group, "data.group", "name another column")
    if group.missing:
        raise FieldError(
            "data.group",
            f"Column {name!r} has no value in {group.first_missing} ({group.missing} missing in "
            "all): name another column, or fill or remove those rows and upload the table again.",
        )
    notes.append(
        f"Rows that are alike in {name!r} are held out together. Set data.group to false to split "
        "by rows."
    )
    return group


def _default_features(
    table: Table, taken: tuple[Column | None, ...], notes: list[str]
) -> list[Column]:
    features, left_out, rows = [], [], sum(table.splits.values())
    for column in table.columns:
        if column in taken:
            continue
        if reason := _reason_to_leave_out(column, rows):
            left_out.append(f"{column.name!r} ({reason})")
        else:
            features.append(column)
    unused = f" Not used as features: {', '.join(left_out)}." if left_out else ""
    if not features:
        raise FieldError("data.features", f"No column is left as a feature: list some.{unused}")
    if left_out:
        notes.append(f"{unused.strip()} Set data.features to choose the columns yourself.")
    return features


def _reason_to_leave_out(column: Column, rows: int) -> str | None:
    if column.identifies:
        return "row names or ids"
    if column.type == "date" or DATE_NAME.fullmatch(column.name):
        return "dates"
    if column.missing == rows:
        return "empty"
    if _sparse(column, rows) and (column.type == "text" or REMARKS_NAME.fullmatch(column.name)):
        return "occasional notes"
    if column.type == "text" and len(column.values or range(rows)) > MAX_DEFAULT_KINDS:
        return "text of too many kinds"
    return None


def _sparse(column: Column, rows: int) -> bool:
    return 2 * column.missing > rows


def _named(table: Table, names: list[str], key: str) -> list[Column]:
    columns = {column.name: column for column in table.columns}
    for name, count in Counter(names).items():
        if name not in columns:
            raise no_such("column", name, columns, key)
        if count > 1:
            raise FieldError(key, f"{name!r} is listed {count} times: list it once.")
    return [columns[name] for name in names]


def _check_usable(column: Column, key: str, fix: str) -> None:
    column.check_readable(key)
    if column.type == "date":
        raise FieldError(key, f"Column {column.name!r} holds dates, not numbers or text: {fix}.")
    if column.type == "text" and column.values is None:
        raise FieldError(key, f"Column {column.name!r} has too many different texts: {fix}.")
