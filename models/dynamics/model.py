"""The posterior of a dynamics job, as one chain sees it."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from bnode.models.dynamics.density import (
    Problem,
    build_problem,
    log_density,
    pointwise_log_likelihood,
)
from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.failures import explain_failure
from bnode.models.dynamics.priors import constrain, quantiles, unconstrain
from bnode.samplers.mcmc.doubling import GRADIENT, POSITION, Tree, advance, begin
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.runtime.jit import kernel
from bnode.spec.dataset import Shape
from bnode.spec.dynamics.job import SeriesSpec

if TYPE_CHECKING:
    from bnode.data.dynamics.observations import Measurements

# The share of each prior's tails that a first guess avoids.
FIT_TAIL = 0.1


class DynamicsModel:
    """The `Model` of a system of ODEs. A batch numbers some series, or is None for all.

    Calling it gives its exact `Density`.
    """

    def __init__(
        self, spec: SeriesSpec, measurements: "Measurements", horizon: float = np.inf
    ) -> None:
        """Observations later than `horizon` after their series' start are left out."""
        self.spec, self.measurements = spec, measurements
        equations, fitted = Equations(spec, len(measurements.series)), measurements.fitted
        forcings = [equations.forcing(series.inputs) for series in measurements.series]
        self.layout, self._order = equations.layout, equations.layout.export_order()
        self._equations, within = equations, fitted.times <= horizon
        share = fitted.times[within].max() / fitted.times.max()
        equations.system = equations.system._replace(max_steps=spec.model.solver.steps_for(share))
        self.problem = build_problem(equations, forcings, fitted.take(within))
        self.observations = len(self.problem.observations)
        self.is_noise = np.zeros(self.layout.size, bool)
        """Which coordinates are the scales of the observations' noise."""
        for name, places in self.layout.places.items():
            self.is_noise[places] = name.endswith(".noise")

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: places.shape for name, places in self.layout.places.items()}

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        return self.value_and_grad(position, None)

    def value_and_grad(self, position: Floats, batch: Integers | None) -> tuple[float, Floats]:
        gradient = np.empty_like(position)
        return log_density(self._of(batch), position, gradient), gradient

    def init(self, generator: Generator, tail: float = FIT_TAIL) -> Floats:
        """A guess from the priors, which avoids that share of each one's tails."""
        layout = self.layout
        values, fitted = np.zeros(layout.size), self.measurements.fitted
        for prior, places in layout.priors:
            shares = np.where(
                self.is_noise[places], 0.5, generator.uniform(tail, 1 - tail, places.shape)
            )
            values[places] = quantiles(prior, shares)
        priors = self.problem.priors
        for column, name in enumerate(self.spec.data.observe):
            if f"{name}.initial" in layout.places:
                first = fitted.take((fitted.states == column) & (fitted.times == 0))
                places = layout.places[f"{name}.initial"].ravel()[first.series]
                bounds = priors[places]
                inside = (bounds["lower"] < first.values) & (first.values < bounds["upper"])
                values[places[inside]] = first.values[inside]
        return unconstrain(priors, values)

    def follow(self, tree: Tree, first_density: float, step_size: float) -> None:
        """The fast path of `NUTS`."""
        _follow(self.problem, tree, first_density, step_size)

    def draw(self, position: Floats) -> Floats:
        """On the natural scale, and in the order of a flat draw."""
        values, slopes, gradient = np.empty((3, len(position)))
        constrain(self.problem.priors, position, values, slopes, gradient)
        return np.take(values, self._order)

    def pointwise_log_likelihood(self, draw: Floats, batch: Integers | None = None) -> Floats:
        terms = pointwise_log_likelihood(self._equations, self.problem, draw)
        series = np.repeat(self.problem.batch, np.diff(self.problem.offsets["observations"]))
        return terms if batch is None else terms[np.isin(series, batch)]

    def failure(self) -> str:
        """Why the latest density was 0."""
        return explain_failure(self._equations, self.problem, self.measurements.series)

    def _of(self, batch: Integers | None) -> Problem:
        return self.problem if batch is None else self.problem._replace(batch=batch)


@kernel
def _follow(problem: Problem, tree: Tree, first_density: float, step_size: float) -> None:
    """A whole transition of NUTS, so that Python's lock is free for the other chains meanwhile."""
    begin(tree, first_density, step_size)
    while advance(tree, log_density(problem, tree.tip[POSITION], tree.tip[GRADIENT])):
        pass
