"""The Numba engine. Numba is slow to import, so only a solve loads it."""

from bnode.solvers.dense import DenseField
from bnode.solvers.problem import Outcome, Problem

# The slope below zero of each activation that is two straight lines. The derivative of these shows
# in their value, and they need no exponential, which Numba would take one number at a time.
NEGATIVE_SLOPES = {"none": 1.0, "relu": 0.0, "leaky_relu": 0.01}


class NumbaEngine:
    """Runs any tableau on a piecewise linear dense field, with each step compiled for the CPU."""

    name, is_compiled = "numba", True

    def unsupported_reason(self, problem: Problem) -> str | None:
        field = problem.field
        if reason := problem.missing_tableau():
            return reason
        if problem.y0.device.type != "cpu":
            return "the Numba kernels run on the CPU"
        if type(field) is not DenseField or field.time_input:
            return "the Numba kernels need a dense field with no time_input"
        if uncovered := [name for name in field.activations if name not in NEGATIVE_SLOPES]:
            return f"the Numba kernels have no {uncovered[0]}"
        if problem.options.checkpoint:
            return "checkpointing was asked for"
        if problem.span.interior:
            return "the Numba kernels give the last state only"
        return field.unsupported_state_reason(problem.y0)

    def solve(self, problem: Problem) -> Outcome:
        from bnode.solvers.engines.cpu import steps

        return steps.solve(problem)
