"""The model of a spec's layers, which runs them on fused kernels wherever it can."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, Self

import torch
from torch import Generator, Tensor

from bnode.models.network.buffers import Buffers
from bnode.models.network.dense.program import Program
from bnode.models.network.fused.network import FusedNetwork
from bnode.models.network.model import NetworkModel, Parts
from bnode.models.network.network import Network
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.network.dense import dense_cost
from bnode.spec.network.estimate import prediction_bytes, traits_of
from bnode.spec.network.job import JobSpec, with_solvers
from bnode.spec.network.layers import Ode

TIGHTENING = 10
# The method of lowest order, the third, takes ∛10 times the steps for a tenth of the error.
STEP_ALLOWANCE = 3


class SpecModel(NetworkModel):
    def __init__(
        self,
        spec: JobSpec,
        input_shape: Shape,
        scaling: Scaling,
        target_scaling: Scaling | None,
        device: torch.device,
        seed: int = 0,
    ) -> None:
        """The first weights are drawn on the CPU, so a seed gives the same on every device."""
        self._spec, self._arguments = spec, (input_shape, scaling, target_scaling, device, seed)
        self.network = Network.of_job(spec, input_shape, scaling, target_scaling, seed).to(device)
        names = [name for name, it in self.network.named_parameters() if it.requires_grad]
        buffers = Buffers(self.network.layers, "layers")
        parts = Parts(self.network, names, self.network.likelihood, buffers)
        super().__init__(parts, spec.prior, traits_of(spec.model, input_shape))

    def outputs(
        self, inputs: Tensor, generator: Generator | None = None, *, wait: bool = True
    ) -> Tensor:
        return (self._fused if wait else self._fused_without_waiting).outputs(inputs, generator)

    def predicting(self) -> AbstractContextManager[None]:
        # No built-in layer has a mode, and setting them all takes as long as a small prediction.
        return super().predicting() if self.traits.custom_places else nullcontext()

    def copy(self) -> Self:
        # Built anew, as not every custom module can be copied.
        return type(self)(self._spec, *self._arguments)

    def with_tighter_solvers(self) -> Self | None:
        if not self.ode_blocks:
            return None
        return type(self)(with_solvers(self._spec, _tighter), *self._arguments)

    @cached_property
    def program(self) -> Program | None:
        cost = dense_cost(self._spec.model, self._arguments[0], self._spec.prior)
        return None if cost is None else Program.of(self.network)

    @property
    def prediction_bytes(self) -> int:
        layers, stages = self.network.layers, self._fused.stages
        ends = zip(stages, [*list(stages)[1:], len(layers)], strict=True)
        compiled = {first: stop for first, stop in ends if stages[first] is not layers[first]}
        if self.device.type != "cuda":
            compiled = {}
        return prediction_bytes(self._spec.model, self._arguments[0], compiled)

    @cached_property
    def _fused(self) -> FusedNetwork:
        return FusedNetwork(self.network)

    @cached_property
    def _fused_without_waiting(self) -> FusedNetwork:
        return FusedNetwork(self.network, self.statuses)

    def _mean_loss(
        self, inputs: Tensor, labels: Tensor, generator: Generator | None, weights: Tensor | None
    ) -> Tensor:
        return self._fused.mean_loss(inputs, labels, generator, weights)

    def _gradients(self, loss: Tensor) -> Sequence[Tensor]:
        with self._fused.side_stream.open() if self.has_device_to_itself else nullcontext():
            return torch.autograd.grad(loss, list(self.weights.values()))


def _tighter(block: Ode) -> dict[str, Any]:
    solver = block.solver
    room = {"max_steps": STEP_ALLOWANCE * solver.max_steps}
    if solver.step_size is None:
        return room | {"rtol": solver.rtol / TIGHTENING, "atol": solver.atol / TIGHTENING}
    # Fixed-step methods here are of order four or more: half the step has a 16th of the error.
    length = abs(block.time_span[1] - block.time_span[0])
    return room | {"step_size": length / (2 * math.ceil(length / solver.step_size))}
