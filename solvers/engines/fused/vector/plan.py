"""Lays a dense field out over one thread block, and writes that down as constants for CUDA."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

from bnode.solvers.engines.fused.method import solver_sources
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.solvers.runtime import headers
from bnode.solvers.runtime.headers import ACTIVATION_CODES, WARP, ceil_div

SOURCE_FOLDER = Path(__file__).parent / "kernels"

MAX_LAYERS = 4
MAX_WIDTH = 512

MIN_THREADS = 128
MAX_SHARED_ROWS = 4
GRADIENT_TILE = 64
GRADIENT_THREADS = 256
# A multiprocessor's registers come in four equal files, and a warp lives in one of them.
REGISTERS_PER_FILE = 16384
MAX_REGISTERS_PER_THREAD = 255
# What a thread needs beside weights: seven slopes, the controller's state, addresses.
WORKING_REGISTERS = 56
# The working registers that it takes to address the tape.
TAPE_REGISTERS = 8
QUAD_BYTES = 16
# Every GPU from compute capability 7.5 has this much shared memory for a block.
LEAST_SHARED_BYTES = 64 << 10
# The part of shared memory that the vectors and the controller's sums can take.
VECTOR_BYTES = 9 << 10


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
    """The program for one shape of dense field and one tableau. `plan_field` makes it."""

    tableau: Tableau
    layers: tuple[LayerPlan, ...]
    time_input: bool
    taped: bool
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
        """The shared memory for weights, in whichever kernel keeps more of them there."""
        last = self.layers[-1].forward, self.layers[-1].transposed
        return QUAD_BYTES * self.threads * max(each.nearby_at + each.nearby_quads for each in last)

    def sources(self) -> dict[str, str]:
        integers = {
            "LAYERS": len(self.layers),
            "TIME_INPUT": int(self.time_input),
            "THREADS": self.threads,
            "PARAMETER_COUNT": self.parameter_count,
            "INPUT_WIDTH": self.input_width,
            "OUTPUT_WIDTH": self.output_width,
            "GRADIENT_TILE": GRADIENT_TILE,
            "GRADIENT_THREADS": GRADIENT_THREADS,
        }
        table = headers.literal(tuple(map(astuple, self.layers)))
        constants = headers.declare(integers), f"constexpr LayerPlan PLAN[] = {table};"
        return solver_sources(SOURCE_FOLDER, self.tableau, self.taped, *constants)


def covers(widths: tuple[int, ...]) -> bool:
    """Whether a dense field of those widths, the state's at both ends, fits in one block."""
    return len(widths) <= MAX_LAYERS + 1 and max(widths) <= MAX_WIDTH


@cache
def plan_field(
    widths: tuple[int, ...],
    activations: tuple[str, ...],
    time_input: bool,
    shared_bytes: int = LEAST_SHARED_BYTES,
    taped: bool = True,
    tableau: Tableau = TSIT5,
) -> Plan:
    """The plan for a `DenseField` of that shape, on a GPU with that much shared memory a block.

    A plan that is not `taped` is for solves that need no gradient, and is faster.
    """
    threads = max(MIN_THREADS, WARP * ceil_div(max(widths), WARP))
    inputs, outputs = (widths[0] + time_input, *widths[1:-1]), widths[1:]
    sizes = list(zip(outputs, inputs, strict=True))
    room = _room(threads, shared_bytes, taped)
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
        tableau=tableau,
        layers=tuple(map(LayerPlan, *table)),
        time_input=time_input,
        taped=taped,
        threads=threads,
        parameter_count=weight_at[-1],
        packed_quads=_end(transposed, threads),
        input_width=input_at[-1],
        output_width=output_at[-1],
        tiles=tile_at[-1],
    )


def _room(threads: int, shared_bytes: int, taped: bool) -> tuple[int, int]:
    """The quads of weights that a thread can keep in registers, and in shared memory."""
    warps_per_file = ceil_div(threads // WARP, 4)
    registers = min(MAX_REGISTERS_PER_THREAD, REGISTERS_PER_FILE // (WARP * warps_per_file))
    spare_registers = registers - WORKING_REGISTERS + (0 if taped else TAPE_REGISTERS)
    return spare_registers // 4, (shared_bytes - VECTOR_BYTES) // (QUAD_BYTES * threads)


def _plan_matrices(
    sizes: Iterable[tuple[int, int]], threads: int, room: tuple[int, int], packed_at: int
) -> list[MatrixPlan]:
    """Plans the matrices of one kernel, with as many weights in registers as fit, then nearby."""
    spare_quads, shared_quads = room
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
