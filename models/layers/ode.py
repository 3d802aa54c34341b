"""A layer that solves an ODE."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bnode.solvers import Solution, SolverError, plain, solve
from bnode.solvers.capture import is_capturing
from bnode.solvers.cpu.coverage import covers
from bnode.solvers.engines import choose_engine
from bnode.solvers.fused.engine import forget_tape
from bnode.solvers.options import Options
from bnode.solvers.span import Span
from bnode.solvers.step import Advance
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

    @property
    def has_compiled_step(self) -> bool:
        """On the CPU. Asking for the torch engine by name keeps it plain."""
        options = Options(**self._options)
        usual = (options.method, options.engine, options.checkpoint) == ("tsit5", "auto", False)
        return usual and covers(self.field)

    def forward(self, state: Tensor, stepper: Callable[..., Advance] | None = None) -> Tensor:
        """Given the field and the span, `stepper` makes a step for the plain engine to take."""
        options = self._options
        if self.unrolled_steps and is_capturing(state):
            options = options | {"max_steps": self.unrolled_steps}
        try:
            if stepper is None:
                solution = solve(self.field, state, self._times, **options)
            else:
                span = Span.through(self._times)
                given = self.field, state, span, Options(**options), stepper(self.field, span)
                solution = Solution(*plain.solve(*given), "torch", "its step is compiled")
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
