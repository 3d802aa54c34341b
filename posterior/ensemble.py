"""The posterior predictive distribution: the average of many draws' predictions."""

from collections.abc import Iterable
from typing import Any

import torch
from numpy.typing import NDArray

from bnode.data.arrays import Inputs
from bnode.models.likelihoods import Gaussian
from bnode.models.network import Network
from bnode.posterior.averages import ClassAverage, ValueAverage
from bnode.posterior.drawn_network import DrawnNetwork
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Draw
from bnode.spec.job import JobSpec

Average = ClassAverage | ValueAverage


@torch.no_grad()
def average_draws(
    spec: JobSpec,
    manifest: Manifest,
    draws: Iterable[Draw],
    inputs: Inputs,
    device: torch.device,
    labels: NDArray[Any] | None = None,
) -> Average:
    drawn = DrawnNetwork(spec, manifest, device)
    average = new_average(drawn.network, labels)
    for draw in draws:
        drawn.take(draw)
        average.add(drawn.outputs(inputs))
    return average


def new_average(network: Network, labels: NDArray[Any] | None) -> Average:
    if isinstance(network.likelihood, Gaussian):
        return ValueAverage(network.likelihood, labels)
    return ClassAverage(network.likelihood, labels)
