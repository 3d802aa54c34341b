"""Where each of a model's quantities lies in the vector of values that its programs read.

What is inferred comes first, in the order in which a sampler sees it. The constants follow.
"""

import math

import numpy as np

from bnode.solvers.dynamics.program import Floats, Integers, dense_places
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import Normal, Prior


class Layout:
    def __init__(self, model: SeriesModel, series: int) -> None:
        self.places: dict[str, Integers] = {}
        """By the name of each array of a draw, the index of each of its elements, in its shape."""
        self.priors: list[tuple[Prior, Integers]] = []
        """The prior and the indices of each of those arrays."""
        self.layer_starts: dict[tuple[str, int], int] = {}
        """By network and layer number, the index at which that layer's weights start."""
        self.size = 0
        """How many values are inferred."""
        self._constants: dict[float, int] = {}
        for name, (prior, shape) in model.unknowns(series).items():
            self._add(name, prior, self.size + np.arange(math.prod(shape)).reshape(shape))
        self.named = list(self.places)
        """The names of the arrays that are not the weights of a network."""
        for name, network in model.networks.items():
            for number, (fan_in, units) in enumerate(network.layers()):
                self.layer_starts[name, number] = self.size
                weights, biases = dense_places(fan_in, units, self.size)
                for part, places, divisor in (("weight", weights, fan_in), ("bias", biases, 1)):
                    prior = Normal(type="normal", scale=network.prior_scale / math.sqrt(divisor))
                    self._add(f"{name}.{number}.{part}", prior, places)

    def place(self, name: str, quantity: float | Prior) -> Integers:
        """The indices of the array `name` if it has a prior, or else the index of the number."""
        return (
            self.places[name] if isinstance(quantity, Prior) else np.array(self.constant(quantity))
        )

    def constant(self, value: float) -> int:
        """The index of a constant, which is added if it is new."""
        return self._constants.setdefault(value, self.size + len(self._constants))

    def blank_values(self) -> Floats:
        """A vector of values that holds the constants added so far, and 0 for what is inferred."""
        return np.concatenate([np.zeros(self.size), list(self._constants)])

    def export_order(self) -> Integers:
        """For each element of a flat draw, its index in the values."""
        return np.concatenate([places.ravel() for places in self.places.values()])

    def _add(self, name: str, prior: Prior, places: Integers) -> None:
        self.places[name] = places = np.asarray(places)
        self.priors.append((prior, places))
        self.size += places.size
