"""A network whose layers run as compiled kernels wherever those cover them."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial

import torch
from torch import Generator, Tensor, nn

from bnode.models.network.fused.classifier import ClassifierProgram
from bnode.models.network.fused.conv_pool import ConvPool
from bnode.models.network.fused.gpu_conv_pool import ConvPoolProgram
from bnode.models.network.layers.ode import OdeBlock
from bnode.models.network.layers.simple import Conv
from bnode.models.network.likelihoods import Categorical
from bnode.models.network.network import Network
from bnode.solvers.dense import Dense
from bnode.solvers.engines.cpu import NEGATIVE_SLOPES
from bnode.solvers.runtime.cuda import (
    SideStream,
    compile_ahead,
    device_unsupported_reason,
    max_shared_bytes,
)
from bnode.solvers.runtime.nvrtc import Program
from bnode.spec.dataset import Scaling, Shape
from bnode.spec.network import layers as spec

Stage = Callable[[Tensor], Tensor]


class FusedNetwork:
    """Gives what `network` gives, from its present weights, on the device that it is on now.

    It skips the layers' hooks and has no second derivative, so users are handed the plain one.
    """

    def __init__(self, network: Network, statuses: list[Tensor] | None = None) -> None:
        """Given a list of `statuses`, fused solves add theirs to it, and neither wait nor raise."""
        self._network, self.device, self._statuses = network, network.gain.device, statuses
        self.side_stream = SideStream(self.device)
        """Open it around a backward pass to let the weights' gradients run beside the rest."""
        self.stages: dict[int, Stage] = {}
        """What runs for each layer or fused pair of layers, by the number of its first layer."""
        self._programs: list[Program] = []
        layers, index = list(network.layers), 0
        while index < len(layers):
            pair = self._pair(layers[index : index + 2], network.shapes[index])
            self.stages[index] = pair or self._single(layers[index])
            index += 2 if pair else 1
        self._head_loss = self._fuse_head(layers[-1])

    def compile_ahead(self) -> None:
        """Starts to compile its CUDA kernels side by side, and not each at its first use."""
        for block in self._network.ode_blocks().values():
            block.compile_ahead()
        for program in self._programs:
            compile_ahead(program, self.device)

    def outputs(self, inputs: Tensor, generator: Generator | None = None) -> Tensor:
        """The outputs for a batch of raw inputs. Dropout acts only if there is a generator."""
        return self._through(self.stages.values(), inputs, generator)

    def mean_loss(
        self,
        inputs: Tensor,
        labels: Tensor,
        generator: Generator | None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """The negative log likelihood of `labels`, averaged over the batch."""
        if self._head_loss is None:
            return self._network.likelihood.mean_loss(
                self.outputs(inputs, generator), labels, weights
            )
        *body, _ = self.stages.values()
        return self._head_loss(self._through(body, inputs, generator), labels, weights)

    def _through(
        self, stages: Iterable[Stage], inputs: Tensor, generator: Generator | None
    ) -> Tensor:
        values = self._network.prepare(inputs, generator)
        for stage in stages:
            values = stage(values)
        return values

    def _pair(self, layers: list[nn.Module], shape: Shape) -> Stage | None:
        match layers:
            case [Conv() as conv, nn.MaxPool2d() as pool]:
                sizes = ConvPool.of(conv, pool, shape)
                return self._conv_pool(sizes, conv) if sizes else None
        return None

    def _conv_pool(self, sizes: ConvPool, conv: Conv) -> Stage | None:
        if self.device.type == "cpu" and conv.activation in NEGATIVE_SLOPES:
            from bnode.models.network.fused import cpu_conv_pool

            return partial(cpu_conv_pool.apply, sizes, conv)
        program = ConvPoolProgram(**asdict(sizes), activation=conv.activation)
        if device_unsupported_reason(self.device):
            return None
        if program.shared_bytes > max_shared_bytes(self.device):
            return None
        self._programs.append(program)
        return partial(program.apply, conv, self.side_stream)

    def _single(self, layer: nn.Module) -> Stage:
        if isinstance(layer, OdeBlock) and (engine := layer.compiled_engine()):
            return partial(
                layer, engine=engine, side_stream=self.side_stream, statuses=self._statuses
            )
        return layer

    def _fuse_head(self, head: nn.Module) -> Callable[..., Tensor] | None:
        softmax = type(self._network.likelihood) is Categorical
        if type(head) is not Dense or not softmax or device_unsupported_reason(self.device):
            return None
        if (program := ClassifierProgram.of(head)) is None:
            return None
        self._programs.append(program)
        return partial(program.mean_loss, head)


def load_cpu_kernels() -> None:
    """Compiles Numba's kernels or reads them from the cache, ahead of their first use."""
    layers = [
        spec.Conv(type="conv", channels=1, kernel=1),
        spec.Pool(type="max_pool", size=2),
        spec.Flatten(type="flatten"),
        spec.Ode(type="ode", field=[spec.Dense(type="dense", units=1)]),
    ]
    network = FusedNetwork(Network(layers, (1, 2, 2), Scaling.none(1)))
    network.outputs(torch.ones(1, 1, 2, 2)).sum().backward()
