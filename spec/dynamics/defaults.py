"""Fills in what a model leaves out, from the magnitudes of its data."""

import math
from typing import TypeVar

from bnode.spec.dynamics.dataset import Extremes, Magnitudes, SeriesSummary
from bnode.spec.dynamics.model import (
    MAX_STEPS,
    MAX_VARYING,
    USUAL_STEPS,
    Quantity,
    SeriesModel,
    State,
)
from bnode.spec.dynamics.noise import Correlation, Noise
from bnode.spec.dynamics.priors import RANGES, LogNormal, Normal, Prior, Uniform, typical
from bnode.spec.section import FieldError

Variable = TypeVar("Variable", State, Quantity)

# The median of a noise's default prior, as a share of the data's deviation, and how widely that
# prior reaches: two deviations are a factor of 20.
USUAL_NOISE, NOISE_SPREAD = 0.1, 1.5
DEGREES_OF_FREEDOM = 4.0
# The scale of the half-normal prior on a parameter's spread between series, for a log or a logit.
USUAL_SPREAD = 1.0
MIN_DEVIATION = 1e-30
# The share of its spread by which a rounded value may be off.
ROUNDING = 1e-3
# The usual tolerance suits a state that is up to this many of its deviations from zero.
USUAL_OFFSET, MIN_RTOL = 100, 1e-14
# Much can happen between the times of a sparse record, and little between those of a dense one.
SPARSE_TIMES, STEPS_A_SPARSE_TIME, STEPS_A_DENSE_TIME = 200, 100, 4
STEPS_A_DOSE = 100
# The adjoint keeps a float64 for each term and each unit of the rates, at seven stages a step.
TAPE_BYTES, TAPE_BYTES_A_VALUE = 256 << 20, 7 * 8


def settle_variables(model: SeriesModel, info: SeriesSummary) -> SeriesModel:
    """Fills in each noise, and each state's initial value and scale. Raises a FieldError."""
    doses = [dose for series in info.series for dose in series.doses]
    dosed = {dose.state for dose in doses}
    amount = round_off(max((abs(dose.amount) for dose in doses), default=0))
    states, quantities = {}, {}
    for name, state in model.states.items():
        if state.initial is None and doses and (name in dosed or name not in info.data.observe):
            state = state.model_copy(update={"initial": 0.0})
        try:
            state = _with_noise(name, state, info)
            states[name] = (
                _observed(name, state, info) if state.noise else _hidden(state, model, amount)
            )
        except FieldError as error:
            raise error.under(f"model.states.{name}") from None
    for name, quantity in model.quantities.items():
        try:
            quantities[name] = _with_noise(name, quantity, info)
        except FieldError as error:
            raise error.under(f"model.quantities.{name}") from None
    return model.model_copy(update={"states": states, "quantities": quantities})


def settle_variations(model: SeriesModel) -> SeriesModel:
    """Fills in each spread between series, and keeps each typical value on its scale."""
    parameters = dict(model.parameters)
    if len(model.variations) > MAX_VARYING:
        raise FieldError("model.parameters", f"Up to {MAX_VARYING} may vary between series.")
    for name, varies in model.variations.items():
        prior = parameters[name]
        assert isinstance(prior, Prior)
        usual = round_off(prior.bulk[1]) if varies.type == "normal" else USUAL_SPREAD
        scale = _positive(varies.scale or Normal(type="normal", scale=usual))
        try:
            prior = prior.within(*RANGES[varies.type])
        except FieldError as error:
            raise error.under(f"model.parameters.{name}") from None
        parameters[name] = prior.model_copy(
            update={"varies": varies.model_copy(update={"scale": scale})}
        )
    return model.model_copy(update={"parameters": parameters})


def step_budget(model: SeriesModel, times: int, doses: int) -> int:
    """The default `max_steps` for a series of so many times and doses. Scale the networks first."""
    sparse = min(times, SPARSE_TIMES)
    wanted = STEPS_A_SPARSE_TIME * sparse + STEPS_A_DENSE_TIME * (times - sparse)
    terms = set(model.reach(*(state.rate for state in model.states.values())))
    calls = {(call.name, call.arguments) for _, call in model.network_calls()}
    values = len(terms) + sum(2 * sum(model.networks[name].hidden) for name, _ in calls)
    affordable = TAPE_BYTES // (TAPE_BYTES_A_VALUE * values)
    return max(USUAL_STEPS, min(wanted + STEPS_A_DOSE * doses, affordable, MAX_STEPS))


