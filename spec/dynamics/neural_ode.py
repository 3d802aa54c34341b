"""The model of a job that gives no states: one network gives every rate.

A tanh network's output is bounded, but a state with a bounded rate can still drift without end.
So each state also relaxes toward the middle of its data. The network cancels that where there are
data, and beyond them it is what keeps the state bounded, whatever the weights and the inputs.
"""

from collections.abc import Collection

from bnode.spec.dynamics.dataset import Magnitudes, SeriesSummary
from bnode.spec.dynamics.defaults import first_values, round_off
from bnode.spec.dynamics.model import MAX_STATES, Network, SeriesModel, State
from bnode.spec.dynamics.noise import Noise
from bnode.spec.dynamics.priors import Normal
from bnode.spec.dynamics.scaling import HEADROOM
from bnode.spec.section import FieldError

FIELD, HIDDEN = "field", "hidden"
# The rate of relaxing, over that at which the data move by one of their deviations.
RELAXATION = 0.5
# Within about this share of its deviation from 0, a positive state's field fades out.
FADING = 0.5
# In a series of so many times, a model's errors are seldom independent from one to the next.
DENSE_TIMES = 100


def neural_ode(model: SeriesModel, info: SeriesSummary) -> SeriesModel:
    """Writes out the states and the network. Raises a FieldError."""
    data, seen = info.data, info.magnitudes
    if len(data.observe) + model.hidden_states > MAX_STATES:
        key = "model.hidden_states" if len(data.observe) <= MAX_STATES else "data.observe"
        raise FieldError(key, f"A model may have {MAX_STATES} states: choose fewer.")
    if model.quantities:
        raise FieldError("model.states", "Quantities are worked out from states: give those too.")
    taken = {*data.observe, *data.inputs}
    field = _unused(FIELD, taken)
    hidden = [_unused(f"{HIDDEN}_{1 + index}", taken) for index in range(model.hidden_states)]
    call = f"{field}({', '.join([*data.observe, *hidden, *data.inputs])})"
    states = {
        name: _observed(name, f"{call}[{index}]", seen[name], info.extremes[name].censored)
        for index, name in enumerate(data.observe)
    }
    # A hidden state has a deviation of about 1, and is as quick as the quickest that is observed.
    pace = max(each.pace for each in seen.values())
    for name in hidden:
        rate = f"{call}[{len(states)}] - {round_off(RELAXATION * pace)} * {name}"
        states[name] = State(rate=rate, initial=Normal(type="normal"), scale=1, latent=True)
    slopes = [*(seen[name].slope for name in data.observe), *[pace] * len(hidden)]
    network = model.networks.get(field, Network())
    sizes = network.output_scale or [round_off(HEADROOM * slope) for slope in slopes]
    networks = model.networks | {field: network.model_copy(update={"output_scale": sizes})}
    return model.model_copy(update={"states": states, "networks": networks, "hidden_states": 0})


def _observed(name: str, output: str, seen: Magnitudes, is_censored: bool) -> State:
    """A state that is never seen below 0 cannot go there, as only its relaxing acts at 0."""
    middle, pace = round_off(seen.mean, seen.deviation), RELAXATION * seen.pace
    rate = f"{output} - {round_off(pace)} * ({name} {'+' if middle < 0 else '-'} {abs(middle)})"
    noise = Noise.model_validate({"correlated": seen.times >= DENSE_TIMES and not is_censored})
    if seen.least < 0 or not middle:
        return State(rate=rate, noise=noise)
    fading = f"tanh({name} / {round_off(FADING * min(seen.deviation, middle))})"
    return State(rate=f"{fading} * {rate}", noise=noise, initial=first_values(seen, lower=0.0))


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
