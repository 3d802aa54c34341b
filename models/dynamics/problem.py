"""A model and its observations, packed into the arrays that the compiled density reads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.models.dynamics.correlation import FIELDS
from bnode.models.dynamics.courses import course_of
from bnode.models.dynamics.equations import Equations, Evaluator
from bnode.models.dynamics.population import Population
from bnode.models.dynamics.priors import tabulate_priors
from bnode.solvers.dynamics.course import Course
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.schedule import Schedule, most_events
from bnode.solvers.dynamics.system import System, Tape
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.expression import Name

if TYPE_CHECKING:
    from bnode.data.dynamics.observations import Observations

OBSERVATION = np.dtype(
    [
        ("time", np.int64),  # An index into its series' distinct times.
        ("column", np.int64),  # An index into `data.observe`.
        ("value", np.float64),
        ("side", np.int64),  # This and the next three are arguments of `log_likelihood`.
        ("kind", np.int64),
        ("scale", np.int64),  # Places in the values.
        ("other", np.int64),
        # At the latest position: the value that is observed, the observation's log likelihood, and
        # the gradient of the series' likelihood by that value.
        ("mean", np.float64),
        ("term", np.float64),
        ("grad_mean", np.float64),
        *FIELDS,
    ]
)
# Where a series' parts start. Each ends where the next series' starts.
OFFSETS = np.dtype([(name, np.int64) for name in ("pieces", "times", "doses", "observations")])
TALLY = np.dtype(
    [(name, np.int64) for name in ("solves", "calls", "rejected", "failed", "status", "series")]
)


class Problem(NamedTuple):
    """One thread's model and data, with its room to work in."""

    system: System
    schedule: Schedule
    initial: Evaluator
    initial_places: Integers
    observed: Evaluator
    """Gives the value of each of `data.observe`."""
    priors: NDArray[np.void]
    population: Population
    batch: Integers
    """The series to look at. Their likelihood is scaled up to stand for that of all."""
    tally: NDArray[np.void]
    """One record: counts that only grow, and the `Status` and the series of the latest solve."""
    # The data of all series, end to end, and where those of each series start.
    courses: Course
    inputs: Floats
    """The inputs at each of the courses' times, shaped [time, input]."""
    observations: NDArray[np.void]
    offsets: NDArray[np.void]
    # Room to work in, since a kernel may not allocate. `ys` are shaped [time, state].
    values: Floats
    grad_values: Floats
    slopes: Floats
    ys: Floats
    grad_ys: Floats
    tape: Tape


def build_problem(
    equations: Equations, series: Sequence[SeriesInfo], seen: "Observations"
) -> Problem:
    """Packs the observations, and the inputs and doses of each series."""
    spec, layout = equations.spec, equations.layout
    bounds = seen.series.searchsorted(np.arange(len(series) + 1))
    observations, courses = _describe_columns(equations)[seen.columns], list[Course]()
    observations["value"], observations["side"] = seen.values, seen.sides
    for column in range(len(spec.data.observe)):
        own = np.flatnonzero(seen.columns == column)
        observations["back"][own[1:]] = np.diff(own) * (np.diff(seen.series[own]) == 0)
        observations["gap"][own[1:]] = np.diff(seen.times[own])
    for each, rows in zip(series, map(slice, bounds, bounds[1:]), strict=True):
        course, observations["time"][rows] = course_of(
            spec, each, seen.times[rows], seen.ranks[rows]
        )
        courses.append(course)
    sizes = np.array([(len(it.forcing.starts), len(it.times), len(it.doses)) for it in courses])
    offsets = np.zeros(len(bounds), OFFSETS)
    offsets["pieces"][1:], offsets["times"][1:], offsets["doses"][1:] = sizes.cumsum(axis=0).T
    offsets["observations"] = bounds
    forcings, *parts = zip(*courses, strict=True)
    forcing = Forcing(*map(np.concatenate, zip(*forcings, strict=True)))
    events, (pieces, times, _) = max(most_events(it.doses) for it in courses), sizes.max(axis=0)
    observed = equations.evaluator(map(Name, spec.data.observe))
    population = Population.of(spec.model, layout, len(series))
    blank, shape = layout.blank_values(), (times, len(spec.model.states))
    return Problem(
        system=equations.system,
        schedule=equations.schedule(events),
        initial=equations.initial,
        initial_places=equations.initial_places,
        observed=observed,
        priors=tabulate_priors(layout),
        population=population,
        batch=np.arange(len(series)),
        tally=np.zeros(1, TALLY),
        courses=Course(forcing, *map(np.concatenate, parts)),
        inputs=np.ascontiguousarray(np.concatenate([it.forcing.at(it.times) for it in courses])),
        observations=observations,
        offsets=offsets,
        values=blank,
        grad_values=np.zeros_like(blank),
        slopes=np.zeros_like(blank),
        ys=np.zeros(shape),
        grad_ys=np.zeros(shape),
        tape=Tape.for_solves(equations.system, pieces + times + events, adjoint=True),
    )


def cut_off(problem: Problem, horizon: float) -> Problem:
    """The problem with each series ended at the time `horizon`. The two share their work arrays."""
    every, offsets = problem.courses, problem.offsets.copy()
    series = {
        part: np.arange(len(offsets) - 1).repeat(np.diff(offsets[part]))
        for part in ("times", "doses", "observations")
    }
    times, ends = every.times <= horizon, np.full(len(offsets) - 1, -1.0)
    np.maximum.at(ends, series["times"][times], every.times[times])
    doses = every.doses["time"] <= ends[series["doses"]]
    seen = times[offsets["times"][series["observations"]] + problem.observations["time"]]
    for part, kept in zip(series, (times, doses, seen), strict=True):
        offsets[part] = np.append(0, kept.cumsum())[offsets[part]]
    outputs = every.times[times], every.ranks[times]
    return problem._replace(
        courses=Course(every.forcing, *outputs, every.doses[doses], every.dose_inputs[doses]),
        inputs=problem.inputs[times],
        observations=problem.observations[seen],
        offsets=offsets,
    )


def _describe_columns(equations: Equations) -> NDArray[np.void]:
    """An `OBSERVATION` without a time or a value, for each column of `data.observe`."""
    described = np.zeros(len(equations.spec.data.observe), OBSERVATION)
    for column, name in enumerate(equations.spec.data.observe):
        noise = equations.noises[name]
        scale, other, *_ = *equations.noise_places[name], equations.layout.constant(noise.degrees)
        described[["column", "kind", "scale", "other"]][column] = column, noise.kind, scale, other
        share, lifetime = equations.correlation_places.get(name, (-1, -1))
        described[["share", "lifetime"]][column] = share, lifetime
    return described
