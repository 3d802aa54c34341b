"""Finds the coordinates in which a chain samples a population, by short runs before the real one.

`models.dynamics.population` wants each series' likelihood gradient as a linear function. A
regression over the draws of a pilot run gives the one that holds on average, which serves better
than the tangent at any one point.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from bnode.models.dynamics.model import DynamicsModel
from bnode.models.dynamics.population import LINKS
from bnode.samplers.adaptation.windows import WindowAdaptation
from bnode.samplers.mcmc.doubling import dense_size
from bnode.samplers.mcmc.nuts import NUTS, State
from bnode.solvers.dynamics.program import Floats
from bnode.tasks.dynamics.sampling.curvature import hessian

# The steps of each run, if the job's own burn-in is as long as all together.
RUNS = (40, 60, 100)
MAX_DEPTH = 5
# The share of a run in which it is still leaving the place where it began.
SETTLING = 0.2
# The first regression is over points this close to the peak, in the sampler's coordinates.
NEARBY = 0.01
# A regression takes this many more points than it has terms, and shrinks them by this share.
SPARE_POINTS, RIDGE = 8, 1e-6


def pilot(
    model: DynamicsModel, peak: Floats, generator: Generator, check: Callable[[], None]
) -> Floats:
    """Sets the model's coordinates, and returns the last run's end in those."""
    population, layout = model.problem.population, model.layout
    moves = layout.where(".series")
    moves[population.drivers] = True
    count = 2 * population.approximation.shape[2] + SPARE_POINTS
    nearby = peak + NEARBY * moves * generator.normal(size=(count, len(peak)))
    position = _regress(model, list(nearby), peak, check)
    share = min(1, model.spec.run.burn_in / sum(RUNS))
    for steps in (math.ceil(share * steps) for steps in RUNS):
        sampler = WindowAdaptation(NUTS(max_depth=MAX_DEPTH, follow=model.follow), steps)
        state, positions = sampler.init(position, model, generator), []
        state = with_first_mass(state, model)
        for _ in range(steps):
            check()
            state, _ = sampler.step(state, model, generator)
            positions.append(state.position)
        position = _regress(model, positions[int(SETTLING * steps) :], state.position, check)
    return position


def with_first_mass(state: State, model: DynamicsModel) -> State:
    """The state with a mass from the curvature, as the shared parameters' widths are far apart."""
    widths, factor = hessian(model, state.position).clip(min=1) ** -0.5, np.zeros_like(state.factor)
    dense = dense_size(factor)
    factor[:dense, :dense], factor[-1, dense:] = np.diag(widths[:dense]), widths[dense:]
    return replace(state, factor=factor)


def _regress(
    model: DynamicsModel, points: Sequence[Floats], position: Floats, check: Callable[[], None]
) -> Floats:
    """Fits the approximation to `points`, and returns `position` in the new coordinates."""
    population, values, found = model.problem.population, model.values(position), []
    for point in points:
        check()
        if math.isfinite(model(point)[0]):
            found.append(_gradients(model, point))
    if len(found) < population.approximation.shape[2] + SPARE_POINTS:
        return position
    # Shaped [series, point, term] and [series, point, parameter].
    terms, gradients = (np.stack(part, axis=1) for part in zip(*found, strict=True))
    centre, units = terms.mean(axis=1, keepdims=True), terms.std(axis=1, keepdims=True)
    if not (units.all() and np.isfinite(units).all()):  # The run never moved.
        return position
    scaled, count = (terms - centre) / units, gradients.shape[2]
    moments = _flip(scaled) @ scaled + RIDGE * len(found) * np.eye(terms.shape[2])
    slopes = -_flip(np.linalg.solve(moments, _flip(scaled) @ gradients))
    # H has to be symmetric, and may not be negative in any direction.
    own = _flip(units[..., :count]) * slopes[..., :count]
    curvatures, directions = np.linalg.eigh((own + _flip(own)) / 2)
    own = (directions * curvatures.clip(min=0)[:, None]) @ _flip(directions)
    slopes[..., :count] = own / _flip(units[..., :count])
    slopes /= units
    intercepts = gradients.mean(axis=1)[..., None] + slopes @ _flip(centre)
    population.approximation[:] = np.concatenate([slopes, intercepts], axis=2)
    return model.position(values)


def _gradients(model: DynamicsModel, position: Floats) -> tuple[Floats, Floats]:
    """Each series' φ and θ, and its likelihood's gradient by φ, just after the density there."""
    problem, layout, variations = model.problem, model.layout, model.spec.model.variations
    places = np.transpose([layout.places[f"{name}.series"] for name in variations])
    links = (LINKS[varies.type][0] for varies in variations.values())
    linked = [link(own) for link, own in zip(links, problem.values[places.T], strict=True)]
    drivers = np.tile(position[problem.population.drivers], (len(places), 1))
    gradients = problem.grad_values[places] * problem.slopes[places]
    return np.hstack([np.transpose(linked), drivers]), gradients


def _flip(matrices: Floats) -> Floats:
    return matrices.swapaxes(1, 2)
