"""A gated linear unit, as a layer that a spec can name."""

from typing import Any

from pydantic import PositiveInt

from bnode.spec import CustomLayer


class Gated(CustomLayer):
    units: PositiveInt

    examples = (({"units": 3}, (5,)),)
    graph_safe = True

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 1:
            raise ValueError("A gated layer needs a flat input: put {type: flatten} before it.")
        return (self.units,)

    def parameter_count(self, shape: tuple[int, ...]) -> int:
        return 2 * self.units * (shape[0] + 1)

    def build(self, shape: tuple[int, ...]) -> Any:
        from torch import nn

        return nn.Sequential(nn.Linear(shape[0], 2 * self.units), nn.GLU())
