"""The posterior of a dynamics job, as one chain sees it."""

from copy import copy
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.random import Generator

from bnode.models.dynamics.density import log_density
from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.failures import explain_failure
from bnode.models.dynamics.population import gather_in, spread_out
from bnode.models.dynamics.priors import constrain, quantiles, unconstrain
from bnode.models.dynamics.problem import Problem, build_problem, cut_off
from bnode.samplers.mcmc.doubling import GRADIENT, POSITION, Tree, advance, begin
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.system import System
from bnode.solvers.runtime.jit import kernel
from bnode.spec.dataset import Shape
from bnode.spec.dynamics.job import SeriesSpec

if TYPE_CHECKING:
    from bnode.data.dynamics.observations import Measurements

# The share of each prior's tails that a first guess avoids.
FIT_TAIL = 0.1
# The quantile at which a correlation starts. A strong one would excuse any path that is smooth.
FIRST_CORRELATION = 0.01
SCALES = (".noise", ".noise.proportional", ".noise.share", ".noise.time", ".spread")


class DynamicsModel:
    """The `Model` of a system of ODEs. A batch numbers some series, or is None for all.

    Calling it gives its exact `Density`.
    """

    solves_side_by_side = False
    """Whether many series take hardly longer than a few."""

    def __init__(self, spec: SeriesSpec, measurements: "Measurements") -> None:
        self.spec, self.measurements = spec, measurements
        self._equations = equations = Equations(spec, measurements.series)
        self.layout, self._order = equations.layout, equations.layout.export_order()
        equations.system = self._system_for(measurements.fitted.times.max())
        self.problem = build_problem(equations, measurements.series, measurements.fitted)
        self.observations = len(self.problem.observations)
        self.is_scale = self.layout.where(*SCALES)
        """Which coordinates describe a noise, or the spread between series."""

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: places.shape for name, places in self.layout.places.items()}

    def up_to(self, horizon: float) -> Self:
        """Without the observations later than that after their series' start.

        It works in this model's memory, so the two belong to one thread.
        """
        stage = copy(self)
        stage.problem = cut_off(self.problem, horizon)._replace(system=self._system_for(horizon))
        stage.observations = len(stage.problem.observations)
        return stage

    def on_some(self, batch: Integers) -> Self:
        """With only those series, which stand for all. It too works in this model's memory."""
        part = copy(self)
        part.problem = self._of(batch)
        return part

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        return self.value_and_grad(position, None)

    def value_and_grad(self, position: Floats, batch: Integers | None) -> tuple[float, Floats]:
        gradient = np.empty_like(position)
        return log_density(self._of(batch), position, gradient), gradient

    def init(self, generator: Generator, tail: float = FIT_TAIL) -> Floats:
        """A guess from the priors, which avoids that share of each one's tails."""
        layout = self.layout
        values, fitted = np.zeros(layout.series_start), self.measurements.fitted
        for name, prior in layout.priors.items():
            places = layout.places[name]
            shares = generator.uniform(tail, 1 - tail, places.shape)
            usual = FIRST_CORRELATION if name.endswith(".noise.share") else 0.5
            values[places] = quantiles(prior, np.where(self.is_scale[places], usual, shares))
        priors = self.problem.priors
        for column, name in enumerate(self.spec.data.observe):
            if f"{name}.initial" in layout.places:
                first = fitted.take((fitted.columns == column) & (fitted.times == 0))
                places = layout.places[f"{name}.initial"].ravel()[first.series]
                bounds = priors[places]
                inside = (bounds["lower"] < first.values) & (first.values < bounds["upper"])
                values[places[inside]] = first.values[inside]
        return np.pad(unconstrain(priors, values), (0, layout.size - len(values)))

    def follow(self, tree: Tree, first_density: float, step_size: float) -> None:
        """The fast path of `NUTS`."""
        _follow(self.problem, tree, first_density, step_size)

    def draw(self, position: Floats) -> Floats:
        """On the natural scale, and in the order of a flat draw."""
        return np.take(self.values(position), self._order)

    def values(self, position: Floats) -> Floats:
        """On the natural scale, in the order of the position and followed by the constants."""
        values, (slopes, gradient) = self.problem.values.copy(), np.empty((2, len(position)))
        constrain(self.problem.priors, position, values, slopes, gradient)
        spread_out(self.problem.population, position, values, slopes)
        return values

    def position(self, values: Floats) -> Floats:
        """The inverse of `values`. One that was rounded onto its bound is taken as just inside."""
        priors, whole = self.problem.priors, self.problem.values.copy()
        inside = np.nextafter(priors["lower"], np.inf), np.nextafter(priors["upper"], -np.inf)
        whole[: self.layout.size] = values[: self.layout.size]
        whole[: len(priors)] = whole[: len(priors)].clip(*inside)
        position = np.pad(
            unconstrain(priors, whole[: len(priors)]), (0, self.layout.size - len(priors))
        )
        gather_in(self.problem.population, position, whole)
        return position

    def pointwise_log_likelihood(self, draw: Floats, batch: Integers | None = None) -> Floats:
        """Constants included. A series whose solve fails gets −∞ throughout."""
        values, seen = np.empty(self.layout.size), self.problem.observations
        values[self._order] = draw
        position, bounds, terms = self.position(values), self.problem.offsets["observations"], []
        for series in self.problem.batch if batch is None else np.sort(batch):
            own = seen[bounds[series] : bounds[series + 1]]
            own["term"] = -np.inf
            self.value_and_grad(position, np.array([series]))
            terms.append(np.nan_to_num(own["term"], nan=-np.inf, neginf=-np.inf))
            for column, name in enumerate(self.spec.data.observe):
                exact = (own["column"] == column) & (own["side"] == 0)
                terms[-1][exact] += self._equations.noises[name].log_constant(own["value"][exact])
        return np.concatenate(terms)

    def failure(self) -> str:
        """Why the latest density was 0."""
        return explain_failure(self._equations, self.problem, self.measurements.series)

    def _system_for(self, horizon: float) -> System:
        """The limit on steps is for the longest series, and a held-out one may dwarf a window."""
        data = self.measurements
        longest = (data.observations if self.spec.data.window else data.fitted).times.max()
        steps = self.spec.model.solver.steps_for(horizon / (longest or 1))
        return self._equations.system._replace(max_steps=steps)

    def _of(self, batch: Integers | None) -> Problem:
        return self.problem if batch is None else self.problem._replace(batch=batch)


@kernel
def _follow(problem: Problem, tree: Tree, first_density: float, step_size: float) -> None:
    """A whole transition of NUTS, so that Python's lock is free for the other chains meanwhile."""
    begin(tree, first_density, step_size)
    while advance(tree, log_density(problem, tree.tip[POSITION], tree.tip[GRADIENT])):
        pass
