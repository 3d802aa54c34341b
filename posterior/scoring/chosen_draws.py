"""The draws that a report looks at."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from bnode.data.arrays import Inputs
from bnode.posterior.drawn_network import DrawnNetwork
from bnode.posterior.scoring.forecasts import forecast
from bnode.posterior.shards import Draw, StoredDraws
from bnode.spec.job import JobSpec


class StoppedError(Exception):
    """The job was asked to stop while its draws were being read."""


class ChosenDraws:
    """Evenly spaced draws of every chain: at most `limit` in all, but at least one of each."""

    def __init__(
        self,
        spec: JobSpec,
        stored: StoredDraws,
        device: torch.device,
        limit: int,
        should_stop: Callable[[], bool],
    ) -> None:
        self.spec, self.manifest, self.device = spec, stored.manifest, device
        self.stored, self._should_stop = stored, should_stop
        each = max(1, limit // self.manifest.chains)
        self.indices = range(0, stored.count, math.ceil(stored.count / each))
        self.steps = stored.steps()[:: self.indices.step]
        self.drawn = DrawnNetwork(spec, self.manifest, device)

    def __len__(self) -> int:
        return self.manifest.chains * len(self.indices)

    def __iter__(self) -> Iterator[tuple[int, int, Draw]]:
        """Each draw, after its chain and its place in `indices`.

        The order is shuffled, always alike, so that the first few stand for the whole run.
        """
        for place in np.random.default_rng(0).permutation(len(self.indices)).tolist():
            for chain, draw in enumerate(self.stored.read(self.indices[place : place + 1])):
                if self._should_stop():
                    raise StoppedError
                yield chain, place, draw

    def forecasts(self, inputs: Inputs) -> Iterator[Any]:
        return (forecast_of(self.drawn, draw, inputs) for _, _, draw in self)


def forecast_of(drawn: DrawnNetwork, draw: Draw, inputs: Inputs) -> Any:
    drawn.take(draw)
    return forecast(drawn.network.likelihood, drawn.outputs(inputs))
