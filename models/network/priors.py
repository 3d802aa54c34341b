"""The prior over a network's flat weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, distributions

from bnode.spec.network.model import Prior

LOG_NOISE = "likelihood.log_noise"
# The log of a regression's noise is in units of the target's deviation, so it has its own scale.
LOG_NOISE_SCALE = 2.0


class WeightPrior:
    """Independent for each weight, and centred on zero. Vectors are shaped [parameter]."""

    def __init__(self, spec: Prior, weights: Mapping[str, Tensor]) -> None:
        self.spec, self._degrees = spec, spec.degrees_of_freedom
        self.scales = scales = torch.cat([_scales(spec, *named) for named in weights.items()])
        # Worked out once, as each operation of a step is one more kernel on a GPU.
        if spec.type == "laplace":
            self._factors = -1 / scales
        elif self._degrees:
            self._factors = self._degrees * scales.square()
        else:
            self._factors = -1 / scales.square()

    def log_density(self, position: Tensor) -> Tensor:
        """A single number, in float64."""
        scales = self.scales.double()
        zero = torch.zeros_like(scales)
        family: distributions.Distribution = distributions.Normal(zero, scales, False)
        if self.spec.type == "laplace":
            family = distributions.Laplace(zero, scales, False)
        elif self._degrees:
            family = distributions.StudentT(zero + self._degrees, zero, scales, False)
        return family.log_prob(position.double()).sum()

    def gradient(self, position: Tensor) -> Tensor:
        """The gradient of the log density."""
        if self.spec.type == "laplace":
            return position.sign() * self._factors
        if self._degrees:
            return -(self._degrees + 1) * position / self._factors.addcmul(position, position)
        return position * self._factors


def _scales(prior: Prior, name: str, weight: Tensor) -> Tensor:
    scale = LOG_NOISE_SCALE if name == LOG_NOISE else prior.scale
    if prior.fan_in and weight.ndim > 1:
        scale /= weight[0].numel() ** 0.5
    return weight.new_full([weight.numel()], scale)
