"""The posterior predictive distribution: the average of many draws' predictions."""

from collections.abc import Iterable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from bnode.data.arrays import Inputs
from bnode.models.likelihoods import Gaussian
from bnode.models.network import Network
from bnode.posterior.averages import ClassAverage, ValueAverage
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Draw
from bnode.spec.job import JobSpec

# With no activations kept for backward, a few training batches fit where one did.
BATCHES_AT_ONCE = 4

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
    """One draw and one batch are on the device at a time, however many there are of either."""
    described = manifest.input_shape, manifest.scaling, manifest.target_scaling
    network = Network.of_job(spec, *described).to(device)
    average = new_average(network, labels)
    # Without TF32 a GPU predicts what a CPU does, to rounding.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        for draw in draws:
            for name, values in draw.items():
                network.get_parameter(name).copy_(torch.from_numpy(values))
            average.add(outputs_in_batches(network, inputs, spec.data.batch_size))
    return average


def new_average(network: Network, labels: NDArray[Any] | None) -> Average:
    if isinstance(network.likelihood, Gaussian):
        return ValueAverage(network.likelihood, labels)
    return ClassAverage(network.likelihood, labels)


def outputs_in_batches(network: Network, inputs: Inputs, batch_size: int) -> Tensor:
    size, device = BATCHES_AT_ONCE * batch_size, network.gain.device
    batches = (inputs[start : start + size] for start in range(0, len(inputs), size))
    return torch.cat([network(torch.tensor(batch, device=device)) for batch in batches])