def relative_tolerance(usual: float, info: SeriesSummary) -> float:
    """The default `rtol`. It is a share of a state's size, which may dwarf the state's changes."""
    offsets = (abs(seen.first_mean) / seen.deviation for seen in info.magnitudes.values())
    offset = max(offsets, default=0)
    return max(float(f"{usual / max(1, offset / USUAL_OFFSET):.1g}"), MIN_RTOL)


def _with_noise(name: str, variable: Variable, info: SeriesSummary) -> Variable:
    if name not in info.data.observe:
        if variable.noise:
            message = "No column observes this: give it one in data.observe, or remove its noise."
            raise FieldError("noise", message)
        return variable
    if (deviation := info.magnitudes[name].deviation) < MIN_DEVIATION:
        raise FieldError("", "Its observations are too small to compute with: use other units.")
    noise = settle_noise(variable.noise or Noise(), deviation)
    noise = _with_correlation(noise, info.magnitudes[name])
    _check_explains(noise, info.extremes[name])
    return variable.model_copy(update={"noise": noise})


def _hidden(state: State, model: SeriesModel, dose: float) -> State:
    """`dose` is the largest that any series gets."""
    if (initial := state.initial) is None:
        message = "No column observes this state, so give a number, an expression or a prior here."
        raise FieldError("initial", message)
    size = typical(model.parameters.get(initial, 0) if isinstance(initial, str) else initial)
    return state.model_copy(update={"scale": state.scale or abs(size) or dose or 1.0})


def _observed(name: str, state: State, info: SeriesSummary) -> State:
    noise, initial, seen = state.noise or Noise(), state.initial, info.magnitudes[name]
    positive = noise.counts or noise.type == "lognormal"
    if initial is None:
        initial = first_values(seen, lower=0.0 if positive else None)
    # Logarithms tell the smallest values apart, so those have to be solved for as exactly.
    scale = state.scale or round_off(
        info.extremes[name].least if noise.type == "lognormal" else seen.deviation
    )
    return state.model_copy(update={"initial": initial, "scale": scale})


def first_values(seen: Magnitudes, lower: float | None) -> Prior:
    """The default prior of an observed state's initial value."""
    spread = round_off(math.hypot(seen.deviation, seen.first_deviation))
    return Normal(type="normal", loc=round_off(seen.first_mean, spread), scale=spread, lower=lower)


def settle_noise(noise: Noise, deviation: float) -> Noise:
    """Fills in a noise's defaults, for observations with that standard deviation."""

    def about(median: float) -> Prior:
        return LogNormal(type="lognormal", loc=round_off(math.log(median)), scale=NOISE_SPREAD)

    scale, proportional = noise.scale, noise.proportional
    if scale is None and noise.type == "negative_binomial":
        scale = Normal(type="normal")
    elif scale is None and noise.type != "poisson":
        scale = about(USUAL_NOISE * (deviation if noise.has_units else 1))
    if proportional is None and noise.type == "combined":
        proportional = about(USUAL_NOISE)
    degrees = noise.degrees_of_freedom or (
        DEGREES_OF_FREEDOM if noise.type == "student_t" else None
    )
    scales = {"scale": _positive(scale), "proportional": _positive(proportional)}
    return noise.model_copy(update=scales | {"degrees_of_freedom": degrees})


def _with_correlation(noise: Noise, seen: Magnitudes) -> Noise:
    """By default, errors may persist from about one interval to about a whole series."""
    if not (given := noise.correlated):
        return noise
    reach = math.log(max(seen.times, math.e))
    middle = round_off(math.log(seen.interval) + reach / 2)
    time = given.time or LogNormal(type="lognormal", loc=middle, scale=round_off(reach / 4))
    share = given.share or Uniform(type="uniform", lower=0, upper=1)
    try:
        share = share.within(0.0, 1.0) if isinstance(share, Prior) else share
    except FieldError as error:
        raise error.under("noise.correlated.share") from None
    return noise.model_copy(update={"correlated": Correlation(share=share, time=_positive(time))})


def _positive(scale: float | Prior | None) -> float | Prior | None:
    return scale.within(0.0) if isinstance(scale, Prior) else scale


def _check_explains(noise: Noise, extremes: Extremes) -> None:
    if extremes.censored and (noise.counts or noise.type == "student_t"):
        message = "Censored values need normal, proportional, combined or lognormal noise."
        raise FieldError("noise.type", message)
    if extremes.censored and noise.correlated:
        raise FieldError("noise.correlated", "Censored values cannot have this: set it to false.")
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
