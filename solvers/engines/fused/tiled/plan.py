"""Lays a field out over one thread block's tensor cores, and writes that down for CUDA."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from bnode.solvers.engines.fused.method import solver_sources
from bnode.solvers.engines.fused.tiled.gradient_parts import (
    GRADIENT_WARPS,
    GradientPart,
    cut_gradient,
)
from bnode.solvers.engines.fused.tiled.tiles import NARROW, SIDE, Tile, halves_bytes, round_up
from bnode.solvers.layered import NORM_EPSILON, Kind, Layer, UnsupportedFieldError
from bnode.solvers.methods.tableau import Tableau
from bnode.solvers.runtime import headers
from bnode.solvers.runtime.headers import ACTIVATION_CODES, WARP

SOURCE_FOLDER = Path(__file__).parent / "kernels"

MAX_LAYERS = 24
# A block gets the fewest warps that leave each thread its usual share of a layer, or else the most.
WARP_COUNTS = (1, 2, 4, 8, 16)
USUAL_IMAGE_VALUES, USUAL_VECTOR_VALUES, MAX_VALUES = 12, 20, 64
# The registers that a step's slopes may take, with up to 8 warps and with 16.
SLOT_REGISTERS = {False: 140, True: 56}
# The weights that a thread reads at once.
ROUND_QUADS = 16
# What the kernels declare of shared memory themselves.
STATIC_SHARED_BYTES = 1 << 10
PRODUCT_NOTES = 3


@dataclass
class Places:
    """How much of each buffer the layers so far take. plan.cuh has the units."""

    parameters: int = 0
    tape: int = 0
    deltas: int = 0
    notes: int = 0
    sums: int = 0
    packed: int = 0
    weights: int = 0
    gradient_blocks: int = 0

    def take(self, name: str, size: int) -> int:
        """Where `size` more of that buffer start."""
        setattr(self, name, (start := int(getattr(self, name))) + size)
        return start


@dataclass(frozen=True)
class Plan:
    """The program for one field, one shape of state and one tableau. `plan_field` checks it."""

    layers: tuple[Layer, ...]
    image: tuple[int, ...]
    """The state's height and width, or nothing for a vector."""
    tableau: Tableau
    taped: bool
    planes: int
    """1 for products with the digits of TF32, and 2 for those of float32."""
    room_bytes: int
    """The shared memory that a block may ask for."""

    @property
    def samples(self) -> int:
        """How many a block solves at once."""
        return 1 if self.image else NARROW

    @cached_property
    def threads(self) -> int:
        usual = USUAL_IMAGE_VALUES if self.image else USUAL_VECTOR_VALUES
        enough = (warps for warps in WARP_COUNTS if self._most_values(warps) <= usual)
        return WARP * next(enough, WARP_COUNTS[-1])

    @cached_property
    def padded_channels(self) -> int:
        return max(self._tile(layer.outputs).padded_channels for layer in self.layers)

    @cached_property
    def sums_rows(self) -> int:
        return max(self._tile(layer.outputs).warps_across for layer in self.layers)

    @cached_property
    def scratch_values(self) -> int:
        """What a block needs for a step's slopes. It is 0 if they fit in registers."""
        values = self.tableau.stages * self._tile(self.layers[0].inputs).values
        fits = values <= SLOT_REGISTERS[self.threads == WARP * WARP_COUNTS[-1]]
        return 0 if fits else values * self.threads

    @cached_property
    def shared_bytes(self) -> int:
        rows = self._columns + (NARROW if self.image else 0)
        # A norm has two sums of each part, and at most as many of each group.
        norm_bytes = 4 * 4 * self._norm_parts
        return halves_bytes(rows, self._operand_channels, self.planes) + norm_bytes

    @cached_property
    def gradient_shared_bytes(self) -> int:
        return max(self._gradient_part(layer).shared_bytes for layer in self._of(Kind.PRODUCT))

    @property
    def totals(self) -> Places:
        return self._table[1]

    def check(self) -> None:
        """Raises an UnsupportedFieldError if the field does not fit in a block."""
        if len(self.layers) > MAX_LAYERS:
            raise UnsupportedFieldError(f"the fused kernels cover {MAX_LAYERS} layers at most")
        if not self._of(Kind.PRODUCT):
            raise UnsupportedFieldError("the field has no convolution or dense layer")
        if self._of(Kind.NORM) and not self.image:
            raise UnsupportedFieldError("the fused kernels normalise images only")
        fits = max(self.shared_bytes, self.gradient_shared_bytes) <= self.room_bytes
        if not fits or self._most_values(WARP_COUNTS[-1]) > MAX_VALUES:
            widest = max(layer.outputs for layer in self.layers) * math.prod(self.image)
            raise UnsupportedFieldError(f"a layer's {widest:,} values do not fit in one block")

    def sources(self) -> dict[str, str]:
        (height, width), (table, totals) = self.image or (1, 1), self._table
        integers = {kind.name: kind.value for kind in Kind} | {
            "LAYERS": len(self.layers),
            "HEIGHT": height,
            "WIDTH": width,
            "SAMPLES": self.samples,
            "WARPS": self.threads // WARP,
            "PLANES": self.planes,
            "SLOTS_IN_REGISTERS": int(not self.scratch_values),
            "OPERAND_CHANNELS": self._operand_channels,
            "NORM_PARTS": self._norm_parts,
            "ROUND_QUADS": ROUND_QUADS,
            "PARAMETERS": totals.parameters,
            "NOTES": totals.notes,
            "SUMS_ROWS": self.sums_rows,
            "SUMS_WIDTH": totals.sums,
            "WEIGHT_COUNT": totals.weights,
            "GRADIENT_WARPS": GRADIENT_WARPS,
        }
        constants = headers.declare(integers, {"NORM_EPSILON": NORM_EPSILON})
        layers = f"constexpr LayerPlan PLAN[] = {headers.literal(table)};"
        return solver_sources(SOURCE_FOLDER, self.tableau, self.taped, constants, layers)

    @cached_property
    def _table(self) -> tuple[tuple[object, ...], Places]:
        """Each layer as the struct in plan.cuh has it, and the sizes of the buffers."""
        places = Places()
        return tuple(self._place(layer, places) for layer in self.layers), places

    def _place(self, layer: Layer, places: Places) -> tuple[object, ...]:
        kind, pixels, outputs = layer.kind, math.prod(self.image), self._tile(layer.outputs)
        is_product, is_norm = kind is Kind.PRODUCT, kind is Kind.NORM
        return (
            *(int(kind), layer.inputs, layer.outputs, ACTIVATION_CODES[layer.activation.upper()]),
            *(layer.groups, int(layer.timed), *layer.kernel, *layer.dilation, outputs.warps_down),
            places.take("parameters", 2 * (is_product or is_norm)),
            places.take("tape", pixels * round_up(layer.inputs, 4)),
            places.take("deltas", is_product * pixels * round_up(layer.outputs, 4)),
            places.take("notes", is_product * PRODUCT_NOTES + is_norm * layer.groups),
            places.take("sums", (is_product + 2 * is_norm) * layer.outputs),
            self._place_matrix(outputs, is_product * layer.taps * _padded_inputs(layer), places),
            *(self._place_adjoint(layer, places) if is_product else ()),
        )

    def _place_adjoint(self, layer: Layer, places: Places) -> tuple[tuple[int, ...], ...]:
        """A product's transposed weights, and the parts of its gradient."""
        columns = self.taped * layer.taps * round_up(layer.outputs, SIDE)
        part, weights = self._gradient_part(layer), layer.outputs * (layer.inputs + layer.timed)
        return self._place_matrix(self._tile(layer.inputs), columns, places), (
            places.take("gradient_blocks", part.blocks),
            *(part.outputs, part.inputs, part.positions),
            places.take("weights", layer.taps * weights),
        )

    def _place_matrix(self, results: Tile, columns: int, places: Places) -> tuple[int, int]:
        rows = results.padded_channels
        fragments_at = places.take("packed", self.planes * rows * columns // 2) // 4
        return fragments_at, places.take("packed", 2 * rows)

    @property
    def _columns(self) -> int:
        return self.samples * math.prod(self.image)

    @property
    def _operand_channels(self) -> int:
        products = self._of(Kind.PRODUCT)
        return max(max(_padded_inputs(it), round_up(it.outputs, SIDE)) for it in products)

    @property
    def _norm_parts(self) -> int:
        tiles = (self._tile(layer.outputs) for layer in self._of(Kind.NORM))
        return max((tile.channels * tile.warps_across for tile in tiles), default=0)

    def _of(self, kind: Kind) -> list[Layer]:
        return [layer for layer in self.layers if layer.kind is kind]

    def _tile(self, channels: int) -> Tile:
        return Tile.best(channels, self._columns, self.threads // WARP)

    def _most_values(self, warps: int) -> int:
        return max(Tile.best(layer.outputs, self._columns, warps).values for layer in self.layers)

    def _gradient_part(self, layer: Layer) -> GradientPart:
        return cut_gradient(layer, self.image, self.planes, self.room_bytes)


def _padded_inputs(layer: Layer) -> int:
    return round_up(layer.inputs, SIDE) + SIDE * layer.timed


@cache
def plan_field(
    layers: tuple[Layer, ...],
    image: tuple[int, ...],
    tableau: Tableau,
    shared_bytes: int,
    *,
    taped: bool,
    exact: bool,
) -> Plan:
    """The plan for a GPU with that much shared memory a block.

    Raises:
        UnsupportedFieldError: The field does not fit, or would not with `exact` products.
    """
    room = shared_bytes - STATIC_SHARED_BYTES
    Plan(layers, image, tableau, taped, 2, room).check()
    return Plan(layers, image, tableau, taped, 1 + exact, room)
