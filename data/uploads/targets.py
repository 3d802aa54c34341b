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
class Target:
    labels: StoredLabels
    counts: dict[float, int] | None
    """The examples of each class, by its stored value, in the order of the classes' names."""
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[Label, ...] | None:
        return None if self.counts is None else tuple(map(self.labels.name_of, self.counts))

    def load(self) -> NDArray[Any]:
        if self.counts is None:
            return np.concatenate(list(self.labels.blocks()))
        stored = np.array(list(self.counts))
        order = stored.argsort()
        found = (stored.searchsorted(block[:, 0], sorter=order) for block in self.labels.blocks())
        return np.concatenate([order[positions] for positions in found])


def choose_target(labels: StoredLabels, kind: TargetKind) -> Target:
    subject, numbers = f"The labels in {labels.column.name!r}", labels.column.type == "number"
    if kind == "values" and not numbers:
        message = f"{subject} are not numbers: use categorical, or leave this out."
        raise FieldError("likelihood.type", message)
    if kind == "values":
        return Target(labels, None)
    guessing = kind == "auto" and numbers
    counts = _count_classes(labels, whole_only=guessing)
    if counts is None:
        if guessing:
            return Target(labels, None)
        found = f"{labels.size} values each" if labels.size > 1 else f"over {CLASSES.most:,} kinds"
        message = f"{subject} have {found}, so are not classes: use gaussian, or leave this out."
        raise FieldError("likelihood.type", message)
    if len(counts) == 1:
        only = labels.name_of(next(iter(counts)))
        raise DataError(f"{subject} are all {only!r:.60}: a model needs at least two kinds.")
    return _guess(labels, counts) if guessing else Target(labels, counts)


def _count_classes(labels: StoredLabels, *, whole_only: bool) -> dict[float, int] | None:
    """None as soon as the labels are seen not to be classes."""
    if labels.size > 1:
        return None
    counts: Counter[float] = Counter()
    for block in labels.blocks():
        values, repeats = np.unique(block, return_counts=True)
        if len(values) > CLASSES.most or (whole_only and (values % 1).any()):
            return None
        counts.update(dict(zip(values.tolist(), repeats.tolist(), strict=True)))
        if len(counts) > CLASSES.most:
            return None
    return {stored: counts[stored] for stored in sorted(counts, key=labels.name_of)}


def _guess(labels: StoredLabels, counts: dict[float, int]) -> Target:
    """Whole numbers may be either: classes repeat, and are few or numbered in a row."""
    low, high = int(min(counts)), int(max(counts))
    numbered = low in (0, 1) and high - low + 1 == len(counts)
    repeated = sum(counts.values()) >= 2 * len(counts)
    if len(counts) == 2 or (numbered and labels.named_as_classes):
        return Target(labels, counts)
    found = (
        f"The labels in {labels.column.name!r} are {len(counts)} different whole numbers from "
        f"{low} to {high}, and are taken for"
    )
    if repeated and (len(counts) <= FEW_CLASSES or labels.named_as_classes):
        note = f"{found} classes. For regression, set `likelihood: {{type: gaussian}}`."
        return Target(labels, counts, (note,))
    note = f"{found} values to regress on. For classes, set `likelihood: {{type: categorical}}`."
    return Target(labels, None, (note,))
