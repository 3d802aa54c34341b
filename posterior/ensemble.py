"""The posterior predictive distribution: the average of many draws' predictions."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from bnode.models.network import Network
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Draw
from bnode.spec.job import JobSpec

# With no activations kept for backward, a few training batches fit where one did.
BATCHES_AT_ONCE = 4


class Predictive(NamedTuple):
    log_probabilities: NDArray[np.float64]
    """The log of the draws' mean class probabilities, shaped [example, class]."""
    mean_entropy: NDArray[np.float64]
    """The mean of each draw's own entropy, shaped [example]."""


@torch.no_grad()
def average_predictions(
    spec: JobSpec,
    manifest: Manifest,
    draws: Iterable[Draw],
    inputs: NDArray[Any],
    device: torch.device,
) -> Predictive:
    """One draw and one batch are on the device at a time, however many there are of either."""
    network = Network(spec.model, manifest.input_shape, manifest.scaling).to(device)
    batches = torch.tensor(inputs).split(BATCHES_AT_ONCE * spec.data.batch_size)
    log_total = torch.full((len(inputs), len(manifest.classes)), -math.inf, dtype=torch.float64)
    total_entropy, count = torch.zeros(len(inputs), dtype=torch.float64), 0
    # Without TF32 a GPU predicts what a CPU does, to rounding.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for draw in draws:
            network.load_state_dict({name: torch.from_numpy(part) for name, part in draw.items()})
            logits = torch.cat([network(batch.to(device)).cpu() for batch in batches])
            log_probabilities = logits.double().log_softmax(dim=1)
            log_total = torch.logaddexp(log_total, log_probabilities)
            total_entropy -= (log_probabilities.exp() * log_probabilities).sum(dim=1)
            count += 1
    return Predictive((log_total - math.log(count)).numpy(), (total_entropy / count).numpy())
