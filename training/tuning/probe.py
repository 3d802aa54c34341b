"""Gradients at any position and on any training examples, taken without disturbing a chain."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Generator, Tensor

from bnode.data.arrays import Examples, Indices
from bnode.models.network.buffers import Buffers
from bnode.models.network.fused.network import FusedNetwork
from bnode.models.network.network import Network
from bnode.samplers import FlatWeights
from bnode.spec.dataset import Augmentation
from bnode.training.chains.augmentation import augment


class Probe:
    """A private copy of a chain's network. Positions and gradients are shaped [parameter]."""

    def __init__(
        self, network: Network, train: Examples, augmentation: Augmentation, piece_examples: int
    ) -> None:
        self.network, self.examples = network.rebuilt(), len(train.labels)
        self._weights, self._fused = FlatWeights(self.network), FusedNetwork(self.network)
        self._train, self._augmentation, self._piece_examples = train, augmentation, piece_examples
        self._original_buffers, self._buffers = Buffers(network), Buffers(self.network)
        self.copy_buffers()
        self.check_for_stop: Callable[[], None] = lambda: None
        """Called before each piece of a pass, which it may break off by raising."""

    def copy_buffers(self) -> None:
        """Gives custom layers the buffers that they now have in the chain's network."""
        self._buffers.restore(self._original_buffers.tensors())

    def batch_gradient(
        self, position: Tensor, inputs: Tensor, labels: Tensor, generator: Generator | None = None
    ) -> Tensor:
        """The gradient of a batch's mean loss. This can run inside a CUDA graph."""
        self._weights.values.copy_(position)
        return self._weights.gradient(self._fused.mean_loss(inputs, labels, generator))

    def gradient(self, position: Tensor, rows: Indices, seed: int) -> Tensor:
        """The gradient of the mean loss of some rows. `seed` fixes dropout and augmentation."""
        device, total = position.device, torch.zeros_like(position)
        generator = torch.Generator(device).manual_seed(seed)
        for piece in np.array_split(rows, -(-len(rows) // self._piece_examples)):
            self.check_for_stop()
            inputs, labels = (torch.from_numpy(part[piece]).to(device) for part in self._train)
            inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
            if self._augmentation.enabled:
                inputs = augment(inputs, self._augmentation, generator)
            with _seeded_globally(device, seed):
                part = self.batch_gradient(position, inputs, labels, generator)
            total.add_(part, alpha=len(piece) / len(rows))
        return total


@contextmanager
def _seeded_globally(device: torch.device, seed: int) -> Iterator[None]:
    """A custom layer may use torch's own generator, and a difference needs the same masks twice."""
    on_gpu = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)
