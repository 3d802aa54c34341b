"""A last dense layer and its categorical loss, as the two kernels of classifier.cu."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnode.solvers.dense import Dense
from bnode.solvers.runtime import headers
from bnode.solvers.runtime.cuda import load_kernels

SOURCE = Path(__file__).parents[1] / "kernels" / "classifier.cu"
# Every example's block reads the whole weight, which only pays while that is small.
MAX_WEIGHTS = 1 << 15


@dataclass(frozen=True)
class ClassifierProgram:
    """The kernels for one size of last layer."""

    features: int
    classes: int

    @classmethod
    def of(cls, layer: Dense) -> Self | None:
        """The program for `layer`, or None if the kernels do not cover it."""
        small = layer.out_features <= headers.WARP and layer.weight.numel() <= MAX_WEIGHTS
        covered = small and layer.activation == "none"
        return cls(layer.in_features, layer.out_features) if covered else None

    @property
    def weight_blocks(self) -> int:
        return headers.ceil_div(self.features + 1, headers.WARP)

    def sources(self) -> dict[str, str]:
        sizes = {"FEATURES": self.features, "CLASSES": self.classes}
        constants = headers.declare(sizes | {"WEIGHT_BLOCKS": self.weight_blocks})
        return headers.sources_around(SOURCE, constants)

    def mean_loss(
        self, layer: Dense, features: Tensor, labels: Tensor, example_weights: Tensor | None
    ) -> Tensor:
        given = features.contiguous(), layer.weight, layer.bias, labels.long().contiguous()
        loss: Tensor = _MeanLoss.apply(self, example_weights, *given)
        return loss

    def launch(self, name: str, blocks: int, features: Tensor, *rest: Tensor | int) -> None:
        kernels = load_kernels(self, features.device)
        kernels.launch(name, (blocks, 1), self.classes * headers.WARP, features, *rest)


class _MeanLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        program: ClassifierProgram,
        example_weights: Tensor | None,
        features: Tensor,
        weight: Tensor,
        *rest: Tensor,
    ) -> Tensor:
        batch = len(features)
        losses, deltas = features.new_empty(batch), features.new_empty(batch, program.classes)
        program.launch("classifier_forward", batch, features, weight, *rest, losses, deltas)
        if example_weights is not None:
            losses *= example_weights
            deltas *= example_weights[:, None]
        ctx.program = program
        ctx.save_for_backward(features, weight, deltas)
        return losses.mean()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, _ = saved = ctx.saved_tensors
        blocks = ctx.program.weight_blocks + len(features)
        results = *map(torch.empty_like, (features, weight)), weight.new_empty(len(weight))
        ctx.program.launch("classifier_backward", blocks, *saved, gradient, len(features), *results)
        return None, None, *results, None
