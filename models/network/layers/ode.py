"""A layer that solves an ODE."""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from bnode.solvers import SolverError
from bnode.solvers.engines import Engine, choose_engine
from bnode.solvers.engines.exported import final_state
from bnode.solvers.engines.fused.engine import FusedEngine, compile_ahead_for, forget_tape
from bnode.solvers.layered import LayeredField
from bnode.solvers.options import Options
from bnode.solvers.probes.mixing import mixes_samples
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.runtime.cuda import SideStream, is_capturing
from bnode.solvers.span import Span, equal_steps
from bnode.spec.dataset import Shape
from bnode.spec.network.layers import Ode
from bnode.spec.section import FieldError


class OdeBlock(nn.Module):
    """Carries a batch of states [batch, ...] along dy/dt = field(t, y), over its time span."""

    most_attempts: Tensor
    """The most steps that a sample has tried in a sampling step, since this was last zeroed."""

    def __init__(self, field: LayeredField, layer: Ode, state_shape: Shape) -> None:
        super().__init__()
        self.field = field
        self._time_span, self._span = layer.time_span, Span.through(layer.time_span)
        self.options = Options(**layer.solver.model_dump())
        self._state_shape = state_shape
        self.place: str | None = None
        """Where the block stands in the spec, for errors to name."""
        self.unrolled_steps: int | None = None
        """The steps that the torch engine is to take inside a CUDA graph."""
        # Only the counts are kept: a whole Solution would keep its autograd graph alive.
        self.last_counts: tuple[Tensor, ...] = ()
        """Each sample's field calls and rejected steps in the latest solve."""
        self.register_buffer("most_attempts", torch.zeros((), dtype=torch.int32), persistent=False)

    def forward(
        self,
        state: Tensor,
        engine: Engine | None = None,
        side_stream: SideStream | None = None,
        statuses: list[Tensor] | None = None,
    ) -> Tensor:
        """The state at the end of the span.

        `engine` is this block's `compiled_engine`; without it one is chosen at each call.
        `side_stream` and `statuses` are as in a `Problem`.
        """
        given = self._span, self.options, side_stream, statuses
        problem = Problem(self.field, state, *given, crowded=not torch.is_grad_enabled())
        if torch.compiler.is_exporting():
            return final_state(problem)
        try:
            outcome = engine.solve(problem) if engine else self._choose_and_solve(problem)
        except SolverError as error:
            error.layer = self.place
            raise
        self.last_counts = outcome.nfe, outcome.rejected_steps
        return outcome.ys.squeeze(0)  # Unlike an index, this costs backward nothing.

    def fixed_times(self) -> list[float]:
        """Where its steps begin and end, if they have a fixed size."""
        start, stop = self._time_span
        count = equal_steps(abs(stop - start), self.options.step_size or math.inf)
        return [start + (stop - start) * index / count for index in range(count + 1)]

    def forget_solves(self) -> None:
        """Forgets how many steps earlier solves needed, which a diverging chain makes enormous."""
        self.most_attempts.zero_()
        forget_tape(self.field)

    def engine(self) -> tuple[str, str]:
        """The name of the engine that solves this block in a `FusedNetwork`, and the reason.

        Raises a ValueError if the spec insists on an engine that cannot, on the present device.
        """
        engine, reason = self._fastest_engine()
        return engine.name, reason

    def compiled_engine(self) -> Engine | None:
        """The engine whose kernels cover this block on its present device, if there is one."""
        with suppress(ValueError):
            if (engine := self._fastest_engine()[0]).is_compiled:
                return engine
        return None

    def compile_ahead(self) -> None:
        """Starts to compile its CUDA kernels, if it has any."""
        if isinstance(self.compiled_engine(), FusedEngine):
            compile_ahead_for(self._typical_problem())

    def _fastest_engine(self) -> tuple[Engine, str]:
        return choose_engine(self._typical_problem(), allow_numba=True)

    def _typical_problem(self) -> Problem:
        state = torch.empty(1, *self._state_shape, device=self.most_attempts.device)
        return Problem(self.field, state, self._span, self.options)

    def _choose_and_solve(self, problem: Problem) -> Outcome:
        if self.unrolled_steps and is_capturing(problem.y0):
            problem = replace(problem, options=replace(self.options, max_steps=self.unrolled_steps))
        problem.check()
        if not self.field.keeps_samples_apart and mixes_samples(problem):
            raise FieldError(
                f"{self.place}.field",
                f"A custom layer in {self.place}.field mixes the examples of a batch, as batch "
                "norm does, but tsit5 steps each example on its own. Use a layer that keeps them "
                "apart, such as group_norm, or set solver.method to dopri5.",
            )
        engine, _ = choose_engine(problem)
        outcome = engine.solve(problem)
        if engine.name == "torch" and torch.is_grad_enabled():
            attempts = outcome.accepted_steps + outcome.rejected_steps
            self.most_attempts.clamp_(min=attempts.max())
        return outcome
