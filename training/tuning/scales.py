"""Each parameter's step size, as a multiple of the chain's. Vectors are shaped [parameter]."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Adam moves every weight about equally far, so a unit with many inputs needs shorter moves. Units
# with up to this many take the whole step.
FEW_INPUTS = 8
# A unit that is silent now may speak later, so no weight counts as much flatter than its tensor.
LEAST_SHARE = 0.01


def descent_scales(weights: Sequence[Tensor]) -> Tensor:
    inputs = [max(FEW_INPUTS, each[0].numel() if each.ndim > 1 else 1) for each in weights]
    pairs = zip(weights, inputs, strict=True)
    return torch.cat([each.new_full([each.numel()], (FEW_INPUTS / n) ** 0.5) for each, n in pairs])


def tensor_scales(weights: Sequence[Tensor], curvature: Tensor) -> Tensor:
    """One scale for each tensor, which evens out their mean curvatures. The sharpest gets 1."""
    means = _tensor_means(weights, curvature)
    return means.max() / means


def rmsprop_scales(weights: Sequence[Tensor], curvature: Tensor, epsilon: float) -> Tensor:
    """pSGLD's preconditioner within each tensor, on top of the tensors' own scales."""
    means = _tensor_means(weights, curvature)
    within = (epsilon + means.sqrt()) / (epsilon + curvature.clamp(min=LEAST_SHARE * means).sqrt())
    return tensor_scales(weights, curvature) * within


def _tensor_means(weights: Sequence[Tensor], values: Tensor) -> Tensor:
    parts = values.split([each.numel() for each in weights])
    return torch.cat([part.mean().expand_as(part) for part in parts])
