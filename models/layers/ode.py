"""A layer that solves an ODE."""

import torch
from torch import Tensor, nn

from bnode.solvers import SolverError, solve
from bnode.solvers.capture import is_capturing
from bnode.solvers.engines import choose_engine
from bnode.solvers.fused.engine import forget_tape
from bnode.solvers.options import Options
from bnode.spec.dataset import Shape
from bnode.spec.layers import Ode


class OdeBlock(nn.Module):
    most_attempts: Tensor
    """The most steps that a sample has tried in a sampling step, since this was last zeroed."""

    def __init__(self, field: nn.Module, layer: Ode, state_shape: Shape) -> None:
        super().__init__()
        self.field = field
        self._times = layer.time_span
        self._options = layer.solver.model_dump()
        self._state_shape = state_shape
        self.place: str | None = None
        """Where it stands in the spec, for errors to name."""
        self.unrolled_steps: int | None = None
        """The steps that the torch engine is to take inside a CUDA graph."""
        # Only the counts are kept: a whole Solution would keep its autograd graph alive.
        self.last_counts: tuple[Tensor, ...] = ()
        """Each sample's field calls and rejected steps in the latest solve."""
        self.register_buffer("most_attempts", torch.zeros((), dtype=torch.int32), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        options = self._options
        if self.unrolled_steps and is_capturing(state):
            options = options | {"max_steps": self.unrolled_steps}
        try:
            solution = solve(self.field, state, self._times, **options)
        except SolverError as error:
            error.layer = self.place
            raise
        self.last_counts = solution.nfe, solution.rejected_steps
        if solution.engine == "torch" and torch.is_grad_enabled():
            attempts = solution.accepted_steps + solution.rejected_steps
            self.most_attempts.clamp_(min=attempts.max())
        return solution.ys[-1]

    def forget_solves(self) -> None:
        """Gives up the room that earlier solves needed, which a diverging chain makes enormous."""
        self.most_attempts.zero_()
        forget_tape(self.field)

    def engine(self) -> tuple[str, str]:
        """The engine that solves this block on its present device, and the reason."""
        state = torch.empty(1, *self._state_shape, device=self.most_attempts.device)
        return choose_engine(self.field, state, Options(**self._options))
