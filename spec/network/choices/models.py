"""The network, the likelihood and the prior of a job that names only its data."""

from bnode.spec.dataset import DatasetInfo
from bnode.spec.document import Document
from bnode.spec.network.layers import Dense, Ode
from bnode.spec.network.model import Architecture, Likelihood, Prior
from bnode.spec.section import FieldError

TABLE_WIDTH, IMAGE_WIDTH = 16, 64
# So short a time that one step of the solver covers it accurately.
TABLE_SPAN = 0.5
# Convolutions halve an image until it is no larger than this.
LAST_SIDE, FIRST_CHANNELS, MOST_CHANNELS = 4, 16, 32
# With fewer examples, a noise that varies cannot be told from one that does not.
LEAST_FOR_LEARNED_NOISE = 100
# Standardised data leave less doubt about the scales than a user's own, and wide ones mix slowly.
PRIOR_DEGREES = 32.0
# How many fixed steps replace the adaptive ones of a block, for a sampler that needs them.
FIXED_STEPS = 2


def is_image(dataset: DatasetInfo) -> bool:
    return len(dataset.input_shape) == 3 and min(dataset.input_shape[1:]) > LAST_SIDE


def choose_likelihood(dataset: DatasetInfo, examples: int) -> Likelihood:
    if dataset.classes:
        return Likelihood()
    learned = examples >= LEAST_FOR_LEARNED_NOISE and not is_image(dataset)
    return Likelihood(type="gaussian", noise="learned" if learned else None)


def choose_prior(dataset: DatasetInfo) -> Prior:
    if is_image(dataset):
        return Prior()
    return Prior(type="hierarchical", degrees_of_freedom=PRIOR_DEGREES)


def choose_model(dataset: DatasetInfo, likelihood: Likelihood) -> tuple[Architecture, str]:
    """The network, and what it is in words."""
    outputs = likelihood.output_size(dataset.target_size)
    if likelihood.type == "categorical":
        outputs = len(dataset.classes or ())
    body, words = _for_images(dataset) if is_image(dataset) else _for_table(dataset)
    return Architecture.model_validate({"layers": [*body, _dense(outputs)]}), words


def with_noise_outputs(
    model: Architecture, likelihood: Likelihood | None, dataset: DatasetInfo
) -> Architecture:
    """A last dense layer with a unit for each target gets one more for each learned noise."""
    *body, head = model.layers
    if likelihood and isinstance(head, Dense) and head.units == dataset.target_size:
        head = head.model_copy(update={"units": likelihood.output_size(head.units)})
    return model.model_copy(update={"layers": [*body, head]})


def with_fixed_steps(model: Architecture) -> Architecture:
    """Steps that adapt make the density jump, which a sampler would take for its own error."""

    def fixed(block: Ode) -> Document:
        if block.solver.method != "tsit5" or block.solver.step_size:
            return {}
        steps = min(FIXED_STEPS, block.solver.max_steps)
        return {"step_size": abs(block.time_span[1] - block.time_span[0]) / steps}

    return model.with_solvers(fixed)


def check_fixed_steps(model: Architecture, dataset: DatasetInfo, sampler: str) -> None:
    for placed in model.trace(dataset.input_shape):
        if isinstance(placed.layer, Ode) and placed.layer.solver.step_size is None:
            message = f"{sampler} needs a solver with fixed steps: use tsit5, or rk4."
            raise FieldError(f"{placed.place}.solver.method", message)


def _for_table(dataset: DatasetInfo) -> tuple[list[Document], str]:
    """A smooth activation lets a sampler take far longer steps than ReLU does.

    It is bounded too. Otherwise a chain on little data may settle where the outputs and the noise
    are both enormous, which costs less likelihood than it gains in room.
    """
    hidden = _dense(TABLE_WIDTH, "tanh")
    one_step = {"time_span": [0.0, TABLE_SPAN], "solver": {"step_size": TABLE_SPAN}}
    block = {"type": "ode", "field": [hidden]} | one_step
    flatten = [{"type": "flatten"}] * (len(dataset.input_shape) > 1)
    words = f"dense layers and a neural ODE, {TABLE_WIDTH} wide, for a table"
    return [*flatten, hidden, block, hidden, hidden], words


def _for_images(dataset: DatasetInfo) -> tuple[list[Document], str]:
    layers, channels, sides = list[Document](), FIRST_CHANNELS, dataset.input_shape[1:]
    while max(sides) > LAST_SIDE and min(sides) > 1:
        conv = {"type": "conv", "channels": channels, "kernel": 3, "padding": 1}
        layers += [conv | {"activation": "relu"}, {"type": "max_pool", "size": 2}]
        channels, sides = min(2 * channels, MOST_CHANNELS), tuple(side // 2 for side in sides)
    block = {"type": "ode", "field": [_dense(IMAGE_WIDTH, "relu"), _dense(IMAGE_WIDTH)]}
    words = f"convolutions and a neural ODE {IMAGE_WIDTH} wide, for images"
    return [*layers, {"type": "flatten"}, _dense(IMAGE_WIDTH, "relu"), block], words


def _dense(units: int, activation: str = "none") -> Document:
    return {"type": "dense", "units": units, "activation": activation}
