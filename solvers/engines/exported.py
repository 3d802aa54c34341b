"""A solve that `torch.export` can trace, so that a model can be served without bnode.

No branch here depends on a value. Adaptive steps are those of the plain engine, in a
`torch.while_loop`. An exported program cannot raise, so a sample that fails comes out as NaN.
"""

import math

import torch
from torch import Tensor

from bnode.solvers import control
from bnode.solvers.engines.plain import take_step
from bnode.solvers.methods import TABLEAUS
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.solvers.problem import Problem
from bnode.solvers.span import Field, equal_steps

# Tsit5 stands in for dopri8, and may need this many times its steps.
STEP_ALLOWANCE = 4

Carried = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


def final_state(problem: Problem) -> Tensor:
    """The state at the end of the problem's span."""
    options, length, state = problem.options, problem.span.length, problem.y0
    rate = problem.span.in_elapsed_time(problem.field)
    tableau = TABLEAUS.get(str(options.method), TSIT5)
    start = state.new_zeros(state.shape[0])
    slope = rate(start, state)
    if options.step_size is None:
        return _adaptively(problem, tableau, rate, start, slope)
    size = length / (count := equal_steps(length, options.step_size))
    for index in range(count):
        step = take_step(
            tableau, rate, start + index * size, start + (index + 1) * size, state, slope
        )
        state, slope = step.after, step.slopes[-1]
    return state


def _adaptively(
    problem: Problem, tableau: Tableau, rate: Field, start: Tensor, slope: Tensor
) -> Tensor:
    options, length = problem.options, problem.span.length
    most = options.max_steps * (1 if options.method in TABLEAUS else STEP_ALLOWANCE)
    limits = length, options.rtol, options.atol, tableau.order

    def is_active(elapsed: Tensor, size: Tensor) -> Tensor:
        return (elapsed < length) & (size >= control.min_step(elapsed, length))

    def goes_on(tried: Tensor, elapsed: Tensor, size: Tensor, *_: Tensor) -> Tensor:
        return (tried < most) & is_active(elapsed, size).any()

    def advance(
        tried: Tensor, elapsed: Tensor, size: Tensor, memory: Tensor, state: Tensor, slope: Tensor
    ) -> Carried:
        stop = torch.where(elapsed + control.STRETCH * size < length, elapsed + size, length)
        step = take_step(tableau, rate, elapsed, stop, state, slope)
        error = control.error_norm(step.error, state, step.after, options.rtol, options.atol)
        controller = control.AdaptiveController(*limits, last_error=memory)
        accept, size = controller.judge(elapsed, stop, error)
        taken = control.per_sample(accept, state)
        state, slope = step.after.where(taken, state), step.slopes[-1].where(taken, slope)
        memory = torch.as_tensor(controller.last_error)
        return tried + 1, stop.where(accept, elapsed), size, memory, state, slope

    size = control.AdaptiveController(*limits).first_size(rate, problem.y0, slope)
    tried = start.new_zeros((), dtype=torch.int64)
    first = tried, start, size, start + 1, problem.y0.contiguous(), slope.contiguous()
    _, elapsed, _, _, state, _ = torch.while_loop(goes_on, advance, first)
    return torch.where(control.per_sample(elapsed < length, state), math.nan, state)
