"""A network's posterior, over its trainable weights as one flat vector."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from bnode.models.network.buffers import Buffers
from bnode.models.network.dense.program import Program
from bnode.models.network.layers.ode import OdeBlock
from bnode.models.network.likelihoods import Likelihood
from bnode.models.network.priors import WeightPrior
from bnode.samplers import FlatWeights
from bnode.spec.dataset import Shape
from bnode.spec.network.model import Prior
from bnode.spec.network.tuning import Traits


class Batch(NamedTuple):
    inputs: Tensor
    """Unscaled, shaped [example, ...]."""
    labels: Tensor
    """Class indices shaped [example], or values shaped [example, target]."""
    stands_for: int
    """The size of the training set."""


@dataclass(frozen=True)
class Parts:
    """What a network is made of, all on one device."""

    module: nn.Module
    """Its trainable parameters, the likelihood's last, are the weights."""
    names: Sequence[str]
    """The name under which each weight is stored."""
    likelihood: Likelihood
    buffers: Buffers
    """Those that each draw holds."""


class NetworkModel(ABC):
    """The `Model` of a network. A subclass says how inputs become outputs."""

    def __init__(self, parts: Parts, prior: Prior, traits: Traits) -> None:
        self.module, self.likelihood, self.buffers = parts.module, parts.likelihood, parts.buffers
        self.traits, self._prior = traits, prior
        flat = FlatWeights(self.module)
        self.position, self.device = flat.values, flat.values.device
        """The present weights, shaped [parameter]. Writing into it changes the module."""
        self.weights = dict(zip(parts.names, flat.parameters, strict=True))
        self.ode_blocks = [each for each in self.module.modules() if isinstance(each, OdeBlock)]
        self.statuses: list[Tensor] = []
        """The solvers' statuses, from the calls of `outputs` that did not wait for them."""
        self.has_device_to_itself = False
        """Whether no other chain runs beside it, so that its backward pass may use two streams."""

    @abstractmethod
    def outputs(
        self, inputs: Tensor, generator: Generator | None = None, *, wait: bool = True
    ) -> Tensor:
        """The likelihood's arguments at the present weights, shaped [example, output].

        Args:
            inputs: Unscaled floats on the model's device, shaped [example, ...].
            generator: For the built-in dropout, which is off without one.
            wait: If false, a solve on a GPU may add its status to `statuses` and not raise.
        """

    @abstractmethod
    def copy(self) -> Self:
        """A model like this one as it began, that shares no tensor with it."""

    def with_tighter_solvers(self) -> Self | None:
        """A copy that solves its ODEs ten times as exactly. None if bnode solves none of them."""
        return None

    @property
    def program(self) -> Program | None:
        """The network as the kernels for small dense networks take it. None if it is not one."""
        return None

    @property
    def prediction_bytes(self) -> int:
        """The most memory that predicting one example holds at once."""
        return self.traits.prediction_bytes

    @cached_property
    def prior(self) -> WeightPrior:
        return WeightPrior(self._prior, self.weights)

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: tuple(it.shape) for name, it in self.weights.items()} | self.buffers.shapes()

    def init(self, generator: Generator) -> Tensor:
        return self.position.clone()

    def value_and_grad(self, position: Tensor, batch: Batch) -> tuple[float, Tensor]:
        loss, gradient = self.loss_and_grad(position, batch.inputs, batch.labels)
        value = self.prior.log_density(position) - batch.stands_for * loss.double()
        return float(value), self.prior.gradient(position) - batch.stands_for * gradient

    def loss_and_grad(
        self,
        position: Tensor,
        inputs: Tensor,
        labels: Tensor,
        generator: Generator | None = None,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """A batch's mean negative log likelihood, and its gradient. It can run in a CUDA graph.

        `weights` multiply each example's term.
        """
        if position is not self.position:
            self.position.copy_(position)
        loss = self._mean_loss(inputs, labels, generator, weights)
        return loss.detach(), torch.cat([part.flatten() for part in self._gradients(loss)])

    def log_likelihood_and_grad(self, position: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The sum over a batch in float64, for a sampler that watches small changes in it."""
        self.position.copy_(position)
        outputs = self.outputs(batch.inputs)
        total = self.likelihood.log_density(outputs, batch.labels).sum(dtype=torch.float64)
        return total.detach(), torch.cat([part.flatten() for part in self._gradients(total)])

    def draw(self, position: Tensor) -> Tensor:
        return self.buffers.appended_to(position)

    @torch.no_grad()
    def pointwise_log_likelihood(self, draw: Tensor, batch: Batch) -> Tensor:
        parts = draw.split([int(np.prod(shape)) for shape in self.shapes.values()])
        named = zip(self.shapes.items(), parts, strict=True)
        self.position.copy_(draw[: len(self.position)])
        self.buffers.load({name: part.view(shape) for (name, shape), part in named})
        with self.predicting():
            return self.likelihood.log_density(self.outputs(batch.inputs), batch.labels)

    def flat_weights(self, draw: Mapping[str, Any]) -> Tensor:
        """The position of a stored draw, on the host."""
        return torch.from_numpy(np.concatenate([draw[name] for name in self.weights], axis=None))

    def predicting(self) -> AbstractContextManager[None]:
        """Puts the module in eval mode, and then each of its parts back in the mode that it had."""
        return self._in_eval_mode()

    @contextmanager
    def _in_eval_mode(self) -> Iterator[None]:
        modes = [(part, part.training) for part in self.module.modules()]
        self.module.eval()
        try:
            yield
        finally:
            for part, mode in modes:
                part.training = mode

    def _mean_loss(
        self, inputs: Tensor, labels: Tensor, generator: Generator | None, weights: Tensor | None
    ) -> Tensor:
        return self.likelihood.mean_loss(self.outputs(inputs, generator), labels, weights)

    def _gradients(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)


@contextmanager
def seeded_globally(device: torch.device, seed: int) -> Iterator[None]:
    """Seeds torch's own generator on that device, and afterwards puts its state back."""
    on_gpu = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)
