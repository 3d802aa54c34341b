"""The CUDA that all kernels share: the files in kernels/, and constants written down by Python."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from bnode.solvers.dense import ACTIVATIONS

SHARED_FILES = [
    Path(__file__).parent / "kernels" / name for name in ("activation.cuh", "warp.cuh", "sums.cu")
]
ACTIVATION_CODES = {name.upper(): code for code, name in enumerate(ACTIVATIONS)}
WARP = 32
SUM_WARPS = 8
# The constants that activation.cuh and sums.cu need.
SHARED_CONSTANTS = ACTIVATION_CODES | {"SUM_WARPS": SUM_WARPS}


def sources_around(kernel: Path, constants: str) -> dict[str, str]:
    """The sources of a program that is one `.cu` file, the shared files and its `constants`."""
    return read_sources([kernel, *SHARED_FILES], f"{declare(SHARED_CONSTANTS)}\n{constants}")


def read_sources(paths: Iterable[Path], constants: str) -> dict[str, str]:
    """The text of each file by its name, and `constants` as the file constants.cuh."""
    return {path.name: path.read_text("utf-8") for path in paths} | {"constants.cuh": constants}


def declare(integers: Mapping[str, int], floats: Mapping[str, float] = {}) -> str:
    """C++ that declares each value as a constant of that name."""
    lines = [f"constexpr int {name} = {value};" for name, value in integers.items()]
    lines += [f"constexpr float {name} = {literal(value)};" for name, value in floats.items()]
    return "\n".join(lines)


def literal(value: object) -> str:
    """A number, or nested tuples of numbers, as a C++ initialiser."""
    if isinstance(value, tuple):
        return "{" + ", ".join(map(literal, value)) + "}"
    return f"{value!r}f" if isinstance(value, float) else str(value)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
