"""One chain's posterior, with its series solved side by side on a GPU."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from bnode.models.dynamics.cuda.density import CudaDensity
from bnode.models.dynamics.model import DynamicsModel
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.placing import SOLVES_A_CORE

if TYPE_CHECKING:
    from bnode.data.dynamics.observations import Measurements


def model_on(device: torch.device, spec: SeriesSpec, data: "Measurements") -> DynamicsModel:
    """For work on one position at a time, at which a GPU is quicker only with many series."""
    if device.type == "cuda" and len(data.series) >= SOLVES_A_CORE:
        return CudaModel(spec, data, np.inf, torch.cuda.Stream(device))
    return DynamicsModel(spec, data)


class CudaModel(DynamicsModel):
    def __init__(
        self,
        spec: SeriesSpec,
        measurements: "Measurements",
        horizon: float,
        stream: torch.cuda.Stream,
    ) -> None:
        """Each thread's model has a `stream` of its own, so that it waits for no other."""
        super().__init__(spec, measurements, horizon)
        self._stream, self._device, self._latest = stream, stream.device, np.zeros(self.layout.size)

    def up_to(self, horizon: float) -> "CudaModel":
        return CudaModel(self.spec, self.measurements, horizon, self._stream)

    def value_and_grad(self, position: Floats, batch: Integers | None) -> tuple[float, Floats]:
        if batch is not None:
            return super().value_and_grad(position, batch)
        self._latest = position.copy()
        with torch.cuda.stream(self._stream):
            value, gradient = self._density(torch.tensor(position[None], device=self._device))
            return float(value), gradient[0].cpu().numpy()

    def failure(self) -> str:
        """The kernel says only that a solve failed, so the CPU takes it again."""
        super().value_and_grad(self._latest, None)
        return super().failure()

    @cached_property
    def _density(self) -> CudaDensity:
        return CudaDensity(self.problem, 1, self._device, beside=self.spec.sampler.chains - 1)
