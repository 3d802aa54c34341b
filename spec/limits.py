"""How large a spec may be. Each limit is far above real use, and is checked before the work."""

import math
from collections.abc import Sequence

from bnode.spec.network.layers import Placed
from bnode.spec.section import FieldError

MAX_DOCUMENT_BYTES = 1 << 20
# Room to name each of a table's 100,000 columns. A wrong value takes over a kilobyte to explain.
MAX_DOCUMENT_VALUES = 120_000
MAX_DEPTH = 40
MAX_LAYERS = 1000
MAX_PARAMETERS = 1_000_000_000
MAX_OUTPUT_VALUES = 1_000_000_000


def check_document(document: object) -> None:
    """On the document as it came, since parsing a vast one would itself take long."""
    _check_depth(document, MAX_DEPTH)
    if isinstance(document, dict) and (count := _layer_count(document.get("model"))) > MAX_LAYERS:
        raise FieldError(
            "model.layers",
            f"There are {count:,} layers with those inside blocks, and a model may have "
            f"{MAX_LAYERS:,}: use fewer.",
        )


def check_size(layers: Sequence[Placed]) -> None:
    for placed in layers:
        if math.prod(placed.output_shape) > MAX_OUTPUT_VALUES:
            message = f"This returns over {MAX_OUTPUT_VALUES:,} values for one example: shrink it."
            raise FieldError(placed.place, message)
    counts = {placed.place: placed.layer.parameter_count(placed.input_shape) for placed in layers}
    if (total := sum(counts.values())) > MAX_PARAMETERS:
        place = max(counts, key=counts.__getitem__)
        raise FieldError(
            place,
            f"This layer has {counts[place]:,} of the model's {total:,} parameters, and a model "
            f"may have {MAX_PARAMETERS:,}: narrow it, or shrink its input.",
        )


def _check_depth(node: object, allowed: int) -> None:
    if isinstance(node, dict | list):
        if not allowed:
            raise FieldError("", f"It is nested more than {MAX_DEPTH} deep: nest fewer blocks.")
        for child in node.values() if isinstance(node, dict) else node:
            _check_depth(child, allowed - 1)


def _layer_count(node: object) -> int:
    """Within a model, every mapping in a list is a layer."""
    if isinstance(node, list):
        return sum(isinstance(item, dict) + _layer_count(item) for item in node)
    return sum(map(_layer_count, node.values())) if isinstance(node, dict) else 0
