"""Whether a model's layers make sense together, and its head suits the labels."""

import math
from collections.abc import Sequence

from bnode.spec.dataset import Data, DatasetInfo, Shape
from bnode.spec.network.layers import Ode, Placed, Time
from bnode.spec.network.model import FOLDED, Architecture, Likelihood, activation_of
from bnode.spec.section import FieldError

MAX_LAYERS = 1000
MAX_PARAMETERS = 1_000_000_000
MAX_OUTPUT_VALUES = 1_000_000_000


def check_layer_count(document: object) -> None:
    """Counts layers in the document as it came, since parsing a vast one would itself take long."""
    if isinstance(document, dict) and (count := _layer_count(document.get("model"))) > MAX_LAYERS:
        raise FieldError(
            "model.layers",
            f"There are {count:,} layers with those inside blocks, and a model may have "
            f"{MAX_LAYERS:,}: use fewer.",
        )


def _layer_count(node: object) -> int:
    """Within a model, every mapping in a list is a layer."""
    if isinstance(node, list):
        return sum(isinstance(item, dict) + _layer_count(item) for item in node)
    return sum(map(_layer_count, node.values())) if isinstance(node, dict) else 0


def check_model(
    model: Architecture, asked: Likelihood | None, data: Data, dataset: DatasetInfo
) -> Likelihood:
    """Checks the model against its data, and returns the likelihood, as asked or as implied."""
    layers = model.trace(dataset.input_shape)
    check_size(layers)
    outermost = [placed for placed in layers if not placed.inside]
    head = outermost[-1]
    likelihood = asked or _implied_likelihood(head.output_shape, dataset)
    check_places(layers, head)
    _check_width(head, likelihood, dataset)
    _check_activation(outermost, likelihood, scaled=data.scale != "none")
    if not any(placed.layer.parameter_count(placed.input_shape) for placed in layers):
        raise FieldError("model.layers", "No layer has weights to sample: add a dense layer.")
    return likelihood


def _implied_likelihood(output: Shape, dataset: DatasetInfo) -> Likelihood:
    if dataset.classes is None:
        return Likelihood(type="gaussian")
    binary = len(dataset.classes) == 2 and output == (1,)
    return Likelihood(type="bernoulli" if binary else "categorical")


def check_size(layers: Sequence[Placed]) -> None:
    """Refuses a model with too many parameters, or a layer with too large an output."""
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


def check_places(layers: list[Placed], head: Placed | None) -> None:
    """Refuses a layer that cannot stand where it does. `head` is the one before a likelihood."""
    for placed in layers:
        place, layer = placed.place, placed.layer
        in_field = any(isinstance(block, Ode) for block in placed.inside)
        if isinstance(layer, Time) and not in_field:
            raise FieldError(place, "Only an ode layer's field has a time: move it into one.")
        if isinstance(layer, Ode) and in_field:
            raise FieldError(place, "A field cannot hold an ode layer: put it after the block.")
        if activation_of(layer) == "softmax" and placed is not head:
            raise FieldError(place, "A softmax can only end a job's model: remove it here.")


def _check_width(head: Placed, likelihood: Likelihood, dataset: DatasetInfo) -> None:
    classes = len(dataset.classes or ())
    width, need = classes, f"the data set has {classes} classes"
    if likelihood.type == "gaussian":
        width = likelihood.output_size(dataset.target_size)
        need = f"the labels are real values, {dataset.target_size} for each example"
        need += ", and each has a learned noise" * (likelihood.noise == "learned")
    elif likelihood.type == "bernoulli":
        width, need = 1, "a bernoulli likelihood takes one logit"
        if classes != 2:
            message = f"bernoulli is for two classes, and there are {classes}: use categorical."
            raise FieldError("likelihood.type", message)
    if head.output_shape != (width,):
        advice = f"end the model with {{type: dense, units: {width}}}"
        if head.output_shape == (1,) and classes > 2:
            advice += ", or set likelihood.type to gaussian if the labels are quantities"
        if dataset.target is not None:
            advice += f". The labels are the column {dataset.target!r}: data.target names another"
        message = f"The last layer returns {list(head.output_shape)}, but {need}: {advice}."
        raise FieldError(head.place, message)


def _check_activation(outermost: list[Placed], likelihood: Likelihood, scaled: bool) -> None:
    """Refuses an activation after the last weights, which trains badly with no sign of why."""
    for placed in reversed(outermost):
        name = activation_of(placed.layer)
        folded = placed is outermost[-1] and name == FOLDED.get(likelihood.type)
        if name != "none" and not folded and (harm := _harm(name, likelihood, scaled)):
            raise FieldError(placed.place, f"This {name} {harm}: remove the activation.")
        if _has_weights(placed):
            return


def _harm(activation: str, likelihood: Likelihood, scaled: bool) -> str | None:
    if likelihood.type == "gaussian":
        if activation == "softmax":
            return "makes probabilities, and the labels are real values"
        return (
            "would bound the standardised target, which is negative below its mean"
            if scaled
            else None
        )
    if activation in FOLDED.values():
        return (
            f"makes probabilities that would be taken for logits, as a {likelihood.type} model may "
            f"only have a {FOLDED[likelihood.type]}, as its very last step"
        )
    return (
        "would bound the logit, and so the probability" if likelihood.type == "bernoulli" else None
    )


def _has_weights(placed: Placed) -> bool:
    layer, shape = placed.layer, placed.input_shape
    return bool(layer.parameter_count(shape) or layer.branches(shape))
