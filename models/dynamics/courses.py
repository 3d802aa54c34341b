"""Packs a series' inputs, doses and times into the arrays that the solver reads."""

import math

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.dynamics.course import Course
from bnode.solvers.dynamics.forcing import TERMS, Forcing
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.schedule import DOSE, FIRST, Route
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.doses import Dose
from bnode.spec.dynamics.job import SeriesJob


def course_of(
    spec: SeriesJob, series: SeriesInfo, times: Floats, ranks: Integers | None = None
) -> tuple[Course, Integers]:
    """The course that passes each distinct time once, and the place of each of `times` in it.

    `ranks` count the series' doses that come before each time. By default a dose at that very time
    does.
    """
    inputs = spec.data.inputs
    ranks = np.full(len(times), len(series.doses)) if ranks is None else ranks
    (distinct, distinct_ranks), places = np.unique([times, ranks], axis=1, return_inverse=True)
    knots = ((series.inputs[name], each.interpolation) for name, each in inputs.items())
    forcing = Forcing.through([(np.array(it.times), np.array(it.values), way) for it, way in knots])
    doses, listed = _doses(series, list(spec.model.states), np.max(times, initial=-1))
    curves = np.zeros((len(doses), len(inputs), TERMS))
    curves[..., 0] = forcing.at(doses["time"])
    for column, name in enumerate(inputs if series.doses else ()):
        own = np.array([dose.inputs.get(name, math.nan) for dose in series.doses])[listed]
        curves[:, column, 0] = np.where(np.isnan(own), curves[:, column, 0], own)
    outputs = np.ascontiguousarray(distinct), distinct_ranks.astype(np.int64)
    return Course(forcing, *outputs, doses, curves), places.ravel()


def _doses(series: SeriesInfo, states: list[str], end: float) -> tuple[NDArray[np.void], Integers]:
    """A DOSE for each that is given up to `end`, and which of the listed doses each one is."""
    parts, until = [np.zeros(0, DOSE)], math.inf
    for rank, dose in reversed(list(enumerate(series.doses))):
        given = np.zeros(dose.count(min(end, until)), DOSE)
        given["time"] = dose.elapsed + (dose.interval or 0) * np.arange(len(given))
        given["amount"], given["state"] = dose.amount, states.index(str(dose.state))
        given["route"], given["pace"] = _route(dose)
        given["until"], given["rank"] = until, FIRST
        # A constant infusion settles over rounds of any length.
        interval = (dose.interval or series.span or end or 1) if dose.steady_state else 0
        given[["rank", "reset", "interval"]][:1] = rank, bool(dose.reset), interval
        parts.append(given)
        until = dose.elapsed if dose.reset else until
    doses = np.concatenate(parts[::-1])
    listed = np.repeat(np.arange(len(parts)), list(map(len, parts[::-1])))
    order = np.lexsort((doses["rank"], doses["time"]))
    return doses[order], listed[order]


def _route(dose: Dose) -> tuple[Route, float]:
    """How a dose is given, and its rate or duration. That is NaN if the model gives it."""
    pace = dose.rate or dose.duration or 0.0
    if dose.steady_state and not dose.interval:
        route = Route.CONSTANT
    else:
        route = Route.AT_RATE if dose.rate else Route.FOR_DURATION if dose.duration else Route.BOLUS
    return route, math.nan if isinstance(pace, str) else pace
