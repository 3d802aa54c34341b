"""Rosenbrock steps in plain PyTorch, for stiff fields. Each sample has its own steps.

The Jacobian comes from autograd, with one backward pass for each component of the state. A
gradient goes back through those passes too, so it is the exact one of the steps that were taken.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bnode.solvers.control import error_norm, per_sample
from bnode.solvers.engines.progress import Progress
from bnode.solvers.methods.rodas5p import Rosenbrock
from bnode.solvers.problem import Outcome, Problem
from bnode.solvers.runtime.cuda import is_capturing
from bnode.solvers.span import Field


class StiffEngine:
    """Runs Rodas5P on any field that autograd can differentiate twice, on any device."""

    name, is_compiled = "torch", False

    def unsupported_reason(self, problem: Problem) -> str | None:
        return None if problem.options.rosenbrock else problem.missing_tableau() or "it is explicit"

    def solve(self, problem: Problem) -> Outcome:
        """It gives only the state at the end, as its error control covers no interpolation."""
        y0, options, rate = problem.y0, problem.options, problem.rate()
        assert options.rosenbrock
        if is_capturing(y0):
            raise ValueError("rodas5p cannot run in a CUDA graph: solve outside the graph.")
        progress, state = Progress(problem), y0
        slope = rate(y0.new_zeros(len(y0)), y0)
        method, span = options.rosenbrock, problem.span
        # The field's time is clamped to the span, and so has no derivative on its very edge.
        rounding = 2 * torch.finfo(span.time_type(y0)).eps * span.magnitude
        margin = min(2 * span.margins[0] + rounding, span.length / 2)
        for start, stop in progress.steps(rate, slope):
            arguments = (
                method,
                rate,
                start.clamp(min=margin),
                slope.requires_grad or y0.requires_grad,
            )
            after, error = take_step(*arguments, start, stop, state)
            error = error_norm(error, state, after, options.rtol, options.atol)
            accept = progress.judge(error)
            if after.requires_grad and error.isnan().any():
                # Masking is not enough: backward would multiply the discarded NaN by zero.
                after, _ = take_step(*arguments, start, torch.where(accept, stop, start), state)
            state = torch.where(per_sample(accept, state), after, state)
        return Outcome(state[None], *progress.counts())


def take_step(
    method: Rosenbrock,
    rate: Field,
    inside: Tensor,
    tracked: bool,
    start: Tensor,
    stop: Tensor,
    state: Tensor,
) -> tuple[Tensor, Tensor]:
    """The state of each sample at its `stop`, and the estimate of that state's error.

    The Jacobian is taken at the time `inside`, which keeps off a jump at the start. `tracked` says
    whether a gradient may follow. The equations are multiplied by the step's size, which may be 0.
    """
    size, flat = (
        (stop - start).to(state.dtype)[:, None],
        state.flatten(1) if state.ndim > 1 else state[:, None],
    )
    slope, jacobian, drift = _linearise(rate, inside, state, tracked)
    identity = torch.eye(flat.shape[1], dtype=state.dtype, device=state.device)
    *factors, _ = torch.linalg.lu_factor_ex(identity / method.gamma - size[..., None] * jacobian)
    increments, point = list[Tensor](), flat
    for stage, node in enumerate(method.nodes):
        if stage:
            point = flat + _weighted_sum(method.coupling[stage], increments)
            time = stop if node == 1 else start + node * (stop - start)
            slope = rate(time, point.reshape(state.shape)).reshape(flat.shape)
        side = size * (slope + method.drift[stage] * size * drift)
        side = side + _weighted_sum(method.feedback[stage], increments)
        increments.append(torch.linalg.lu_solve(*factors, side[..., None])[..., 0])
    return (point + increments[-1]).reshape(state.shape), increments[-1].reshape(state.shape)


def _linearise(
    rate: Field, time: Tensor, state: Tensor, tracked: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The slope as [batch, n], and its derivatives by the state and by time."""
    with torch.inference_mode(False), torch.enable_grad():
        shift = torch.zeros(state.shape, dtype=state.dtype, device=state.device, requires_grad=True)
        time = time.clone().requires_grad_()
        # Adding 0 times both keeps them in the graph of a field that reads neither.
        slope = rate(time, state + shift) + 0 * (shift + per_sample(time, state).to(state.dtype))
        slope = slope.reshape(len(state), -1)
        rows = [
            torch.autograd.grad(
                component.sum(), (shift, time), retain_graph=True, create_graph=tracked
            )
            for component in slope.unbind(dim=1)
        ]
    jacobian = torch.stack([by_state.reshape(slope.shape) for by_state, _ in rows], dim=1)
    drift = torch.stack([by_time for _, by_time in rows], dim=1).to(state.dtype)
    # An infinite derivative, as that of a root at 0, would spoil every step from there.
    jacobian, drift = (part.nan_to_num(0, 0, 0) for part in (jacobian, drift))
    return slope if tracked else slope.detach(), jacobian, drift


def _weighted_sum(weights: Sequence[float], terms: Sequence[Tensor]) -> Tensor | float:
    return sum((weight * term for weight, term in zip(weights, terms, strict=True)), 0.0)
