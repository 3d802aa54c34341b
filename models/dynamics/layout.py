"""Where each of a model's numbers lies in the vector of values that its programs read.

What is inferred comes first, in the order in which a sampler sees it. The constants follow.
"""

import math
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.program import Floats, Integers, dense_places
from bnode.spec.dynamics.model import SeriesModel
from bnode.spec.dynamics.priors import Normal, Prior


class Layout:
    def __init__(self, model: SeriesModel, series: int) -> None:
        self.places: dict[str, Integers] = {}
        """By the name of each array of a draw, the index of each of its elements, in its shape."""
        self.priors: dict[str, Prior] = {}
        """The prior of each of those arrays. The series' own values, which come last, have none."""
        self.layer_starts: dict[tuple[str, int], int] = {}
        """By network and layer number, the index at which that layer's weights start."""
        self.size = 0
        """How many values are inferred."""
        self._model, self._slots, self._constants = model, dict[Hashable, int](), list[float]()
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
        self.varying = list(model.variations)
        """The parameters that vary between series."""
        self.series_start = self.size
        """Where their values in each series start. They lie as an array [parameter, series]."""
        for name in self.varying:
            self.named.append(f"{name}.series")
            self._add(f"{name}.series", None, self.size + np.arange(series))
        for name in self.varying:
            self.slot(name)

    def place(self, name: str, quantity: float | Prior) -> Integers:
        """The indices of the array `name` if it has a prior, or else the index of the number."""
        return (
            self.places[name] if isinstance(quantity, Prior) else np.array(self.constant(quantity))
        )

    def parameter(self, name: str) -> int:
        """Where programs read a parameter. One that varies is copied there for each series."""
        if name in self.varying:
            return self.slot(name)
        return int(self.place(name, self._model.parameters[name]))

    def constant(self, value: float) -> int:
        """The index of a constant, which is added if it is new."""
        return self.slot(value, value)

    def slot(self, key: Hashable, value: float = 0.0) -> int:
        """The index of a value that is not inferred. A new one starts at `value`."""
        if key not in self._slots:
            self._slots[key] = self.size + len(self._constants)
            self._constants.append(value)
        return self._slots[key]

    def blank_values(self) -> Floats:
        """A vector of values that holds the constants added so far, and 0 for what is inferred."""
        return np.concatenate([np.zeros(self.size), self._constants])

    def export_order(self) -> Integers:
        """For each element of a flat draw, its index in the values."""
        return np.concatenate([np.zeros(0, int), *self.places.values()], axis=None)

    def where(self, *endings: str) -> NDArray[np.bool_]:
        """Which coordinates belong to the arrays whose names end in one of those ways."""
        found = np.zeros(self.size, bool)
        for name, places in self.places.items():
            found[places] = name.endswith(endings)
        return found

    def _add(self, name: str, prior: Prior | None, places: Integers) -> None:
        self.places[name] = places = np.asarray(places)
        self.priors |= {name: prior} if prior else {}
        self.size += places.size
