"""A layer that solves an ODE."""

from torch import Tensor, nn

from bnode.solvers import solve
from bnode.solvers.engines import choose_engine
from bnode.solvers.options import Options
from bnode.spec.dataset import Shape
from bnode.spec.layers import Ode


class OdeBlock(nn.Module):
    def __init__(self, field: nn.Module, layer: Ode, state_shape: Shape) -> None:
        super().__init__()
        self.field = field
        self._times = layer.time_span
        self._options = layer.solver.model_dump()
        self._state_shape = state_shape
        # Only the counts are kept: a whole Solution would keep its autograd graph alive.
        self.last_counts: tuple[Tensor, ...] = ()
        """Each sample's field calls and rejected steps in the latest solve."""

    def forward(self, state: Tensor) -> Tensor:
        solution = solve(self.field, state, self._times, **self._options)
        self.last_counts = solution.nfe, solution.rejected_steps
        return solution.ys[-1]

    def engine(self) -> tuple[str, str]:
        """The engine that solves this block on its present device, and the reason."""
        state = next(self.parameters()).new_empty(1, *self._state_shape)
        return choose_engine(self.field, state, Options(**self._options))
