"""A network in eval mode that takes one draw after another, or keeps one as a module."""

from collections.abc import Iterable, Iterator
from typing import Any, Self, cast

import torch
from torch import Generator, Tensor

from bnode.data.arrays import Inputs
from bnode.models.network.buffers import Buffers
from bnode.models.network.likelihoods import Gaussian
from bnode.models.network.model import NetworkModel
from bnode.models.network.network import Network
from bnode.models.network.spec_model import SpecModel
from bnode.posterior.predict.network.custom_layers import lost_buffer_warnings
from bnode.posterior.predict.network.forecasts import forecast
from bnode.posterior.predict.network.inputs import channels_first, check_shape
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import Draw
from bnode.solvers import SolverError
from bnode.spec.dataset import Shape
from bnode.spec.network.estimate import LAYER_COPIES
from bnode.spec.network.job import JobSpec, on_any_engine

# With no activations kept for backward, a few training batches fit where one did.
BATCHES_AT_ONCE = 4
# A GPU needs far more to be kept busy. It gets as many as fit in this, and in a share of its room.
GPU_BATCH_BYTES = 2 << 30
GPU_ROOM_SHARE = 0.25
# On a CPU, a batch smaller than this spends most of its time in Python.
CPU_BATCH_BYTES = 16 << 20
# A draw that holds this array predicts with the network's tangent at those weights. Laplace's
# approximation is right for that model, and the network itself may be wild so far from its mode.
MODE = "laplace.mode"
# The length of the central differences that stand for a derivative.
TANGENT_STEP = 1e-2


class DrawnNetwork:
    """One draw and a few batches are on the device at a time, however many there are."""

    def __init__(self, model: NetworkModel, training_batch_size: int) -> None:
        """It moves the weights of `model`, which must therefore be no chain's."""
        self.model, self.training_batch_size = model, training_batch_size
        self.warnings: list[str] = []
        """Why its predictions may not be those of the model that was sampled."""
        self._mode: Tensor | None = None
        budget = CPU_BATCH_BYTES
        if model.device.type == "cuda":
            budget = min(GPU_BATCH_BYTES, int(GPU_ROOM_SHARE * _room_bytes(model.device)))
        elif any(block.engine()[0] == "torchdiffeq" for block in model.ode_blocks):
            budget = 0  # A whole batch would take the steps of its hardest example.
        affordable = budget // model.prediction_bytes
        self._batch_size = max(BATCHES_AT_ONCE * training_batch_size, affordable)
        # So many batches of inputs take no more room than the layers' values for one.
        self._resident_examples = LAYER_COPIES * self._batch_size

    @classmethod
    def of_job(cls, spec: JobSpec, manifest: Manifest, device: torch.device) -> Self:
        described = manifest.input_shape, manifest.scaling, manifest.target_scaling
        drawn = cls(SpecModel(on_any_engine(spec), *described, device), spec.data.batch_size)
        drawn.warnings += lost_buffer_warnings(spec, manifest)
        return drawn

    def forecast(self, draw: Draw, inputs: Inputs) -> Any:
        """The draw's `ClassForecast` or `ValueForecast`."""
        self._take(self.model.flat_weights(draw), draw)
        return forecast(self.model.likelihood, self._outputs(inputs))

    def forecasts(self, draws: Iterable[Draw], inputs: Inputs | Tensor) -> Iterator[Any]:
        """A GPU works on each draw while the caller has the last. So take no other meanwhile."""
        outputs: Tensor | None = None
        if not isinstance(inputs, Tensor) and len(inputs) <= self._resident_examples:
            inputs = torch.tensor(inputs[:], device=self.model.device)
        for draw in draws:
            weights = self.model.flat_weights(draw)
            ready = [] if outputs is None else [self._collect(outputs, inputs)]
            self._take(weights, draw)
            self.model.statuses.clear()
            try:
                outputs = self._outputs(inputs, wait=False)
            except SolverError:  # Perhaps only over the NaN of an earlier block, which this names.
                outputs = self._outputs(inputs)
            yield from ready
        if outputs is not None:
            yield self._collect(outputs, inputs)

    def _take(self, weights: Tensor, draw: Draw) -> None:
        self.model.position.copy_(weights)
        self.model.buffers.load(draw)
        self._mode = torch.tensor(draw[MODE], device=self.model.device) if MODE in draw else None

    def _collect(self, outputs: Tensor, inputs: Inputs | Tensor) -> Any:
        if self.model.statuses and torch.cat(self.model.statuses).any():
            outputs = self._outputs(inputs)  # Which raises the solve's own error.
        return forecast(self.model.likelihood, outputs)

    @torch.no_grad()
    def _outputs(self, inputs: Inputs | Tensor, *, wait: bool = True) -> Tensor:
        # Without TF32 a GPU predicts what a CPU does, to rounding.
        flags = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with flags, self.model.predicting():
            if self._mode is None:
                return outputs_in_batches(self.model, inputs, self._batch_size, wait=wait)
            return self._on_tangent(self._mode, inputs)

    def _on_tangent(self, mode: Tensor, inputs: Inputs | Tensor) -> Tensor:
        position, drawn, found = self.model.position, self.model.position.clone(), []
        for share in (0, TANGENT_STEP, -TANGENT_STEP):
            position.copy_(mode.lerp(drawn, share))
            found.append(outputs_in_batches(self.model, inputs, self._batch_size))
        position.copy_(drawn)
        return found[0] + (found[1] - found[2]) / (2 * TANGENT_STEP)


def outputs_in_batches(
    model: NetworkModel, inputs: Inputs | Tensor, size: int, *, wait: bool = True
) -> Tensor:
    def outputs(start: int) -> Tensor:
        batch = inputs[start : start + size]
        batch = batch if isinstance(batch, Tensor) else torch.tensor(batch, device=model.device)
        return model.outputs(batch, wait=wait)

    return torch.cat([outputs(start) for start in range(0, len(inputs), size)])


def _room_bytes(device: torch.device) -> float:
    """What is free on the GPU, and within this process's limit."""
    free, total = torch.cuda.mem_get_info(device)
    limit = torch.cuda.get_per_process_memory_fraction(device) * total
    return min(free, limit - torch.cuda.memory_allocated(device))


class DrawModel(Network):
    """Raw inputs in. Out come log probabilities, or a regression's means in the user's units."""

    input_shape: Shape
    gives_float64: bool
    """Whether the targets are so far from zero that float32 would blur the means."""

    @classmethod
    def of_draw(cls, spec: JobSpec, manifest: Manifest, draw: Draw) -> "DrawModel":
        described = manifest.input_shape, manifest.scaling, manifest.target_scaling
        model = cast(DrawModel, cls.of_job(spec, *described))
        model.input_shape = manifest.input_shape
        targets = manifest.target_scaling
        model.gives_float64 = targets is not None and targets.float_type == "float64"
        for name, weight in model.named_parameters():
            weight.detach().copy_(torch.tensor(draw[name]))
        Buffers(model.layers, "layers").load(draw)
        return model.eval()

    def forward(self, inputs: Tensor, generator: Generator | None = None) -> Tensor:
        inputs = channels_first(inputs, self.input_shape)
        check_shape(inputs.shape, self.input_shape)
        outputs = super().forward(inputs.to(self.gain.dtype), generator)
        if isinstance(self.likelihood, Gaussian):
            means, _ = self.likelihood.moments(outputs)
            return means if self.gives_float64 else means.to(outputs.dtype)
        return self.likelihood.log_probabilities(outputs)
