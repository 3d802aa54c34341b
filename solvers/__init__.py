"""ODE solvers with step control per sample, usable alone on any PyTorch model."""

from bnode.solvers.dense import DenseField
from bnode.solvers.errors import NonFiniteError, SolverError, StepLimitError, StepUnderflowError
from bnode.solvers.solution import Solution
from bnode.solvers.solving import solve

__all__ = [
    "DenseField",
    "NonFiniteError",
    "Solution",
    "SolverError",
    "StepLimitError",
    "StepUnderflowError",
    "solve",
]
