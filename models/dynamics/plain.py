"""A dynamics model in plain PyTorch: the statement that the compiled density is tested against.

The two differ by a constant and by the solvers' errors, and where the equations are singular: the
interpreter gives a root of 0 a slope of 0, and takes a state just below 0 for 0 under a root.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import AffineTransform, ComposeTransform, ExpTransform, SigmoidTransform
from torch.nn import functional

from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.plain_course import PlainCourse
from bnode.models.dynamics.priors import knee
from bnode.solvers.dynamics.forcing import spline_through
from bnode.spec.dynamics import priors
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.expression import CONSTANTS, TIME, Call, Name, Node, Number, parse
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.noise import Noise

if TYPE_CHECKING:
    from bnode.data.dynamics.observations import Observations

Draw = Mapping[str, Tensor]
"""What is inferred, on its natural scale, by the names and in the shapes of a stored draw."""

# PyTorch has every other function and activation under the name that a spec gives it.
OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}
FROM_LINK = {
    "normal": AffineTransform(0, 1),
    "lognormal": ExpTransform(),
    "logitnormal": SigmoidTransform(),
}


class PlainModel:
    """The posterior of a resolved spec, given its series and their observations. In float64."""

    def __init__(
        self, spec: SeriesSpec, series: Sequence[SeriesInfo], seen: "Observations"
    ) -> None:
        self.spec, self.series, self.seen = spec, series, seen
        self.layout = Layout(spec.model, len(series))

    def log_density(self, position: Tensor) -> Tensor:
        """The log density at a position shaped [coordinate], up to a constant. Autograd applies."""
        draw, log_prior = self.constrain(position)
        return log_prior + self.pointwise_log_likelihood(draw).sum()

    def constrain(self, position: Tensor) -> tuple[Draw, Tensor]:
        """The draw at an unbounded position, and its log prior with the Jacobian included.

        A series' own coordinates are its distances from the typical values, in spreads.
        """
        draw, log_prior = {}, _tensor(0)
        free = {name: position[torch.as_tensor(at)] for name, at in self.layout.places.items()}
        for name, prior in self.layout.priors.items():
            draw[name] = value = (transform := _transform(name, prior))(free[name])
            terms = _prior(prior).log_prob(value) + transform.log_abs_det_jacobian(
                free[name], value
            )
            log_prior = log_prior + terms.sum()
        for name, varies in self.spec.model.variations.items():
            distances, link = free[f"{name}.series"], FROM_LINK[varies.type]
            spread = _value(draw, f"{name}.spread", varies.scale)
            draw[f"{name}.series"] = link(link.inv(draw[name]) + spread * distances)
            log_prior = log_prior - distances.square().sum() / 2
        return draw, log_prior

    def pointwise_log_likelihood(self, draw: Draw) -> Tensor:
        """The log density of each observation, given those before it, shaped [observation]."""
        terms = torch.zeros(len(self.seen.times), dtype=torch.float64)
        for index in np.unique(self.seen.series).tolist():
            rows = np.flatnonzero(self.seen.series == index)
            own = self.seen.take(rows)
            path = self.solve(draw, index, own.times.tolist(), own.ranks.tolist())
            known = self._names(draw, index, _tensor(own.times))
            known |= dict(zip(self.spec.model.states, path.T, strict=True))
            for column, name in enumerate(self.spec.data.observe):
                chosen = own.columns == column
                means = self.evaluate(Name(name), draw, known).expand(len(rows))[chosen]
                noise = self.spec.model.noises[name]
                terms[rows[chosen]] = _log_likelihood(name, noise, draw, means, own.take(chosen))
        return terms

    def solve(self, draw: Draw, index: int, times: Sequence[float], ranks: Sequence[int]) -> Tensor:
        """The states of series `index`, shaped [time, state]. See `PlainCourse.states_at`."""

        def value(text: str, time: Tensor, given: Mapping[str, Tensor]) -> Tensor:
            return self.evaluate(parse(text), draw, self._names(draw, index, time) | dict(given))

        course = PlainCourse(
            self.spec.model, self.series[index], value, self.initial_states(draw, index)
        )
        return course.states_at(times, ranks)

    def initial_states(self, draw: Draw, index: int) -> Tensor:
        """Shaped [state]. An expression reads the other states, and inputs such as a dose, at 0."""
        states, names = self.spec.model.states, self._names(draw, index, _tensor(0))
        for name, state in states.items():
            if not isinstance(state.initial, str):
                value = _value(draw, f"{name}.initial", state.initial)
                names[name] = value.expand(len(self.series))[index]
        initial = (
            it.initial if isinstance(it.initial, str) else name for name, it in states.items()
        )
        return torch.stack([self.evaluate(parse(text), draw, names) for text in initial])

    def evaluate(self, node: Node, draw: Draw, names: Mapping[str, Tensor]) -> Tensor:
        """The value of an expression. `names` has the states, and what `_names` gives."""
        match node:
            case Number(value):
                return _tensor(value)
            case Name(name) if name in names:
                return names[name]
            case Name(name) if name in self.spec.model.quantities:
                return self.evaluate(parse(self.spec.model.quantities[name].value), draw, names)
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

    def _names(self, draw: Draw, index: int, time: Tensor) -> dict[str, Tensor]:
        """The time, and a series' own parameters and inputs.

        An input is its first value plus its changes so far.
        """
        found = {name: draw[f"{name}.series"][index] for name in self.spec.model.variations}
        found[TIME], now = time, time[..., None]
        for name, knots in self.series[index].inputs.items():
            times, values = _tensor(knots.times), _tensor(knots.values)
            shares = ((now - times[:-1]) / times.diff()).clamp(0, 1)
            match self.spec.data.inputs[name].interpolation:
                case "previous":
                    changes = (now >= times[1:]) * values.diff()
                case "cubic" if len(times) > 1:
                    cubic, square, slope, _ = _tensor(
                        spline_through(times.numpy(), values.numpy()).c
                    )
                    gone = shares * times.diff()
                    changes = cubic * gone**3 + square * gone**2 + slope * gone
                case _:
                    changes = shares * values.diff()
            found[name] = values[0] + changes.sum(-1)
        return found


def _function(name: str) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(torch, name, None) or getattr(functional, name)
    return function


def _log_likelihood(
    name: str, noise: Noise, draw: Draw, means: Tensor, seen: "Observations"
) -> Tensor:
    """The terms of one variable in one series."""
    scales, values = [_value(draw, *it) for it in noise.scales(name).items()], _tensor(seen.values)
    terms: Tensor = _observation(noise, means, *scales).log_prob(values)
    if noise.correlated:
        share, time = (_value(draw, *it) for it in noise.correlation(name).items())
        gaps = _tensor(abs(seen.times - seen.times[:, None]))
        correlation = share * torch.exp(-gaps / time) + (1 - share) * torch.eye(len(gaps))
        errors = ((values / means).log() if noise.type == "lognormal" else values - means) / scales[
            0
        ]
        factor = torch.linalg.cholesky(correlation)
        new = torch.linalg.solve_triangular(factor, errors[:, None], upper=False)[:, 0]
        terms = terms + (errors.square() - new.square()) / 2 - factor.diagonal().log()
    elif (censored := seen.sides != 0).any():
        below = _observation(noise, means[censored], *scales).cdf(values[censored])
        terms[censored] = torch.where(
            torch.tensor(seen.sides[censored] > 0), below, 1 - below
        ).log()
    return terms


def _observation(
    noise: Noise, state: Tensor, scale: Tensor, *proportional: Tensor
) -> distributions.Distribution:
    match noise.type:
        case "proportional":
            return distributions.Normal(state, scale * state.abs())
        case "combined":
            return distributions.Normal(state, torch.hypot(scale, proportional[0] * state))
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


def _transform(name: str, prior: priors.Prior) -> distributions.Transform:
    """From an unbounded coordinate to the prior's support."""
    low, high = prior.support
    if math.isinf(low) and math.isinf(high):
        return AffineTransform(*prior.bulk)
    if size := knee(name, prior):
        return ComposeTransform([distributions.SoftplusTransform(), AffineTransform(low, size)])
    if math.isinf(high):
        return ComposeTransform([ExpTransform(), AffineTransform(low, 1)])
    if math.isinf(low):
        return ComposeTransform([ExpTransform(), AffineTransform(high, -1)])
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _value(draw: Draw, name: str, given: float | priors.Prior | None) -> Tensor:
    return draw[name] if isinstance(given, priors.Prior) else _tensor(given or 0)


def _tensor(value: object) -> Tensor:
    return torch.tensor(value, dtype=torch.float64)
