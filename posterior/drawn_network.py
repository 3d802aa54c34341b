"""A job's network, taking the weights of one draw after another."""

import torch
from torch import Tensor

from bnode.data.arrays import Inputs
from bnode.models.network import Network
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Draw
from bnode.spec.job import JobSpec

# With no activations kept for backward, a few training batches fit where one did.
BATCHES_AT_ONCE = 4


class DrawnNetwork:
    """One draw and one batch are on the device at a time, however many there are of either."""

    def __init__(self, spec: JobSpec, manifest: Manifest, device: torch.device) -> None:
        described = manifest.input_shape, manifest.scaling, manifest.target_scaling
        self.network = Network.of_job(spec, *described).to(device)
        self._batch_size = spec.data.batch_size

    @torch.no_grad()
    def take(self, draw: Draw) -> None:
        for name, values in draw.items():
            self.network.get_parameter(name).copy_(torch.from_numpy(values))

    @torch.no_grad()
    def outputs(self, inputs: Inputs) -> Tensor:
        # Without TF32 a GPU predicts what a CPU does, to rounding.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            return outputs_in_batches(self.network, inputs, self._batch_size)


def outputs_in_batches(network: Network, inputs: Inputs, batch_size: int) -> Tensor:
    size, device = BATCHES_AT_ONCE * batch_size, network.gain.device
    batches = (inputs[start : start + size] for start in range(0, len(inputs), size))
    return torch.cat([network(torch.tensor(batch, device=device)) for batch in batches])
