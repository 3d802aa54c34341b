"""Custom layers that hold state beside their weights."""

import torch
from torch import nn

from bnode.spec import CustomLayer
from bnode.spec.network.layers import registry
from tests.training.jobs import LOGITS, POOLED, small_spec

WIDTH = 49


class Projection(nn.Module):
    """Random features, which differ from chain to chain."""

    def __init__(self, persistent=True):
        super().__init__()
        self.register_buffer("matrix", torch.randn(WIDTH, WIDTH) / 7, persistent=persistent)
        self.register_buffer("order", torch.randperm(WIDTH), persistent=persistent)

    def forward(self, values):
        return values[:, self.order] @ self.matrix


class RunningCentre(nn.Module):
    """Puts a new tensor in its buffer's place at each step."""

    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(WIDTH, dtype=torch.float64))

    def forward(self, values):
        if self.training:
            self.centre = 0.9 * self.centre + 0.1 * values.detach().mean(dim=0).double()
        return values - self.centre.float()


def batch_norm():
    return nn.BatchNorm1d(WIDTH)


def spec_with(monkeypatch, make_module, graphed=False, **overrides):
    """A linear model of the digits, with a custom layer at `layers.2`."""

    class Custom(CustomLayer):
        graph_safe = graphed
        examples = (({}, (WIDTH,)),)

        def build(self, shape):
            return make_module()

    monkeypatch.setitem(registry.BUILT_IN, "custom", Custom)
    return small_spec(model={"layers": [*POOLED, {"type": "custom"}, LOGITS]}, **overrides)
