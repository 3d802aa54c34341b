"""One chain's posterior, with its series solved side by side on a GPU."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from bnode.models.dynamics.cuda.density import COUNTS, CudaLikelihood
from bnode.models.dynamics.density import add_likelihood_gradient
from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.population import spread_out
from bnode.models.dynamics.priors import constrain
from bnode.samplers.mcmc import doubling
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.placing import solves_a_core
from bnode.spec.sampling import Mclmc

if TYPE_CHECKING:
    from bnode.data.dynamics.observations import Measurements


def model_on(device: torch.device, spec: SeriesSpec, data: "Measurements") -> DynamicsModel:
    """The model for work on one position at a time, as in NUTS, the warm start and the report.

    MCLMC samples without it. Its jobs get one on the GPU only if they have many series.
    """
    has_few = len(data.series) < solves_a_core(spec.model)
    if device.type == "cpu" or (isinstance(spec.sampler, Mclmc) and has_few):
        return DynamicsModel(spec, data)
    return CudaModel(spec, data, torch.cuda.Stream(device))


class CudaModel(DynamicsModel):
    """Its priors stay on the CPU. So does a position whose solve fails, since it may be stiff."""

    solves_side_by_side = True

    def __init__(
        self, spec: SeriesSpec, measurements: "Measurements", stream: torch.cuda.Stream
    ) -> None:
        """Each thread's model has a `stream` of its own, so that it waits for no other."""
        super().__init__(spec, measurements)
        self._stream = stream

    def up_to(self, horizon: float) -> Self:
        stage = super().up_to(horizon)
        vars(stage).pop("_likelihood", None)  # This model's has the tables of all the data.
        return stage

    def follow(self, tree: doubling.Tree, first_density: float, step_size: float) -> None:
        doubling.follow(self, tree, first_density, step_size)

    def value_and_grad(self, position: Floats, batch: Integers | None) -> tuple[float, Floats]:
        if batch is None and math.isfinite((found := self._on_gpu(position))[0]):
            return found
        return super().value_and_grad(position, batch)

    def _on_gpu(self, position: Floats) -> tuple[float, Floats]:
        """As `log_density`, it leaves the values and their gradient in the problem."""
        problem, size, gradient = self.problem, len(position), np.empty_like(position)
        population, values, slopes = problem.population, problem.values, problem.slopes
        total = constrain(problem.priors, position, values, slopes, gradient)
        total += spread_out(population, position, values, slopes)
        with torch.cuda.stream(self._stream):
            given = torch.from_numpy(values[None, :size]).to(self._stream.device)
            counts = self._likelihood.counts.zero_()
            (found,) = torch.cat([self._likelihood(given), counts], dim=1).cpu().numpy()
        if not math.isfinite(found[0]):
            return -math.inf, gradient
        problem.grad_values[:size] = found[1:-COUNTS]
        problem.tally.view(np.int64)[:COUNTS] += found[-COUNTS:].astype(np.int64)
        arrays = position, values, slopes, problem.grad_values, gradient
        total += add_likelihood_gradient(population, len(problem.priors), *arrays)
        return total + float(found[0]), gradient

    @cached_property
    def _likelihood(self) -> CudaLikelihood:
        beside = self.spec.sampler.chains - 1
        return CudaLikelihood(self.problem, 1, self._stream.device, beside)
