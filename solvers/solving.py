"""`solve`: checks a problem, decides where to stop, and hands the segments to an engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bnode.solvers.dense import is_plain_dense
from bnode.solvers.engines import choose_engine
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.options import Options
from bnode.solvers.probes.mixing import mixes_samples
from bnode.solvers.probes.resting import TOLERANCE_SHARE, probe_if_needed
from bnode.solvers.probes.time_use import find_time_use
from bnode.solvers.problem import Problem
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.segments import cut, solve_segments, stops_within, with_margins
from bnode.solvers.span import Field, Span, equal_steps

MIXING = (
    "The field mixes samples: one row's slope depends on another row of y or t, but bnode steps "
    "each row on its own. If y0 is one system, give it a batch axis, y0[None], and index y[:, i]. "
    "If t should scale each row, write t[:, None]. If rows are meant to interact, as in batch "
    "norm, use method 'dopri5' with engine 'torchdiffeq', whose steps they share."
)


@dataclass(frozen=True)
class Solution:
    """What `solve` returns."""

    ys: Tensor
    """The state at each requested time, shaped [time, batch, ...]."""
    nfe: Tensor
    """Field calls that each sample needed, shaped [batch]."""
    accepted_steps: Tensor
    """Accepted steps of each sample, shaped [batch]."""
    rejected_steps: Tensor
    """Rejected steps of each sample, shaped [batch]."""
    engine: str
    """What ran the solve: `fused`, `torch` or `torchdiffeq`."""
    engine_reason: str
    """Why that engine was chosen."""


def solve(
    field: Field,
    y0: Tensor,
    times: Sequence[float] | Tensor,
    *,
    method: str | Tableau = Options.method,
    rtol: float = Options.rtol,
    atol: float = Options.atol,
    max_steps: int = Options.max_steps,
    step_size: float | None = Options.step_size,
    adjoint: str = Options.adjoint,
    checkpoint: bool = Options.checkpoint,
    engine: str = Options.engine,
    stops: Sequence[float] | Tensor = (),
    max_step_size: float | None = Options.max_step_size,
    smooth: bool = False,
) -> Solution:
    """Solves dy/dt = field(t, y) from `y0` at `times[0]`, and returns y at all `times`.

    Args:
        field: Takes `t` of shape [batch] and `y` of shape [batch, ...]. `t` is float64 unless the
            field cannot take that. Adaptive `tsit5` refuses a field that mixes samples.
        y0: The initial state, float32 or float64.
        times: Strictly rising or strictly falling. The solve lands exactly on the last.
        method: `tsit5`, which controls each sample's steps on its own and is the right choice
            for most non-stiff fields; a `Tableau`, which is run in the same way; `rodas5p`, for
            stiff fields of up to some dozens of components; or `dopri5`, `dopri8`, `bosh3`
            or `rk4`. On any field but a `DenseField`, torchdiffeq runs those four.
        rtol: Relative tolerance for the error of each step.
        atol: Absolute tolerance for the error of each step.
        max_steps: The most steps a sample may try between two stops, rejected ones included.
        step_size: Take equal steps no longer than this, with no error control.
        adjoint: `discrete` differentiates the steps that were taken. `backsolve` solves the
            adjoint equation backward, in constant memory but with less accurate gradients.
        checkpoint: Recompute each step during backward, rather than keep its activations.
        engine: `auto` uses the fused CUDA kernels where they apply and PyTorch elsewhere;
            `fused`, `torch` and `torchdiffeq` insist.
        stops: Times at which the field jumps or has a kink, in any order. No step crosses one.
        max_step_size: The longest adaptive step, for a field with pulses at unknown times.
        smooth: A promise that the field is smooth in `t` between the `stops`. Without it, an
            adaptive solve of a field that reads `t` also stops at each of `times`.

    Raises:
        SolverError: A sample could not reach the end. The subclass says why.
    """
    options = Options(
        method, rtol, atol, max_steps, step_size, adjoint, checkpoint, engine, max_step_size
    )
    problem = Problem(field, y0, Span.through(times), options)
    problem.check()
    chosen, reason = choose_engine(problem)
    stop_times = stops_within(problem.span, stops)
    use = find_time_use(field, y0, problem.span)
    problem = replace(problem, span=replace(problem.span, exact=use.exact))
    if not is_plain_dense(field) and mixes_samples(problem):
        raise ValueError(MIXING)
    # These two interpolate less accurately than they step.
    ends_at_outputs = options.rosenbrock or (method == "rk4" and chosen.name != "torchdiffeq")
    if ends_at_outputs or (use.may_pulse and step_size is None and not smooth):
        stop_times.update(problem.span.times[1:-1])
    segments = cut(problem.span, stop_times)
    _check_step_count(max(segment.length for segment in segments), options)
    if use.may_jump:
        rounded = any(map(_is_float32, (y0, times, stops)))
        segments = [with_margins(each, y0, rtol, float32_times=rounded) for each in segments]

    if is_plain_dense(field) and len(segments) == 1:
        later, *counts = chosen.solve(problem)
    else:
        later, *counts = solve_segments(chosen, problem, segments, use)
    ys = torch.cat([y0[None], later])

    if _may_repeat(ys, options) and (probed := probe_if_needed(field, ys, segments, options)):
        tighter = replace(options, rtol=TOLERANCE_SHARE * rtol, atol=TOLERANCE_SHARE * atol)
        problem = Problem(probed, probed.pair(y0), problem.span, tighter)
        if chosen.unsupported_reason(problem):
            chosen, _ = choose_engine(problem)
            reason = "the gradient of a state at rest needs steps of its own"
        later, *counts = solve_segments(chosen, problem, segments, use)
        ys = torch.cat([y0[None], later[:, :, 0]])
    nfe, accepted, rejected = counts
    return Solution(ys, nfe, accepted, rejected, chosen.name, reason)


def _may_repeat(ys: Tensor, options: Options) -> bool:
    """Whether a gradient will follow adaptive steps, which `solve` is free to choose anew."""
    adaptive = options.step_size is None and options.adjoint == "discrete"
    return ys.requires_grad and adaptive and options.engine != "fused" and not is_capturing(ys)


def _check_step_count(length: float, options: Options) -> None:
    for name in ("step_size", "max_step_size"):
        size = getattr(options, name)
        if size is not None and (steps := equal_steps(length, size)) > options.max_steps:
            raise ValueError(
                f"A {name} of {size} takes {steps} steps and max_steps is {options.max_steps}: "
                "raise one of them."
            )


def _is_float32(values: object) -> bool:
    return getattr(values, "dtype", None) in (torch.float32, np.float32)
