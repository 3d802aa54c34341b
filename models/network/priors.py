"""The prior over a network's flat weights."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import torch
from torch import Tensor, distributions

from bnode.spec.network.model import Prior

LOG_NOISE = "likelihood.log_noise"
# The log of a regression's noise is in units of the target's deviation, so it has its own scale.
LOG_NOISE_SCALE = 2.0


class WeightPrior:
    """Centred on zero. Vectors are shaped [parameter].

    A hierarchical prior is normal, with an unknown variance for each tensor that has a scaled
    inverse χ² prior. That variance is integrated out, which leaves each tensor a multivariate t.
    So a sampler has no funnel to climb, and a draw holds nothing but weights.
    """

    def __init__(self, spec: Prior, weights: Mapping[str, Tensor]) -> None:
        self.spec, self._degrees = spec, spec.degrees_of_freedom or 0.0
        self.scales = scales = torch.cat([_scales(spec, *named) for named in weights.items()])
        self._sizes = [weight.numel() for weight in weights.values()]
        self.tensors = [range(*ends) for ends in pairwise(accumulate(self._sizes, initial=0))]
        """Where each tensor lies in a position."""
        pools = spec.type == "hierarchical"
        self.pooled_degrees = [self._degrees * (pools and name != LOG_NOISE) for name in weights]
        """Each tensor's degrees of freedom if its scale is inferred, and otherwise 0."""
        # Worked out once, as each operation of a step is one more kernel on a GPU.
        if spec.type == "laplace":
            self._factors = -1 / scales
        elif spec.type == "student_t":
            self._factors = self._degrees * scales.square()
        else:
            self._factors = -1 / scales.square()
        if pools:
            self._counts, self._pooled = scales.new_tensor([self._sizes, self.pooled_degrees])
            self._tensor_of = torch.repeat_interleave(
                self._counts.new_tensor(self._sizes, dtype=torch.int64)
            )

    def log_density(self, position: Tensor) -> Tensor:
        """A single number in float64, up to a constant if the prior is hierarchical."""
        scales = self.scales.double()
        if self.spec.type == "hierarchical":
            squares, degrees = self._squares(position.double()), self._pooled.double()
            pooled = (degrees + self._counts) * (squares / degrees).log1p()
            return -torch.where(degrees > 0, pooled, squares).sum() / 2
        zero = torch.zeros_like(scales)
        family: distributions.Distribution = distributions.Normal(zero, scales, False)
        if self.spec.type == "laplace":
            family = distributions.Laplace(zero, scales, False)
        elif self.spec.type == "student_t":
            family = distributions.StudentT(zero + self._degrees, zero, scales, False)
        return family.log_prob(position.double()).sum()

    def gradient(self, position: Tensor) -> Tensor:
        """The gradient of the log density."""
        if self.spec.type == "laplace":
            return position.sign() * self._factors
        if self.spec.type == "student_t":
            return -(self._degrees + 1) * position / self._factors.addcmul(position, position)
        return -position * self.precisions(position) if self._degrees else position * self._factors

    def precisions(self, position: Tensor) -> Tensor:
        """1 over each weight's prior variance. An inferred one is its mean, given the position."""
        if self.spec.type != "hierarchical":
            return self.scales**-2
        degrees = self._pooled
        gains = (degrees + self._counts) / (degrees + self._squares(position))
        return -self._factors * torch.where(degrees > 0, gains, 1)[self._tensor_of]

    def _squares(self, position: Tensor) -> Tensor:
        """Each tensor's sum of squares, in units of its scale."""
        return torch.stack(
            [it.sum() for it in (position / self.scales).square().split(self._sizes)]
        )


def _scales(prior: Prior, name: str, weight: Tensor) -> Tensor:
    scale = LOG_NOISE_SCALE if name == LOG_NOISE else prior.scale
    if prior.fan_in and weight.ndim > 1:
        scale /= weight[0].numel() ** 0.5
    return weight.new_full([weight.numel()], scale)
