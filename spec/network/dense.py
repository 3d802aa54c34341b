"""Which networks are small and dense, so that whole chains of them can run in one kernel."""

import math
from collections.abc import Sequence
from itertools import takewhile

from bnode.spec.dataset import Shape
from bnode.spec.network.layers import (
    Activation,
    Augment,
    Dense,
    Flatten,
    GlobalMeanPool,
    Layer,
    Ode,
    Placed,
    Pool,
    Residual,
    Time,
)
from bnode.spec.network.model import Architecture, Prior

COMPILED_LAYERS = (Activation, Augment, Dense, Flatten, Ode, Residual, Time)
CALLS_PER_STEP = {"tsit5": 6, "rk4": 4}
# In multiplications for one example. Past the first, PyTorch's products of matrices are as quick.
# Past the second, the CUDA kernel, which is unrolled, takes too long to compile.
MAX_COST, MAX_CUDA_COST = 40_000, 12_000
MAX_CALLS = 64
# An adaptive solve's cost is not known beforehand. This is usual at a tolerance of 1e-3.
TYPICAL_SOLVER_STEPS = 4


def dense_cost(model: Architecture, input_shape: Shape, prior: Prior) -> int | None:
    """The multiplications that one example's forward pass takes. None if no kernel covers it."""
    layers = model.trace(input_shape)[fixed_layers(model.layers) :]
    if prior.type not in ("normal", "hierarchical") or not all(map(_is_compiled, layers)):
        return None
    return cost if (cost := multiplications(layers)) <= MAX_COST else None


def fixed_layers(layers: Sequence[Layer]) -> int:
    """How many layers at the start only pool and flatten. They are applied to the data once."""
    return len(list(takewhile(lambda it: isinstance(it, Pool | GlobalMeanPool | Flatten), layers)))


def multiplications(layers: Sequence[Placed]) -> int:
    """About how many one example's forward pass takes, for any network."""
    return sum(
        calls(placed) * placed.layer.parameter_count(placed.input_shape) * places
        for placed in layers
        for places in [math.prod(placed.output_shape[1:])]
    )


def calls(placed: Placed) -> int:
    """How often a forward pass runs that layer."""
    return math.prod(_field_calls(block) for block in placed.inside if isinstance(block, Ode))


def _is_compiled(placed: Placed) -> bool:
    layer = placed.layer
    if isinstance(layer, Ode) and not (layer.solver.step_size and _field_calls(layer) <= MAX_CALLS):
        return False
    return type(layer) in COMPILED_LAYERS and len(placed.input_shape) == 1


def _field_calls(block: Ode) -> int:
    length, solver = abs(block.time_span[1] - block.time_span[0]), block.solver
    if solver.step_size is None:
        return CALLS_PER_STEP["tsit5"] * TYPICAL_SOLVER_STEPS
    return CALLS_PER_STEP[solver.method] * math.ceil(length / solver.step_size)
