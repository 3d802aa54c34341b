"""Whether stored labels are classes or values, and the labels that a job then gets."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.uploads.description import Column
from bnode.data.uploads.limits import CLASSES
from bnode.data.uploads.raw import RawArray
from bnode.spec.dataset import Label, TargetKind
from bnode.spec.section import FieldError

# Up to this many whole numbers pass for classes even with gaps between them.
FEW_CLASSES = 20


@dataclass(frozen=True)
class StoredLabels:
    """An upload's labels as they lie on the disk."""

    array: RawArray
    positions: slice
    """The array's columns that hold them."""
    column: Column
    named_as_classes: bool
    """Whether their name, or the images that they label, suggest classes."""

    @property
    def size(self) -> int:
        return len(range(self.array.shape[1])[self.positions])

    def blocks(self) -> Iterator[NDArray[np.float64]]:
        return (block[:, self.positions].copy() for block in self.array.blocks())

    def name_of(self, stored: float) -> Label:
        if self.column.values is not None:
            return self.column.values[int(stored)]
        if self.column.type == "boolean":
            return bool(stored)
        return int(stored) if stored.is_integer() else stored


@dataclass(frozen=True)
class JobLabels:
    """Stored labels as one job takes them: as classes, or as values if `counts` is None."""

    stored: StoredLabels
    counts: dict[float, int] | None
    """The examples of each class, by its stored value, in the order of the classes' names."""
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[Label, ...] | None:
        return None if self.counts is None else tuple(map(self.stored.name_of, self.counts))

    def load(self) -> NDArray[Any]:
        """Indices into `classes`, shaped [example], or values, shaped [example, target].

        What stands for a missing label means nothing.
        """
        if self.counts is None:
            return np.concatenate(list(self.stored.blocks()))
        values = np.array(list(self.counts))
        order = values.argsort()
        found = (values.searchsorted(block[:, 0], sorter=order) for block in self.stored.blocks())
        return np.concatenate([order.take(positions, mode="clip") for positions in found])


def interpret_labels(labels: StoredLabels, kind: TargetKind) -> JobLabels:
    """Takes the labels as `kind` says. Raises a FieldError if they cannot be of that kind."""
    subject, numbers = f"The labels in {labels.column.name!r}", labels.column.type == "number"
    if kind == "values" and not numbers:
        message = f"{subject} are not numbers: use categorical, or leave this out."
        raise FieldError("likelihood.type", message)
    if kind == "values":
        return JobLabels(labels, None)
    guessing = kind == "auto" and numbers
    counts = _count_classes(labels, whole_only=guessing)
    if counts is None:
        if guessing:
            return JobLabels(labels, None)
        found = f"{labels.size} values each" if labels.size > 1 else f"over {CLASSES.most:,} kinds"
        message = f"{subject} have {found}, so are not classes: use gaussian, or leave this out."
        raise FieldError("likelihood.type", message)
    if len(counts) == 1:
        only = labels.name_of(next(iter(counts)))
        raise DataError(f"{subject} are all {only!r:.60}: a model needs at least two kinds.")
    return _guess(labels, counts) if guessing else JobLabels(labels, counts)


def _count_classes(labels: StoredLabels, *, whole_only: bool) -> dict[float, int] | None:
    """The examples of each stored value, or None if the labels cannot be classes."""
    if labels.size > 1:
        return None
    counts: Counter[float] = Counter()
    for block in labels.blocks():
        values, repeats = np.unique(block[~np.isnan(block)], return_counts=True)
        if len(values) > CLASSES.most or (whole_only and (values % 1).any()):
            return None
        counts.update(dict(zip(values.tolist(), repeats.tolist(), strict=True)))
        if len(counts) > CLASSES.most:
            return None
    return {stored: counts[stored] for stored in sorted(counts, key=labels.name_of)}


def _guess(labels: StoredLabels, counts: dict[float, int]) -> JobLabels:
    """Takes whole numbers for classes if they repeat, and are few or numbered in a row."""
    low, high = int(min(counts)), int(max(counts))
    numbered = low in (0, 1) and high - low + 1 == len(counts)
    repeated = sum(counts.values()) >= 2 * len(counts)
    if len(counts) == 2 or (numbered and labels.named_as_classes):
        return JobLabels(labels, counts)
    found = (
        f"The labels in {labels.column.name!r} are {len(counts)} different whole numbers from "
        f"{low} to {high}, and are taken for"
    )
    if repeated and (len(counts) <= FEW_CLASSES or labels.named_as_classes):
        note = f"{found} classes. For regression, set `likelihood: {{type: gaussian}}`."
        return JobLabels(labels, counts, (note,))
    note = f"{found} values to regress on. For classes, set `likelihood: {{type: categorical}}`."
    return JobLabels(labels, None, (note,))
