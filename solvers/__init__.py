"""ODE solvers with step control per sample, usable alone on any PyTorch model."""

from bnode.solvers.dense import DenseField
from bnode.solvers.errors import NonFiniteError, SolverError, StepLimitError, StepUnderflowError
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.solving import Solution, solve

__all__ = [
    "DenseField",
    "NonFiniteError",
    "Solution",
    "SolverError",
    "StepLimitError",
    "StepUnderflowError",
    "Tableau",
    "solve",
]
