"""Lays a dense field out over one thread block, and writes that down as constants for CUDA."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

from bnode.solvers import control
from bnode.solvers.dense import ACTIVATIONS
from bnode.solvers.errors import Status
from bnode.solvers.tableau import TSIT5

SOURCE_FOLDER = Path(__file__).parent / "kernels"
ACTIVATION_CODES = {name.upper(): code for code, name in enumerate(ACTIVATIONS)}

MAX_LAYERS = 4
MAX_WIDTH = 512

WARP = 32
MIN_THREADS = 128
MAX_SHARED_ROWS = 4
GRADIENT_TILE = 64
GRADIENT_THREADS = 256
# A multiprocessor's registers come in four equal files, and a warp lives in one of them.
REGISTERS_PER_FILE = 16384
MAX_REGISTERS_PER_THREAD = 255
# What a thread needs beside weights: seven slopes, the controller's state, addresses.
WORKING_REGISTERS = 56
QUAD_BYTES = 16
# Every GPU from compute capability 7.5 has this much shared memory for a block.
LEAST_SHARED_BYTES = 64 << 10
# What of it the vectors and the controller's sums can take.
VECTOR_BYTES = 9 << 10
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


@dataclass(frozen=True)
class MatrixPlan:
    """One matrix-vector product. Mirrors the struct in plan.cuh, which describes the fields."""

    rows: int
    columns: int
    lanes: int
    shared_rows: int
    quads: int
    resident_quads: int
    nearby_quads: int
    nearby_at: int
    packed_at: int


@dataclass(frozen=True)
class LayerPlan:
    """One layer. Mirrors the struct in plan.cuh, which describes the fields."""

    inputs: int
    outputs: int
    activation: int
    weight_at: int
    input_at: int
    output_at: int
    tile_at: int
    forward: MatrixPlan
    transposed: MatrixPlan


@dataclass(frozen=True)
class Plan:
    layers: tuple[LayerPlan, ...]
    time_input: bool
    threads: int
    parameter_count: int
    packed_quads: int
    input_width: int
    output_width: int
    tiles: int

    @property
    def parameter_shapes(self) -> list[tuple[int, ...]]:
        pairs = (((layer.outputs, layer.inputs), (layer.outputs,)) for layer in self.layers)
        return [shape for pair in pairs for shape in pair]

    @property
    def shared_bytes(self) -> int:
        """For the weights, in whichever kernel keeps more of them there."""
        last = self.layers[-1].forward, self.layers[-1].transposed
        return QUAD_BYTES * self.threads * max(each.nearby_at + each.nearby_quads for each in last)

    def sources(self) -> dict[str, str]:
        files = {path.name: path.read_text("utf-8") for path in sorted(SOURCE_FOLDER.glob("*.cu*"))}
        return files | {"constants.cuh": self.constants()}

    def constants(self) -> str:
        integers = {
            "LAYERS": len(self.layers),
            "TIME_INPUT": int(self.time_input),
            "THREADS": self.threads,
            "PARAMETER_COUNT": self.parameter_count,
            "INPUT_WIDTH": self.input_width,
            "OUTPUT_WIDTH": self.output_width,
            "GRADIENT_TILE": GRADIENT_TILE,
            "GRADIENT_THREADS": GRADIENT_THREADS,
            "ORDER": TSIT5.order,
            "STAGES": len(TSIT5.nodes),
            **SHARED_CONSTANTS,
            **{status.name: status.value for status in Status},
        }
        floats = {name: getattr(control, name) for name in CONTROL_CONSTANTS}
        tables = {
            "NODES[STAGES]": TSIT5.nodes,
            "COUPLING[STAGES][STAGES]": TSIT5.coupling,
            "ERROR_WEIGHTS[STAGES]": TSIT5.error,
            "DENSE[STAGES][4]": TSIT5.dense,
        }
        lines = [
            declare(integers, floats),
            *(
                f"__device__ const float {name} = {_literal(rows)};"
                for name, rows in tables.items()
            ),
            f"constexpr LayerPlan PLAN[] = {_literal(tuple(map(astuple, self.layers)))};",
        ]
        return "\n".join(lines)


@cache
def plan_field(
    widths: tuple[int, ...],
    activations: tuple[str, ...],
    time_input: bool,
    shared_bytes: int = LEAST_SHARED_BYTES,
) -> Plan:
    threads = max(MIN_THREADS, WARP * ceil_div(max(widths), WARP))
    inputs, outputs = (widths[0] + time_input, *widths[1:-1]), widths[1:]
    sizes = list(zip(outputs, inputs, strict=True))
    room = (shared_bytes - VECTOR_BYTES) // (QUAD_BYTES * threads)
    forward = _plan_matrices(sizes, threads, room, packed_at=0)
    # Time gets no gradient, so the first transposed matrix has no row for it.
    flipped = zip(widths, outputs, strict=False)
    transposed = _plan_matrices(flipped, threads, room, _end(forward, threads))

    weight_at = _offsets(rows * (columns + 1) for rows, columns in sizes)
    input_at, output_at = _offsets(inputs), _offsets(outputs)
    tile_at = _offsets(
        ceil_div(rows, GRADIENT_TILE) * ceil_div(columns, GRADIENT_TILE) for rows, columns in sizes
    )
    codes = [ACTIVATION_CODES[name.upper()] for name in activations]
    table = inputs, outputs, codes, weight_at, input_at, output_at, tile_at, forward, transposed
    return Plan(
        layers=tuple(map(LayerPlan, *table)),
        time_input=time_input,
        threads=threads,
        parameter_count=weight_at[-1],
        packed_quads=_end(transposed, threads),
        input_width=input_at[-1],
        output_width=output_at[-1],
        tiles=tile_at[-1],
    )


def sources_around(kernel: Path, constants: str) -> dict[str, str]:
    """A layer's kernels, with their constants and the headers that they share with the solver's."""
    paths = kernel, *(SOURCE_FOLDER / name for name in ("activation.cuh", "warp.cuh", "sums.cu"))
    files = {path.name: path.read_text("utf-8") for path in paths}
    return files | {"constants.cuh": f"{declare(SHARED_CONSTANTS, {})}\n{constants}"}


def declare(integers: Mapping[str, int], floats: Mapping[str, float]) -> str:
    """Constants in CUDA."""
    lines = [f"constexpr int {name} = {value};" for name, value in integers.items()]
    lines += [f"constexpr float {name} = {_literal(value)};" for name, value in floats.items()]
    return "\n".join(lines)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _plan_matrices(
    sizes: Iterable[tuple[int, int]], threads: int, shared_quads: int, packed_at: int
) -> list[MatrixPlan]:
    """Plans the matrices of one kernel, with as many weights in registers as fit, then nearby."""
    warps_per_file = ceil_div(threads // WARP, 4)
    registers = min(MAX_REGISTERS_PER_THREAD, REGISTERS_PER_FILE // (WARP * warps_per_file))
    spare_quads = (registers - WORKING_REGISTERS) // 4
    plans, nearby_at = [], 0
    for rows, columns in sizes:
        lanes = min(WARP, 1 << ((threads // rows).bit_length() - 1))
        quads = ceil_div(columns, 4 * lanes)
        # As many as need no padding, and keep their team within a warp.
        shared_rows = math.gcd(quads, MAX_SHARED_ROWS, WARP // lanes)
        resident = min(quads, spare_quads - spare_quads % shared_rows)
        nearby = min(quads - resident, (shared_quads - nearby_at) // shared_rows * shared_rows)
        places = resident, nearby, nearby_at, packed_at
        plans.append(MatrixPlan(rows, columns, lanes, shared_rows, quads, *places))
        spare_quads, nearby_at = spare_quads - resident, nearby_at + nearby
        packed_at = _end(plans, threads)
    return plans


def _end(matrices: list[MatrixPlan], threads: int) -> int:
    return matrices[-1].packed_at + matrices[-1].quads * threads


def _offsets(sizes: Iterable[int]) -> list[int]:
    """Where each part starts, then where the last ends."""
    return list(accumulate(sizes, initial=0))


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return f"{value!r}f" if isinstance(value, float) else str(value)
