"""A layer that solves an ODE."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from bnode.solvers import SolverError
from bnode.solvers.engines.choice import ENGINES, check_state, choose_engine
from bnode.solvers.engines.fused.engine import forget_tape, obstacle
from bnode.solvers.options import Options
from bnode.solvers.probes.mixing import mixes_samples
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.solution import Outcome
from bnode.solvers.span import Span
from bnode.spec.dataset import Shape
from bnode.spec.network.layers import CustomLayer, Ode, trace
from bnode.spec.section import FieldError


class OdeBlock(nn.Module):
    most_attempts: Tensor
    """The most steps that a sample has tried in a sampling step, since this was last zeroed."""

    def __init__(self, field: nn.Module, layer: Ode, state_shape: Shape) -> None:
        super().__init__()
        self.field = field
        self._span = Span.through(layer.time_span)
        self.options = Options(**layer.solver.model_dump())
        self._state_shape = state_shape
        parts = trace(*layer.branches(state_shape)["field"], "field")
        # No built-in layer mixes examples.
        self._may_mix = any(isinstance(part.layer, CustomLayer) for part in parts)
        self.place: str | None = None
        """Where it stands in the spec, for errors to name."""
        self.unrolled_steps: int | None = None
        """The steps that the torch engine is to take inside a CUDA graph."""
        # Only the counts are kept: a whole Solution would keep its autograd graph alive.
        self.last_counts: tuple[Tensor, ...] = ()
        """Each sample's field calls and rejected steps in the latest solve."""
        self.register_buffer("most_attempts", torch.zeros((), dtype=torch.int32), persistent=False)

    def forward(self, state: Tensor, shortcut: Callable[..., Outcome] | None = None) -> Tensor:
        """`shortcut` is an engine's `solve_onward`, which the caller knows to cover this block."""
        try:
            if shortcut:
                outcome = shortcut(self.field, state, self._span, self.options)
                end = outcome.ys.squeeze(0)  # Unlike an index, this costs backward nothing.
            else:
                outcome = self._solve(state)
                end = outcome.ys[-1]
        except SolverError as error:
            error.layer = self.place
            raise
        self.last_counts = outcome.nfe, outcome.rejected_steps
        return end

    def forget_solves(self) -> None:
        """Gives up the room that earlier solves needed, which a diverging chain makes enormous."""
        self.most_attempts.zero_()
        forget_tape(self.field)

    def engine(self) -> tuple[str, str]:
        """The engine that solves this block on its present device, and the reason."""
        return choose_engine(self.field, self._example(), self.options)

    def can_be_fused(self) -> bool:
        wanted = self.options.method == "tsit5" and self.options.engine != "torch"
        return wanted and obstacle(self.field, self._example(), self.options) is None

    def _example(self) -> Tensor:
        return torch.empty(1, *self._state_shape, device=self.most_attempts.device)

    def _solve(self, state: Tensor) -> Outcome:
        options = self.options
        if self.unrolled_steps and is_capturing(state):
            options = replace(options, max_steps=self.unrolled_steps)
        check_state(state, self._span)
        if self._may_mix and mixes_samples(self.field, state, self._span, options):
            raise FieldError(
                f"{self.place}.field",
                f"A custom layer in {self.place}.field mixes the examples of a batch, as batch "
                "norm does, but tsit5 steps each example on its own. Use a layer that keeps them "
                "apart, such as group_norm, or set solver.method to dopri5.",
            )
        engine, _ = choose_engine(self.field, state, options)
        outcome = ENGINES[engine](self.field, state, self._span, options)
        if engine == "torch" and torch.is_grad_enabled():
            attempts = outcome.accepted_steps + outcome.rejected_steps
            self.most_attempts.clamp_(min=attempts.max())
        return outcome
