"""A dynamics model in plain PyTorch: the statement that the compiled density is tested against.

The two differ by a constant and by the solvers' errors, and where the equations are singular: the
interpreter gives a root of 0 a slope of 0, and takes a state just below 0 for 0 under a root.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import AffineTransform, ComposeTransform, ExpTransform, SigmoidTransform
from torch.nn import functional

from bnode.models.dynamics.density import Observed
from bnode.models.dynamics.layout import Layout
from bnode.solvers import solve
from bnode.spec.dynamics import priors
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.expression import CONSTANTS, TIME, Call, Name, Node, Number, parse
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.model import MAX_STEPS, Noise

Draw = Mapping[str, Tensor]
"""What is inferred, on its natural scale, by the names and in the shapes of a stored draw."""

# PyTorch has every other function and activation under the name that a spec gives it.
OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}


class PlainModel:
    """The posterior of a resolved spec, given its series and their observations. In float64."""

    def __init__(self, spec: SeriesSpec, series: Sequence[SeriesInfo], observed: Observed) -> None:
        self.spec, self.series, self.observed = spec, series, observed
        self.layout = Layout(spec.model, len(series))

    def log_density(self, position: Tensor) -> Tensor:
        """The log density at a position shaped [coordinate], up to a constant. Autograd applies."""
        draw, log_prior = self.constrain(position)
        return log_prior + self.pointwise_log_likelihood(draw).sum()

    def constrain(self, position: Tensor) -> tuple[Draw, Tensor]:
        """The draw at an unbounded position, and its log prior with the Jacobian included."""
        draw, log_prior = {}, _tensor(0)
        for name, (prior, places) in zip(self.layout.places, self.layout.priors, strict=True):
            free, transform = position[torch.as_tensor(places)], _transform(prior)
            draw[name] = value = transform(free)
            terms = _prior(prior).log_prob(value) + transform.log_abs_det_jacobian(free, value)
            log_prior = log_prior + terms.sum()
        return draw, log_prior

    def pointwise_log_likelihood(self, draw: Draw) -> Tensor:
        """The log density of each observation, shaped [observation]."""
        (series, times, columns, values), model = self.observed, self.spec.model
        names, terms = list(self.spec.data.observe), []
        for index in np.unique(series).tolist():
            distinct = np.union1d(0, times[series == index]).tolist()
            paths = dict(zip(model.states, self.solve(draw, index, distinct).T, strict=True))
            for row in np.flatnonzero(series == index):
                name = names[columns[row]]
                noise, state = model.noises[name], paths[name][distinct.index(times[row])]
                scale = _value(draw, f"{name}.noise", noise.scale)
                terms.append(_observation(noise, state, scale).log_prob(_tensor(values[row])))
        return torch.stack(terms)

    def solve(self, draw: Draw, index: int, times: Sequence[float]) -> Tensor:
        """The states of series `index` at `times`, which rise from 0, shaped [time, state]."""
        model, series = self.spec.model, self.series[index]

        def rates(time: Tensor, states: Tensor) -> Tensor:
            names = dict(zip(model.states, states.unbind(1), strict=True))
            names |= self._inputs(series, time)
            found = (self.evaluate(parse(it.rate), draw, names) for it in model.states.values())
            return torch.stack([rate.expand(len(states)) for rate in found], dim=1)

        initial = self.initial_states(draw, index)[None]
        if len(times) == 1:
            return initial
        stops = [time for knots in series.inputs.values() for time in knots.times]
        rtol, atol = model.solver.rtol, min(map(model.tolerance, model.states))
        solution = solve(
            rates, initial, times, rtol=rtol, atol=atol, max_steps=MAX_STEPS, stops=stops
        )
        return solution.ys[:, 0]

    def initial_states(self, draw: Draw, index: int) -> Tensor:
        """Shaped [state]. An expression reads the other states, and inputs such as a dose, at 0."""
        states, names = self.spec.model.states, self._inputs(self.series[index], _tensor(0))
        for name, state in states.items():
            if not isinstance(state.initial, str):
                value = _value(draw, f"{name}.initial", state.initial)
                names[name] = value.expand(len(self.series))[index]
        initial = (
            it.initial if isinstance(it.initial, str) else name for name, it in states.items()
        )
        return torch.stack([self.evaluate(parse(text), draw, names) for text in initial])

    def evaluate(self, node: Node, draw: Draw, names: Mapping[str, Tensor]) -> Tensor:
        """The value of an expression. `names` has the states, the time and the inputs."""
        match node:
            case Number(value):
                return _tensor(value)
            case Name(name) if name in names:
                return names[name]
            case Name(name):
                return _value(draw, name, CONSTANTS.get(name) or self.spec.model.parameters[name])
        arguments = [self.evaluate(argument, draw, names) for argument in node.arguments]
        if node.name in self.spec.model.networks:
            return self._network(node, draw, torch.stack(torch.broadcast_tensors(*arguments), -1))
        return _function(OPERATORS.get(node.name, node.name))(*arguments)

    def _network(self, call: Call, draw: Draw, arguments: Tensor) -> Tensor:
        network, output = self.spec.model.networks[call.name], call.output or 0
        units = (arguments - _tensor(network.input_mean)) / _tensor(network.input_scale)
        for number in range(len(network.layers())):
            layer = f"{call.name}.{number}"
            units = _function(network.activation)(units) if number else units
            units = functional.linear(units, draw[f"{layer}.weight"], draw[f"{layer}.bias"])
        return units[..., output] * network.output_scale[output]

    def _inputs(self, series: SeriesInfo, time: Tensor) -> dict[str, Tensor]:
        """The time and each input. An input is its first value plus its changes so far."""
        found, now = {TIME: time}, time[..., None]
        for name, knots in series.inputs.items():
            times, values = _tensor(knots.times), _tensor(knots.values)
            if self.spec.data.inputs[name].interpolation == "previous":
                shares = (now >= times[1:]).double()
            else:
                shares = ((now - times[:-1]) / times.diff()).clamp(0, 1)
            found[name] = values[0] + (shares * values.diff()).sum(-1)
        return found


def _function(name: str) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(torch, name, None) or getattr(functional, name)
    return function


def _observation(noise: Noise, state: Tensor, scale: Tensor) -> distributions.Distribution:
    match noise.type:
        case "normal":
            return distributions.Normal(state, scale)
        case "student_t":
            return distributions.StudentT(_tensor(noise.degrees_of_freedom), state, scale)
        case "lognormal":
            return distributions.LogNormal(state.log(), scale)
        case "poisson":
            return distributions.Poisson(state)
        case "negative_binomial":
            return distributions.NegativeBinomial(scale**-2, logits=(state * scale**2).log())


def _prior(prior: priors.Prior) -> distributions.Distribution:
    """The prior without its bounds, which change its log density only by a constant."""
    match prior:
        case priors.Normal(loc=loc, scale=scale):
            return distributions.Normal(_tensor(loc), scale)
        case priors.LogNormal(loc=loc, scale=scale):
            return distributions.LogNormal(_tensor(loc), scale)
        case priors.Cauchy(loc=loc, scale=scale):
            return distributions.Cauchy(_tensor(loc), scale)
        case priors.StudentT(loc=loc, scale=scale, degrees_of_freedom=degrees):
            return distributions.StudentT(_tensor(degrees), loc, scale)
        case priors.Gamma(shape=shape, rate=rate):
            return distributions.Gamma(_tensor(shape), rate)
    return distributions.Uniform(_tensor(prior.lower), prior.upper)


def _transform(prior: priors.Prior) -> distributions.Transform:
    """From an unbounded coordinate to the prior's support."""
    low, high = prior.support
    if math.isinf(low) and math.isinf(high):
        return AffineTransform(*prior.bulk)
    if math.isinf(high):
        return ComposeTransform([ExpTransform(), AffineTransform(low, 1)])
    if math.isinf(low):
        return ComposeTransform([ExpTransform(), AffineTransform(high, -1)])
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _value(draw: Draw, name: str, given: float | priors.Prior | None) -> Tensor:
    return draw[name] if isinstance(given, priors.Prior) else _tensor(given or 0)


def _tensor(value: object) -> Tensor:
    return torch.tensor(value, dtype=torch.float64)
