"""A Runge-Kutta method and its step control as CUDA, which every family of kernels includes."""

from pathlib import Path

from bnode.solvers import control
from bnode.solvers.errors import Status
from bnode.solvers.layered import UnsupportedFieldError
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.runtime import headers

SHARED_FILES = [*(Path(__file__).parent / "kernels").glob("*.cuh"), *headers.SHARED_FILES]
ADJOINT_FILES = ("backward.cu", "weight_gradients.cu", "sums.cu")

MAX_STAGES = 7
# The degree of the polynomial that dense_weight in the vector kernels evaluates.
DENSE_DEGREE = 4


def check_tableau(tableau: Tableau) -> None:
    """Raises an UnsupportedFieldError if the kernels cannot run `tableau`."""
    name, stages, degree = tableau.name, tableau.stages, len(tableau.dense[0])
    if stages > MAX_STAGES:
        raise UnsupportedFieldError(
            f"{name} has {stages} stages and the fused kernels have registers for {MAX_STAGES}"
        )
    if degree > DENSE_DEGREE:
        raise UnsupportedFieldError(
            f"{name} interpolates with degree {degree} and the fused kernels with {DENSE_DEGREE}"
        )


def solver_sources(folder: Path, tableau: Tableau, taped: bool, *constants: str) -> dict[str, str]:
    """The sources of the kernels in `folder`. Those that are not `taped` need no adjoint."""
    paths = sorted([*folder.glob("*.cu*"), *SHARED_FILES], key=lambda path: path.name)
    used = (path for path in paths if taped or path.name not in ADJOINT_FILES)
    return headers.read_sources(used, "\n".join([*_method_constants(tableau, taped), *constants]))


def _method_constants(tableau: Tableau, taped: bool) -> list[str]:
    """C++ that declares the tableau, and the constants of step-size control for its order."""
    integers = {"ORDER": tableau.order, "STAGES": tableau.stages, "TAPED": int(taped)}
    integers |= headers.SHARED_CONSTANTS | {status.name: status.value for status in Status}
    tables = {  # C++ fills short rows with zeros.
        "NODES[STAGES]": tableau.nodes,
        "COUPLING[STAGES][STAGES]": tableau.coupling,
        "ERROR_WEIGHTS[STAGES]": tableau.error,
        f"DENSE[STAGES][{DENSE_DEGREE}]": tableau.dense,
    }
    arrays = (
        f"__constant__ const float {name} = {headers.literal(rows)};"
        for name, rows in tables.items()
    )
    return [headers.declare(integers, control.constants(tableau.order)), *arrays]
