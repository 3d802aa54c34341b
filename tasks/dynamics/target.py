"""The posterior of a dynamics job, as one chain sees it."""

import numpy as np

from bnode.data.dynamics.observations import Measurements
from bnode.models.dynamics.density import (
    Problem,
    build_problem,
    log_density,
    pointwise_log_likelihood,
)
from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.failures import explain_failure
from bnode.models.dynamics.priors import constrain
from bnode.samplers.mcmc.doubling import advance, begin
from bnode.samplers.mcmc.tree import GRADIENT, POSITION, Floats, Tree
from bnode.solvers.runtime.jit import kernel
from bnode.spec.dynamics.job import SeriesSpec


class DynamicsModel:
    """Not for two threads at once."""

    def __init__(
        self, spec: SeriesSpec, measurements: Measurements, horizon: float = np.inf
    ) -> None:
        """Observations later than `horizon` after their series' start are left out."""
        self.spec, self.measurements = spec, measurements
        equations, fitted = Equations(spec, len(measurements.courses)), measurements.fitted
        forcings = [equations.forcing(course.inputs) for course in measurements.courses]
        self.layout, self._order = equations.layout, equations.layout.export_order()
        self._equations, within = equations, fitted.times <= horizon
        share = fitted.times[within].max() / fitted.times.max()
        equations.system = equations.system._replace(max_steps=spec.model.solver.steps_for(share))
        self.problem = build_problem(equations, forcings, fitted.take(within))
        self.observations = len(self.problem.observations)

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        """The log density, and its gradient."""
        gradient = np.empty_like(position)
        return log_density(self.problem, position, gradient), gradient

    def follow(self, tree: Tree, first_density: float, step_size: float) -> None:
        _follow(self.problem, tree, first_density, step_size)

    def draw(self, position: Floats) -> Floats:
        """On the natural scale, and in the order of a flat draw."""
        values, slopes, gradient = np.empty((3, len(position)))
        constrain(self.problem.priors, position, values, slopes, gradient)
        return np.take(values, self._order)

    def pointwise_log_likelihood(self, draw: Floats) -> Floats:
        """The log density of each fitted observation under a flat draw, shaped [observation]."""
        return pointwise_log_likelihood(self._equations, self.problem, draw)

    def failure(self) -> str:
        """Why the latest density was 0."""
        return explain_failure(self._equations, self.problem, self.measurements.courses)


@kernel
def _follow(problem: Problem, tree: Tree, first_density: float, step_size: float) -> None:
    """A whole transition of NUTS, so that Python's lock is free for the other chains meanwhile."""
    begin(tree, first_density, step_size)
    while advance(tree, log_density(problem, tree.tip[POSITION], tree.tip[GRADIENT])):
        pass
