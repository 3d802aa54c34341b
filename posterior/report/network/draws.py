"""The draws and the examples that a network job's report looks at."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import Examples, Indices, Inputs, MappedRows
from bnode.models.network.model import NetworkModel
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.predict.network.many_draws import forecasts_of
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import Draw

# A report goes through its draws several times. Up to this much, it asks the store only once.
KEPT_BYTES = 128 << 20


class ChosenDraws:
    """Evenly spaced draws of every chain: at most `limit` in all, but at least one of each."""

    def __init__(
        self,
        report: ReportBuilder,
        limit: int,
        model: NetworkModel,
        batch_size: int,
        *,
        shuffled: bool = True,
    ) -> None:
        """They are `shuffled` always alike, so that the first few stand for the whole run.

        Otherwise they come as they are stored, which is many times as quick to read.
        """
        self.stored = stored = report.stored
        self.manifest, self.check = Manifest.of(stored.manifest), report.check
        self.indices, self.drawn = report.spaced(limit), DrawnNetwork(model, batch_size)
        self.steps = stored.steps()[:: self.indices.step]
        order = np.random.default_rng(0).permutation(len(self.indices)).tolist()
        self._order: list[int] | None = order if shuffled else None
        stored.check(self.indices)
        small = shuffled and self.manifest.draw_bytes * len(self) <= KEPT_BYTES
        self._kept = list(stored.read(self.indices)) if small else None

    def __len__(self) -> int:
        return self.manifest.chains * len(self.indices)

    def __iter__(self) -> Iterator[tuple[int, int, Draw]]:
        """Yields each draw's chain, its place in `indices`, and the draw itself."""
        if self._order is None:
            draws = self.stored.read(self.indices)
        else:
            draws = (draw for place in self._order for draw in self._of_every_chain(place))
        for (chain, place), draw in zip(self.places(), draws, strict=True):
            self.check()
            yield chain, place, draw

    def places(self) -> list[tuple[int, int]]:
        """Each draw's chain and its place in `indices`, in the order of iteration."""
        chains = range(self.manifest.chains)
        if self._order is None:
            return [(chain, place) for chain in chains for place in range(len(self.indices))]
        return [(chain, place) for place in self._order for chain in chains]

    def forecasts(self, inputs: Inputs) -> Iterator[Any]:
        """Each draw's `ClassForecast` or `ValueForecast`, in the order of iteration."""
        return forecasts_of(self.drawn, self.manifest, (draw for _, _, draw in self), inputs)

    def _of_every_chain(self, place: int) -> Iterable[Draw]:
        if self._kept is None:
            return self.stored.read(self.indices[place : place + 1])
        return self._kept[place :: len(self.indices)]


@dataclass(frozen=True)
class Subset:
    """Some examples of a split, which stay on disk if the split is there."""

    split: str
    indices: Indices
    """Where the examples stand in the split."""
    inputs: Inputs
    labels: NDArray[Any]

    @classmethod
    def of(cls, split: str, examples: Examples, limit: int | None) -> "Subset":
        """The same examples at every call, and all of them if the limit allows."""
        indices = choose_rows(len(examples.labels), limit)
        if len(indices) == len(examples.labels):
            return cls(split, indices, *examples)
        return cls(split, indices, rows_of(examples.inputs, indices), examples.labels[indices])

    def __len__(self) -> int:
        return len(self.indices)


def rows_of(inputs: Inputs, rows: slice | Indices) -> Inputs:
    if isinstance(inputs, MappedRows):
        return replace(inputs, indices=inputs.indices[rows])
    return inputs[rows]


def blocks(count: int, size: int) -> list[slice]:
    """Slices of at most `size` rows that cover `count` rows."""
    return [slice(start, start + max(size, 1)) for start in range(0, count, max(size, 1))]
