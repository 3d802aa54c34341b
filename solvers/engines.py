"""`solve`, and the choice of the engine behind it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bnode.solvers import diffeq, plain
from bnode.solvers.fused import engine as fused
from bnode.solvers.options import Options
from bnode.solvers.solution import Outcome, Solution
from bnode.solvers.span import Field, Span, equal_steps

ENGINES: dict[str, Callable[..., Outcome]] = {
    "torch": plain.solve,
    "fused": fused.solve,
    "torchdiffeq": diffeq.solve,
}


def solve(
    field: Field,
    y0: Tensor,
    times: Sequence[float] | Tensor,
    *,
    method: str = Options.method,
    rtol: float = Options.rtol,
    atol: float = Options.atol,
    max_steps: int = Options.max_steps,
    step_size: float | None = Options.step_size,
    adjoint: str = Options.adjoint,
    checkpoint: bool = Options.checkpoint,
    engine: str = Options.engine,
) -> Solution:
    """Solves dy/dt = field(t, y) from `y0` at `times[0]`, and returns y at all `times`.

    Args:
        field: Takes `t` of shape [batch] and `y` of shape [batch, ...]. Samples must not mix.
        y0: The initial state, float32 or float64.
        times: Strictly rising or strictly falling. The solve lands exactly on the last.
        method: `tsit5`, which controls each sample's steps on its own and is the right choice
            for most non-stiff fields; or torchdiffeq's `dopri5`, `dopri8`, `bosh3` or `rk4`.
        rtol: Relative tolerance for the error of each step.
        atol: Absolute tolerance for the error of each step.
        max_steps: The most steps a sample may try, rejected ones included.
        step_size: Take equal steps no longer than this, with no error control.
        adjoint: `discrete` differentiates the steps that were taken. `backsolve` solves the
            adjoint equation backward, in constant memory but with less accurate gradients.
        checkpoint: Recompute each step during backward, rather than keep its activations.
        engine: `auto` uses the fused CUDA kernels where they apply and PyTorch elsewhere;
            `fused` and `torch` insist.

    Raises:
        SolverError: A sample could not reach the end. The subclass says why.
    """
    options = Options(method, rtol, atol, max_steps, step_size, adjoint, checkpoint, engine)
    span = Span.through(times)
    if y0.ndim == 0 or y0.numel() == 0:
        raise ValueError(f"y0 must have shape [batch, ...] and hold values, not {list(y0.shape)}.")
    if y0.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"y0 must be float32 or float64, not {y0.dtype}: convert it first.")
    limits = torch.finfo(y0.dtype)
    if not limits.tiny / limits.eps**2 <= span.length <= limits.max:
        raise ValueError(
            f"A time span of {span.length:g} cannot be stepped through in {y0.dtype}: rescale time."
        )
    if step_size is not None and (steps := equal_steps(span.length, step_size)) > max_steps:
        raise ValueError(
            f"A step_size of {step_size} takes {steps} steps and max_steps is {max_steps}: "
            "raise one of them."
        )
    name, reason = choose_engine(field, y0, options)
    return Solution(*ENGINES[name](field, y0, span, options), engine=name, engine_reason=reason)


def choose_engine(field: Field, y0: Tensor, options: Options) -> tuple[str, str]:
    """The name of the engine for this solve, and the reason."""
    if options.method != "tsit5":
        return "torchdiffeq", f"{options.method} is one of torchdiffeq's methods"
    if options.engine == "torch":
        return "torch", "it was asked for"
    obstacle = fused.obstacle(field, y0, options)
    if obstacle is None:
        return "fused", "the field is dense and the state is on a GPU"
    if options.engine == "fused":
        raise ValueError(f"Cannot use engine 'fused': {obstacle}. Use engine 'auto'.")
    return "torch", obstacle
