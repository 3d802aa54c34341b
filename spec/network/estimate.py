"""The memory that a network job will need, worked out from its spec alone."""

import math
from collections.abc import Mapping

from bnode.spec.dataset import Data, DatasetInfo, Shape
from bnode.spec.network.dense import CALLS_PER_STEP, TYPICAL_SOLVER_STEPS, dense_cost
from bnode.spec.network.job import JobSpec
from bnode.spec.network.layers import CustomLayer, Dropout, Ode, Placed, infer_shapes, trace
from bnode.spec.network.model import Architecture
from bnode.spec.network.tuning import Traits
from bnode.spec.sampling import Mclmc, Nuts

VALUE_BYTES = 4
# The weights, their gradient, the proposal, the noise and the sampler's own state.
WEIGHT_COPIES = 8
# A tuned chain's second network, its scales, its anchor and the gradient there.
TUNING_COPIES = 4
# MCLMC's state, Adam's, the tuner's, and a step's temporaries.
EXACT_COPIES = 20
# A small dense network's data: as it is read, once it is scaled, and as its kernel takes it.
DENSE_TABLE_COPIES = 4
# The draws on their way out, and a round of streamed batches.
FIXED_BYTES = 48 << 20
# cuBLAS's, forward and backward, for each chain that runs beside the others.
WORKSPACE_BYTES = 64 << 20
# On a GPU so many chains take their step side by side, and the rest wait their turn.
CHAINS_AT_ONCE = 4
# Of a layer's values, which it holds at once: a solver has its slopes too.
LAYER_COPIES = 4
SOLVER_COPIES = 20
# The share of a device's memory that the training inputs may take before they are streamed.
RESIDENT_SHARE = 0.25


def parameter_count(spec: JobSpec, dataset: DatasetInfo) -> int:
    layers = spec.model.trace(dataset.input_shape)
    weights = sum(placed.layer.parameter_count(placed.input_shape) for placed in layers)
    return weights + spec.likelihood.parameter_count(dataset)


def gpu_memory_bytes(spec: JobSpec, dataset: DatasetInfo, device_bytes: float) -> int:
    """An estimate of the metric `gpu_peak_bytes`, on a GPU that has `device_bytes`."""
    training = spec.data.split_sizes(dataset)["train"]
    traits = traits_of(spec.model, dataset.input_shape)
    if isinstance(spec.sampler, Mclmc | Nuts):
        return _exact_memory_bytes(spec, dataset, traits, training)
    plan = traits.plan_gradients(spec.data, training, tuned=spec.sampler.is_tuned)
    copies = WEIGHT_COPIES + TUNING_COPIES * spec.sampler.is_tuned
    weights = spec.sampler.chains * copies * parameter_count(spec, dataset)
    at_once = min(spec.sampler.chains, CHAINS_AT_ONCE)
    examples = at_once * plan.step_examples + plan.piece_examples * spec.sampler.is_tuned
    spare = sum(map(_spare_tape_values, spec.model.trace(dataset.input_shape)))
    values = examples * (traits.training_values + spare) + weights
    input_bytes = training * dataset.example_bytes
    resident = 0 if is_streamed(spec.data, input_bytes, device_bytes) else input_bytes
    return FIXED_BYTES + at_once * WORKSPACE_BYTES + VALUE_BYTES * values + resident


def _exact_memory_bytes(spec: JobSpec, dataset: DatasetInfo, traits: Traits, training: int) -> int:
    """Chains with the exact gradient take turns at a piece of the data, or share all of it."""
    piece = traits.plan_gradients(spec.data, training, tuned=False).piece_examples
    weights = spec.sampler.chains * EXACT_COPIES * parameter_count(spec, dataset)
    table = training * math.prod(dataset.input_shape)
    held = table if dense_cost(spec.model, dataset.input_shape, spec.prior) else 0
    values = piece * traits.training_values + weights + DENSE_TABLE_COPIES * held
    return FIXED_BYTES + WORKSPACE_BYTES + VALUE_BYTES * values


