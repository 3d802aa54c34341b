"""Fills in what a model leaves out, from the magnitudes of its data."""

import math

from bnode.spec.dynamics.dataset import Extremes, Magnitudes, SeriesData, SeriesSummary
from bnode.spec.dynamics.expression import parse, walk
from bnode.spec.dynamics.model import (
    MAX_STATES,
    MAX_STEPS,
    USUAL_STEPS,
    Network,
    Noise,
    SeriesModel,
    State,
)
from bnode.spec.dynamics.priors import LogNormal, Normal, Prior, typical
from bnode.spec.section import FieldError

FIELD = "field"
# The median of a noise's default prior, as a share of the data's deviation, and how widely that
# prior reaches: two deviations are a factor of 20.
USUAL_NOISE, NOISE_SPREAD = 0.1, 1.5
DEGREES_OF_FREEDOM = 4.0
MIN_DEVIATION = 1e-30
# The share of its spread by which a rounded value may be off.
ROUNDING = 1e-3
# The usual tolerance suits a state that is up to this many of its deviations from zero.
USUAL_OFFSET, MIN_RTOL = 100, 1e-14
# Much can happen between the times of a sparse record, and little between those of a dense one.
SPARSE_TIMES, STEPS_A_SPARSE_TIME, STEPS_A_DENSE_TIME = 200, 100, 4
# The adjoint keeps a float64 for each term and each unit of the rates, at seven stages a step.
TAPE_BYTES, TAPE_BYTES_A_VALUE = 256 << 20, 7 * 8


def neural_ode(model: SeriesModel, data: SeriesData) -> SeriesModel:
    """The default model: one network gives every rate, from all states and inputs."""
    if len(data.observe) > MAX_STATES:
        raise FieldError("data.observe", f"A model may have {MAX_STATES} states: choose fewer.")
    name = FIELD
    while name in data.observe or name in data.inputs:
        name += "_"
    call = f"{name}({', '.join([*data.observe, *data.inputs])})"
    states = {state: State(rate=f"{call}[{index}]") for index, state in enumerate(data.observe)}
    networks = {name: Network()} | model.networks
    return model.model_copy(update={"states": states, "networks": networks})


def settle_states(model: SeriesModel, info: SeriesSummary) -> SeriesModel:
    """Fills in each state's noise, initial value and scale. Raises a FieldError."""
    states = {}
    for name, state in model.states.items():
        try:
            if name in info.data.observe:
                states[name] = _observed(state, info.magnitudes[name], info.extremes[name])
            else:
                states[name] = _hidden(state)
        except FieldError as error:
            raise error.under(f"model.states.{name}") from None
    return model.model_copy(update={"states": states})


def step_budget(model: SeriesModel, times: int) -> int:
    """The default `max_steps` for a series with `times` times. Scale the networks first."""
    sparse = min(times, SPARSE_TIMES)
    wanted = STEPS_A_SPARSE_TIME * sparse + STEPS_A_DENSE_TIME * (times - sparse)
    terms = {node for state in model.states.values() for node in walk(parse(state.rate))}
    calls = {(call.name, call.arguments) for _, call in model.network_calls()}
    values = len(terms) + sum(2 * sum(model.networks[name].hidden) for name, _ in calls)
    return max(USUAL_STEPS, min(wanted, TAPE_BYTES // (TAPE_BYTES_A_VALUE * values), MAX_STEPS))


def relative_tolerance(usual: float, info: SeriesSummary) -> float:
    """The default `rtol`. It is a share of a state's size, which may dwarf the state's changes."""
    offset = max(abs(seen.first_mean) / seen.deviation for seen in info.magnitudes.values())
    return max(float(f"{usual / max(1, offset / USUAL_OFFSET):.1g}"), MIN_RTOL)


def _hidden(state: State) -> State:
    if state.noise:
        message = "No column observes this state: give it one in data.observe, or remove this."
        raise FieldError("noise", message)
    if state.initial is None:
        message = "No column observes this state, so give a number, an expression or a prior here."
        raise FieldError("initial", message)
    size = 0 if isinstance(state.initial, str) else abs(typical(state.initial))
    return state.model_copy(update={"scale": state.scale or size or 1.0})


def _observed(state: State, seen: Magnitudes, extremes: Extremes) -> State:
    if seen.deviation < MIN_DEVIATION:
        raise FieldError("", "Its observations are too small to compute with: use other units.")
    noise, initial = _noise(state.noise or Noise(), seen), state.initial
    _check_explains(noise, extremes)
    positive = noise.counts or noise.type == "lognormal"
    if initial is None:
        spread = round_off(math.hypot(seen.deviation, seen.first_deviation))
        lower = 0.0 if positive else None
        initial = Normal(
            type="normal", loc=round_off(seen.first_mean, spread), scale=spread, lower=lower
        )
    # Logarithms tell the smallest values apart, so those have to be solved for as exactly.
    scale = state.scale or round_off(
        extremes.least if noise.type == "lognormal" else seen.deviation
    )
    return state.model_copy(update={"noise": noise, "initial": initial, "scale": scale})


def _noise(noise: Noise, seen: Magnitudes) -> Noise:
    scale = noise.scale
    if scale is None and noise.type == "negative_binomial":
        scale = Normal(type="normal")
    elif scale is None and noise.type != "poisson":
        median = USUAL_NOISE * (1 if noise.type == "lognormal" else seen.deviation)
        scale = LogNormal(type="lognormal", loc=round_off(math.log(median)), scale=NOISE_SPREAD)
    if isinstance(scale, Prior) and scale.support[0] < 0:
        scale = scale.model_copy(update={"lower": 0.0})
    degrees = noise.degrees_of_freedom or (
        DEGREES_OF_FREEDOM if noise.type == "student_t" else None
    )
    return noise.model_copy(update={"scale": scale, "degrees_of_freedom": degrees})


def _check_explains(noise: Noise, extremes: Extremes) -> None:
    least = f"{extremes.least:g} {extremes.least_place}"
    if noise.type == "lognormal" and extremes.least <= 0:
        message = f"Log-normal observations are above 0, unlike {least}: choose another type."
        raise FieldError("noise.type", message)
    if noise.counts and (culprit := least if extremes.least < 0 else extremes.fraction):
        message = f"Counts are whole numbers from 0, unlike {culprit}: choose another type."
        raise FieldError("noise.type", message)


def round_off(value: float, spread: float = math.inf) -> float:
    """Rounds to six digits for people to read, or to more if `spread` needs them."""
    for digits in range(6, 17):
        if abs((rounded := float(f"{value:.{digits}g}")) - value) <= ROUNDING * spread:
            return rounded
    return value
