"""Draws other than the stored ones: those of the prior, and those that a forecast has changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.population import LINKS
from bnode.models.dynamics.priors import quantiles
from bnode.posterior.storage.shards import Draw
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.job import SeriesJob
from bnode.spec.dynamics.model import SeriesModel

VALUES_AT_ONCE = 1 << 20


class Draws(Protocol):
    """What a forecast is made from. Each iteration gives the same draws."""

    @property
    def spec(self) -> SeriesJob: ...
    @property
    def series(self) -> Sequence[SeriesInfo]: ...
    @property
    def warnings(self) -> Sequence[str]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Draw]: ...


@dataclass(frozen=True)
class PriorDraws:
    """Independent draws from a model's priors. A forecast has to take its series as a new one."""

    spec: SeriesJob
    series: Sequence[SeriesInfo]
    warnings: Sequence[str]
    count: int
    seed: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Draw]:
        layout, generator = (
            Layout(self.spec.model, len(self.series)),
            np.random.default_rng(self.seed),
        )
        at_once = max(1, VALUES_AT_ONCE // (layout.size + 1))
        for first in range(0, self.count, at_once):
            count = min(at_once, self.count - first)
            arrays = {name: np.zeros((count, *at.shape)) for name, at in layout.places.items()}
            for name, prior in layout.priors.items():
                arrays[name] = quantiles(prior, generator.random(arrays[name].shape))
            yield from ({name: each[row] for name, each in arrays.items()} for row in range(count))


@dataclass(frozen=True)
class ChangedDraws:
    """Draws with some values replaced, and perhaps with a new member of their population."""

    draws: Iterable[Draw]
    model: SeriesModel
    given: Mapping[str, float]
    is_new: bool

    def __iter__(self) -> Iterator[Draw]:
        generator, variations = np.random.default_rng([0, 1]), self.model.variations
        for draw in self.draws:
            changed = dict(draw) | {name: np.array(value) for name, value in self.given.items()}
            # A number is drawn for each parameter, so that replacing one leaves the others alone.
            normals = generator.normal(size=len(variations))
            for (name, varies), normal in zip(variations.items(), normals, strict=True):
                if name in self.given:
                    value = self.given[name]
                elif self.is_new:
                    link, back = LINKS[varies.type]
                    spread = changed.get(f"{name}.spread", varies.scale)
                    with np.errstate(over="ignore"):
                        value = back(link(draw[name]) + spread * normal)
                else:
                    continue
                changed[f"{name}.series"] = np.full_like(draw[f"{name}.series"], value)
            yield changed