def traits_of(model: Architecture, input_shape: Shape) -> Traits:
    layers = model.trace(input_shape)
    dropouts = [it.place for it in layers if isinstance(it.layer, Dropout) and it.layer.rate]
    # Backward holds every layer's saved values, and two gradients of the largest.
    largest = max(math.prod(placed.output_shape) for placed in layers)
    return Traits(
        training_values=math.prod(input_shape) + sum(map(_saved_values, layers)) + 2 * largest,
        prediction_bytes=prediction_bytes(model, input_shape),
        is_random=bool(dropouts),
        dropout_places=dropouts,
        custom_places=[it.place for it in layers if isinstance(it.layer, CustomLayer)],
        graph_unsupported_reason=next(filter(None, map(_graph_unsupported_reason, layers)), None),
    )


def prediction_bytes(model: Architecture, shape: Shape, fused: Mapping[int, int] = {}) -> int:
    """The most that predicting one example holds at once.

    `fused` maps the first of each run of layers that is one GPU kernel to the layer after the run.
    Such a kernel holds only its input and its output.
    """
    shapes, held, first = infer_shapes(model.layers, shape, "layers"), [], 0
    while first < len(model.layers):
        stop = fused.get(first, first + 1)
        if first in fused:
            held.append(math.prod(shapes[first]) + math.prod(shapes[stop]))
        else:
            held += map(_held_values, trace(model.layers[first:stop], shapes[first], "layers"))
        first = stop
    return VALUE_BYTES * max(*held, LAYER_COPIES * math.prod(shape))


def is_streamed(data: Data, input_bytes: int, device_bytes: float) -> bool:
    return input_bytes > RESIDENT_SHARE * device_bytes if data.stream is None else data.stream


def _graph_unsupported_reason(placed: Placed) -> str | None:
    place, layer = placed.place, placed.layer
    if not layer.graph_safe:
        return f"{place} is a custom layer that does not declare itself graph_safe"
    if isinstance(layer, Ode) and layer.solver.needs_torchdiffeq:
        return f"{place} is solved by torchdiffeq"
    for block in placed.inside if isinstance(layer, CustomLayer) else ():
        if (
            isinstance(block, Ode)
            and block.solver.method != "tsit5"
            and block.solver.engine == "auto"
        ):
            return f"{place} is a custom layer, so torchdiffeq solves its {block.solver.method}"
    if isinstance(layer, Ode) and layer.solver.checkpoint:
        return f"{place} is checkpointed"
    return None


def _held_values(placed: Placed) -> int:
    """What a layer holds at once while it predicts one example."""
    copies = SOLVER_COPIES if isinstance(placed.layer, Ode) else LAYER_COPIES
    return copies * max(math.prod(placed.input_shape), math.prod(placed.output_shape))


def _saved_values(placed: Placed) -> int:
    """What a layer keeps for backward, for one example."""
    layer = placed.layer
    # A max pool keeps 64-bit indices beside its output, and dropout a mask.
    copies = 3 if layer.type == "max_pool" else 2 if isinstance(layer, Dropout | Ode) else 1
    blocks = [block for block in (*placed.inside, layer) if isinstance(block, Ode)]
    return copies * math.prod(placed.output_shape) * math.prod(map(_saved_calls, blocks))


def _spare_tape_values(placed: Placed) -> int:
    """A fused solve's tape starts with room for twice the typical steps. Images make that large."""
    blocks = (block for block in placed.inside if isinstance(block, Ode))
    is_taped = any(
        not (it.solver.step_size or it.solver.checkpoint or it.solver.needs_torchdiffeq)
        for it in blocks
    )
    return _saved_values(placed) if is_taped and len(placed.output_shape) > 1 else 0


def _saved_calls(block: Ode) -> int:
    solver, steps = block.solver, TYPICAL_SOLVER_STEPS
    if solver.checkpoint or solver.adjoint == "backsolve":
        steps = 1
    elif solver.step_size is not None:
        steps = math.ceil(abs(block.time_span[1] - block.time_span[0]) / solver.step_size)
    return 1 + CALLS_PER_STEP["tsit5"] * steps
