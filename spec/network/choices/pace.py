"""How long a network's steps are likely to take.

The rates are those of two slow cores, and of an H100. They are not measured at each job, so that a
spec resolves to the same job on every machine of a kind, and its seed gives the same draws.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from bnode.spec.dataset import Data, DatasetInfo
from bnode.spec.network.dense import MAX_CUDA_COST, calls, dense_cost, multiplications
from bnode.spec.network.estimate import traits_of
from bnode.spec.network.model import Architecture, Prior
from bnode.spec.network.tuning import Gradient
from bnode.spec.sampling import AnySampler, Mclmc, Nuts


class Rate(NamedTuple):
    """The seconds that one gradient takes."""

    fixed: float
    for_a_layer: float
    for_a_multiplication: float
    """For each of those in the forward pass of each example."""


TORCH_ON_CPU, TORCH_ON_GPU = Rate(1e-3, 1e-4, 1e-10), Rate(5e-5, 1e-6, 6e-13)
# The second is that of one multiprocessor.
KERNEL_ON_CPU, KERNEL_ON_GPU = Rate(1e-5, 0, 4.5e-10), Rate(2e-5, 0, 6.5e-11)
CORES, MULTIPROCESSORS = 2, 132
# Outside a CUDA graph, the host's launches set the pace.
EAGER_ON_GPU = TORCH_ON_CPU._replace(for_a_multiplication=TORCH_ON_GPU.for_a_multiplication)
MOST_CUDA_PARAMETERS = 4000
# Beside the held-out examples, a report tries each draw on about so many.
CHECKED_EXAMPLES = 1200
NUTS_GRADIENTS, CONTROLLED_BATCHES = 500, 3


@dataclass(frozen=True)
class Pace:
    on_gpu: bool
    examples: int
    """Those of the training split."""
    held_out: int
    batch_size: int
    tuned_examples: int
    """How many examples' gradients a tuned sampler of batches takes in each step."""
    parameters: int
    layer_calls: int
    multiplications: int
    is_compiled: bool
    """Whether whole chains of it can run in one kernel."""
    suits_cuda: bool

    @classmethod
    def of(
        cls, model: Architecture, prior: Prior, data: Data, dataset: DatasetInfo, on_gpu: bool
    ) -> Self:
        layers, sizes = model.trace(dataset.input_shape), data.split_sizes(dataset)
        parameters = sum(it.layer.parameter_count(it.input_shape) for it in layers)
        cost, examples = dense_cost(model, dataset.input_shape, prior), sizes.pop("train")
        small = cost is not None and cost <= MAX_CUDA_COST and parameters <= MOST_CUDA_PARAMETERS
        plan = traits_of(model, dataset.input_shape).plan_gradients(data, examples, tuned=True)
        tuned = plan.step_examples * (CONTROLLED_BATCHES if plan.kind is Gradient.CONTROLLED else 1)
        counts = examples, sum(sizes.values()), data.batch_size, tuned
        work = parameters, sum(map(calls, layers)), multiplications(layers)
        return cls(on_gpu, *counts, *work, bool(cost), small)

    @property
    def is_in_cuda_kernel(self) -> bool:
        return self.on_gpu and self.suits_cuda

    def step_seconds(self, sampler: AnySampler) -> float:
        """Of a step that all of the sampler's chains take."""
        if isinstance(sampler, Mclmc):
            return 2 * sampler.substeps * self._exact(sampler.chains, self.is_in_cuda_kernel)
        if isinstance(sampler, Nuts):
            return NUTS_GRADIENTS * self._exact(sampler.chains, in_cuda_kernel=False)
        examples = self.tuned_examples if sampler.is_tuned else self.batch_size
        return sampler.chains * self._seconds(self._torch, examples)

    def scoring_seconds(self) -> float:
        """Of one draw in a report. Unlike a step's, its passes overflow the caches."""
        return self._seconds(self._torch, self.held_out + min(self.examples, CHECKED_EXAMPLES))

    @property
    def _torch(self) -> Rate:
        return TORCH_ON_GPU if self.on_gpu else TORCH_ON_CPU

    def _exact(self, chains: int, in_cuda_kernel: bool) -> float:
        """Of every chain's gradient on the whole training split."""
        if in_cuda_kernel:
            share = math.ceil(self.examples / max(1, MULTIPROCESSORS // chains))
            return math.ceil(chains / MULTIPROCESSORS) * self._seconds(KERNEL_ON_GPU, share)
        if self.is_compiled:
            return math.ceil(chains / CORES) * self._seconds(KERNEL_ON_CPU, self.examples)
        return chains * self._seconds(EAGER_ON_GPU if self.on_gpu else TORCH_ON_CPU, self.examples)

    def _seconds(self, rate: Rate, examples: int) -> float:
        work = rate.for_a_multiplication * self.multiplications * examples
        return rate.fixed + rate.for_a_layer * self.layer_calls + work
