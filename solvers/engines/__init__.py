"""The engines that solve a `Problem`, and the one place that chooses among them."""

from typing import Protocol

from bnode.solvers.engines.cpu import NumbaEngine
from bnode.solvers.engines.diffeq import TorchdiffeqEngine
from bnode.solvers.engines.fused.engine import FusedEngine
from bnode.solvers.engines.plain import PlainEngine
from bnode.solvers.engines.stiff import StiffEngine
from bnode.solvers.problem import Outcome, Problem


class Engine(Protocol):
    """One implementation of a differentiable solve."""

    name: str
    """What a `Solution` and a job's description call the engine."""
    is_compiled: bool
    """Whether its kernels stand in for the field's layers, which gives first derivatives only."""

    def unsupported_reason(self, problem: Problem) -> str | None:
        """Why the engine cannot solve `problem`, as a clause for a message, or None if it can."""
        ...

    def solve(self, problem: Problem) -> Outcome:
        """Solves a problem that the engine supports. Raises a `SolverError` if a sample fails."""
        ...


# The fastest come first.
ENGINES: tuple[Engine, ...] = (
    FusedEngine(),
    NumbaEngine(),
    PlainEngine(),
    StiffEngine(),
    TorchdiffeqEngine(),
)


def choose_engine(problem: Problem, *, allow_numba: bool = False) -> tuple[Engine, str]:
    """The first engine that supports `problem`, and the reason for that choice.

    Args:
        problem: Its `options.engine`, unless that is `auto`, names the only engine to try.
        allow_numba: Whether the caller can do without hooks on the field's layers and without
            second derivatives, and solves often enough to repay Numba's seconds of compiling.

    Raises:
        ValueError: The engine that was asked for does not support the problem.
    """
    asked, reasons = problem.options.engine, list[str]()
    for engine in ENGINES:
        if asked not in ("auto", engine.name) or (engine.name == "numba" and not allow_numba):
            continue
        if reason := engine.unsupported_reason(problem):
            reasons.append(reason)
        elif asked == engine.name:
            return engine, "it was asked for"
        else:
            why_not_faster = ", and ".join(dict.fromkeys(reasons))
            return engine, why_not_faster or "its kernels cover the field and the state is on a GPU"
    raise ValueError(f"Cannot use engine {asked!r}: {reasons[0]}. Use engine 'auto'.")
