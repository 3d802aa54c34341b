"""The CUDA that kernels share: header files, and constants that Python writes down for them."""

from collections.abc import Mapping
from pathlib import Path

from bnode.solvers import control
from bnode.solvers.dense import ACTIVATIONS
from bnode.solvers.errors import Status
from bnode.solvers.methods.tableau import TSIT5

SOURCE_FOLDER = Path(__file__).parents[1] / "engines" / "fused" / "kernels"
ACTIVATION_CODES = {name.upper(): code for code, name in enumerate(ACTIVATIONS)}
ADJOINT_FILES = ("backward.cu", "weight_gradients.cu", "sums.cu")
WARP = 32
SUM_WARPS = 8
# Those that activation.cuh and sums.cu need.
SHARED_CONSTANTS = ACTIVATION_CODES | {"SUM_WARPS": SUM_WARPS}

CONTROL_CONSTANTS = (
    "SAFETY",
    "MIN_FACTOR",
    "MAX_FACTOR",
    "ERROR_EXPONENT",
    "MEMORY_EXPONENT",
    "MIN_REMEMBERED_ERROR",
    "STRETCH",
    "MIN_STEP_EPSILONS",
)


def solver_sources(constants: str, *, taped: bool) -> dict[str, str]:
    """The solver's kernels, with the constants of one field."""
    paths = (
        each for each in SOURCE_FOLDER.glob("*.cu*") if taped or each.name not in ADJOINT_FILES
    )
    files = {path.name: path.read_text("utf-8") for path in sorted(paths)}
    return files | {"constants.cuh": f"{_method_constants()}\n{constants}"}


def sources_around(kernel: Path, constants: str) -> dict[str, str]:
    """A layer's kernels, with their constants and the headers that they share with the solver's."""
    paths = kernel, *(SOURCE_FOLDER / name for name in ("activation.cuh", "warp.cuh", "sums.cu"))
    files = {path.name: path.read_text("utf-8") for path in paths}
    return files | {"constants.cuh": f"{declare(SHARED_CONSTANTS, {})}\n{constants}"}


def declare(integers: Mapping[str, int], floats: Mapping[str, float]) -> str:
    lines = [f"constexpr int {name} = {value};" for name, value in integers.items()]
    lines += [f"constexpr float {name} = {literal(value)};" for name, value in floats.items()]
    return "\n".join(lines)


def literal(value: object) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(map(literal, value)) + "}"
    return f"{value!r}f" if isinstance(value, float) else str(value)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _method_constants() -> str:
    integers = {"ORDER": TSIT5.order, "STAGES": len(TSIT5.nodes), **SHARED_CONSTANTS}
    integers |= {status.name: status.value for status in Status}
    floats = {name: getattr(control, name) for name in CONTROL_CONSTANTS}
    tables = {
        "NODES[STAGES]": TSIT5.nodes,
        "COUPLING[STAGES][STAGES]": TSIT5.coupling,
        "ERROR_WEIGHTS[STAGES]": TSIT5.error,
        "DENSE[STAGES][4]": TSIT5.dense,
    }
    arrays = (f"__device__ const float {name} = {literal(rows)};" for name, rows in tables.items())
    return "\n".join([declare(integers, floats), *arrays])
