"""All that a kernel needs to know of a small dense network's posterior."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bnode.models.network.dense.program import Program
from bnode.models.network.likelihoods import Gaussian
from bnode.models.network.model import NetworkModel
from bnode.models.network.network import Network


class TensorPrior(NamedTuple):
    """The prior of the weights from `start` up to `stop`."""

    start: int
    stop: int
    variance: float
    degrees: float
    """Those of the hierarchical prior, or 0 for a normal one."""


@dataclass(frozen=True)
class DensePosterior:
    """Its log density is the model's, up to a constant, divided by the temperature."""

    program: Program
    priors: tuple[TensorPrior, ...]
    table: Tensor
    """On the host, shaped [example, column]: scaled inputs, then scaled targets or the class."""
    temperature: float

    @classmethod
    def of(cls, model: NetworkModel, train: Iterable[Any], temperature: float) -> "DensePosterior":
        """For a model that has a `program`. `train` is the arrays of inputs and of labels."""
        network, prior = model.module, model.prior
        assert isinstance(network, Network)
        assert model.program
        inputs, labels = train
        labels = torch.tensor(labels).view(len(labels), -1)
        if isinstance(likelihood := network.likelihood, Gaussian):
            labels = (labels - likelihood.mean.cpu()) / likelihood.deviation.cpu()
        table = torch.cat([network.features(inputs).cpu(), labels.float()], dim=1)
        priors = tuple(
            TensorPrior(part.start, part.stop, float(prior.scales[part.start]) ** 2, degrees)
            for part, degrees in zip(prior.tensors, prior.pooled_degrees, strict=True)
        )
        return cls(model.program, priors, table, temperature)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.priors[-1].stop

    def tiles(self, examples: int) -> Tensor:
        """The table in tiles of so many examples, [tile, column, example], ending in zeros."""
        padded = functional.pad(self.table, [0, 0, 0, -len(self.table) % examples])
        return padded.view(-1, examples, padded.shape[1]).transpose(1, 2).contiguous()
