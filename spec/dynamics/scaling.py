"""Scales each network, so that weights of about 1 suit the data whatever its units."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from bnode.spec.dynamics.dataset import SeriesSummary
from bnode.spec.dynamics.defaults import round_off
from bnode.spec.dynamics.expression import TIME, Call, Node, parse
from bnode.spec.dynamics.model import Network, SeriesModel
from bnode.spec.dynamics.priors import typical
from bnode.spec.section import FieldError

# A rate's peaks are several times its usual size, and the prior has to reach them.
HEADROOM = 2.0
# Sizing takes at most about this many evaluations of an expression, however large the model.
MAX_EVALUATIONS = 20_000
MIN_POINTS = 8

Point = Mapping[str, float]


def scale_networks(model: SeriesModel, info: SeriesSummary) -> SeriesModel:
    """Fills in each network's `input_mean`, `input_scale` and `output_scale`."""
    calls = list(_uses(model))
    evaluations = sum(2 + len(call.arguments) for _, call in calls) * len(info.sample)
    stride = min(1 + evaluations // MAX_EVALUATIONS, max(1, len(info.sample) // MIN_POINTS))
    points, networks = _points(model, info.sample[::stride]), {}
    for name, network in model.networks.items():
        uses = list(dict.fromkeys((state, call) for state, call in calls if call.name == name))
        try:
            networks[name] = _scaled(network, uses, model, info, points)
        except FieldError as error:
            raise error.under(f"model.networks.{name}") from None
    return model.model_copy(update={"networks": networks})


def _uses(model: SeriesModel) -> Iterator[tuple[str, Call]]:
    """Each call of a network, after each variable that depends on it. States come first."""
    for formula in model.formulas() if model.networks else ():
        if formula.role in ("rate", "value"):
            for node in model.reach(formula.text):
                if isinstance(node, Call) and node.name in model.networks:
                    yield formula.owner, node


def _points(model: SeriesModel, sample: Sequence[Point]) -> list[Point]:
    """Completes the sample of measurements with a typical value for every other name."""
    guesses = {name: typical(quantity) for name, quantity in model.parameters.items()}
    for name, state in model.states.items():
        guesses[name] = state.scale or 1.0
    # A latent state lies on either side of 0.
    mirrored = guesses | {name: -guesses[name] for name in model.latent_states}
    sides = (guesses, mirrored) if model.latent_states else (guesses,)
    return [{**guessed, **measured} for measured in sample for guessed in sides]


def _scaled(
    network: Network,
    uses: Sequence[tuple[str, Call]],
    model: SeriesModel,
    info: SeriesSummary,
    points: Sequence[Point],
) -> Network:
    arguments = zip(*dict.fromkeys(call.arguments for _, call in uses), strict=True)
    inputs = [_standardisation(each, model, points) for each in arguments]
    outputs = [1.0] * (1 + max(call.output or 0 for _, call in uses))
    for state, call in reversed(uses):
        if size := _output_size(state, call, model, info, points):
            outputs[call.output or 0] = size
    found = {
        "input_mean": [round_off(mean, scale) for mean, scale in inputs],
        "input_scale": [round_off(scale) for _, scale in inputs],
        "output_scale": [round_off(size) for size in outputs],
    }
    for key, values in found.items():
        if (given := getattr(network, key)) and len(given) != len(values):
            what = "outputs" if key == "output_scale" else "arguments"
            message = f"The network has {len(values)} {what}: give as many, or leave this out."
            raise FieldError(key, message)
    settled = {key: getattr(network, key) or found[key] for key in found}
    return network.model_copy(update=settled)


def _standardisation(
    nodes: Sequence[Node], model: SeriesModel, points: Sequence[Point]
) -> tuple[float, float]:
    values = _finite(model.evaluate(node, at, lambda _: 0.0) for node in nodes for at in points)
    mean = fmean(values or [0])
    deviation = _rms([value - mean for value in values])
    return mean, deviation if deviation > 1e-13 * abs(mean) else abs(mean) or 1.0


def _output_size(
    name: str, call: Call, model: SeriesModel, info: SeriesSummary, points: Sequence[Point]
) -> float:
    """The output that could supply a state's rate or an observed quantity, or cancel its rest.

    It is 0 if that is unknown.
    """
    state, seen = model.states.get(name), info.magnitudes.get(name)
    node = parse(state.rate if state else model.quantities[name].value)
    without = [model.evaluate(node, point, lambda _: 0.0) for point in points]
    with_one = [model.evaluate(node, point, lambda other: float(other == call)) for point in points]
    effect = _rms(_finite(b - a for a, b in zip(without, with_one, strict=True)))
    rest = _rms(_finite(without))
    if seen:
        wanted = max(seen.slope if state else seen.deviation, rest)
    elif state:
        wanted = (state.scale or 1) / (max(point[TIME] for point in points) or 1)
        # A dose passes through the states, so they are never all as full as `rest` assumes.
        wanted = wanted * HEADROOM if any(it.doses for it in info.series) else max(wanted, rest)
    else:
        return 0.0
    size = HEADROOM * wanted / effect if effect else 0.0
    return size if math.isfinite(size) else 0.0


def _finite(values: Iterable[float]) -> list[float]:
    """The values that are small enough to be added up without overflow."""
    return [value for value in values if abs(value) < 1e300]


def _rms(values: Sequence[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values) or 1)
