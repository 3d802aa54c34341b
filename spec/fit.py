"""Whether a model's layers make sense together, and its head suits the labels."""

from bnode.spec.dataset import DatasetInfo, Shape
from bnode.spec.layers import Ode, Placed, Time
from bnode.spec.model import FOLDED, Likelihood, Model, activation_of
from bnode.spec.section import FieldError


def check_model(model: Model, asked: Likelihood | None, dataset: DatasetInfo) -> Likelihood:
    """Returns the likelihood: the one asked for, or else the one that labels and head imply."""
    layers = model.trace(dataset.input_shape)
    outermost = [placed for placed in layers if not placed.inside]
    head = outermost[-1]
    likelihood = asked or _implied_likelihood(head.output_shape, dataset)
    check_places(layers, head)
    _check_width(head, likelihood, dataset)
    _check_activation(outermost, likelihood)
    if not any(placed.layer.parameter_count(placed.input_shape) for placed in layers):
        raise FieldError("model.layers", "No layer has weights to sample: add a dense layer.")
    return likelihood


def _implied_likelihood(output: Shape, dataset: DatasetInfo) -> Likelihood:
    if dataset.classes is None:
        return Likelihood(type="gaussian")
    binary = len(dataset.classes) == 2 and output == (1,)
    return Likelihood(type="bernoulli" if binary else "categorical")


def check_places(layers: list[Placed], head: Placed | None) -> None:
    """`head` is the layer whose output goes to a likelihood."""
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
        width = dataset.target_size
        need = f"the labels are real values, {width} for each example"
    elif likelihood.type == "bernoulli":
        width, need = 1, "a bernoulli likelihood takes one logit"
        if classes != 2:
            message = f"bernoulli is for two classes, and there are {classes}: use categorical."
            raise FieldError("likelihood.type", message)
    if head.output_shape != (width,):
        mend = f"end the model with {{type: dense, units: {width}}}"
        if head.output_shape == (1,) and classes > 2:
            mend += ", or set likelihood.type to gaussian if the labels are quantities"
        message = f"The last layer returns {list(head.output_shape)}, but {need}: {mend}."
        raise FieldError(head.place, message)


def _check_activation(outermost: list[Placed], likelihood: Likelihood) -> None:
    """Probabilities taken for logits would train, badly, with no sign of why."""
    squashing = ("softmax",) if likelihood.type == "gaussian" else ("softmax", "sigmoid")
    for placed in reversed(outermost):
        name = activation_of(placed.layer)
        if name in squashing and (
            placed is not outermost[-1] or name != FOLDED.get(likelihood.type)
        ):
            raise FieldError(
                placed.place,
                f"A {likelihood.type} likelihood would take this {name}'s probabilities for raw "
                "outputs: remove the activation. Only a sigmoid that ends a model of one output, "
                "or a softmax that ends one of several, is understood.",
            )
        if _has_weights(placed):
            return


def _has_weights(placed: Placed) -> bool:
    layer, shape = placed.layer, placed.input_shape
    return bool(layer.parameter_count(shape) or layer.branches(shape))
