"""A problem's data, as the rows of the structs that the kernels read.

A GPU takes only doses whose times and sizes are known beforehand. So they are planned here, once,
and a solve just crosses one piece after another.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.models.dynamics.problem import Problem
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.program import Floats, Integers
from bnode.solvers.dynamics.schedule import FIRST, LAST, Route

CUT = np.dtype(
    [
        ("time", np.float64),
        ("rank", np.int64),  # Observations of its time come before it if their rank is no higher.
        ("state", np.int64),
        ("added", np.float64),
        ("infused", np.float64),  # The change in the rate of infusion.
    ]
)
"""Where a piece starts: at a dose, at the end of an infusion, or with the rank LAST at a knot."""


class Tables(NamedTuple):
    """The fields of a `Problem` in likelihood.cu."""

    constants: Floats
    offsets: NDArray[np.int32]
    initial_places: NDArray[np.int32]
    pieces: Floats
    observations: Floats

    @classmethod
    def of(cls, problem: Problem) -> "Tables":
        every, seen, offsets = problem.courses, problem.observations, problem.offsets
        places = seen["time"] + offsets["times"][:-1].repeat(np.diff(offsets["observations"]))
        # Complex numbers sort by their real part, and then by the imaginary.
        moments = every.times[places] + 1j * every.ranks[places]
        pieces = [
            _pieces(
                Forcing(*(it[here["pieces"] : after["pieces"]] for it in every.forcing)),
                every.doses[here["doses"] : after["doses"]],
                moments[here["observations"] : after["observations"]],
                states=len(problem.system.atol),
            )
            for here, after in pairwise(offsets)
        ]
        starts = np.cumsum([0, *map(len, pieces)]), offsets["observations"]
        own = seen["column"], seen["value"], seen["side"], np.where(seen["back"], seen["gap"], -1)
        return cls(
            held_values(problem),
            np.column_stack(starts).astype(np.int32),
            held_places(problem, problem.initial_places).astype(np.int32),
            np.concatenate(pieces),
            np.column_stack([*own, moments.real, problem.inputs[places]]),
        )


def held_values(problem: Problem) -> Floats:
    """The values that a block holds. It has the own ones of only one series at a time."""
    return np.delete(problem.values, _own_places(problem))


def held_places(problem: Problem, places: Integers) -> Integers:
    """From places in the problem's values to those in the `held_values`."""
    own = _own_places(problem)
    return np.where(places < own.start, places, places - len(own))


def _own_places(problem: Problem) -> range:
    first, series = len(problem.priors), len(problem.offsets) - 1
    return range(first, first + series * len(problem.population.varying))


def _pieces(
    forcing: Forcing, doses: NDArray[np.void], moments: NDArray[np.complex128], states: int
) -> Floats:
    """A `Piece` for each row. `moments` hold the time and the rank of each observation."""
    end = moments.real.max(initial=0)
    cuts = _cuts(forcing.starts, doses, end)
    due = moments.searchsorted(cuts["time"][1:] + 1j * cuts["rank"][1:], side="right")
    followed = forcing.starts.searchsorted(cuts["time"], side="right") - 1
    curves = np.insert(forcing.curves[followed], 0, 0, axis=1)
    into = np.eye(states)[cuts["state"]]
    return np.column_stack(
        [
            np.append(cuts["time"][1:], end),
            cuts["rank"] != LAST,
            np.append(due, len(moments)),
            forcing.starts[followed],
            curves.reshape(len(cuts), -1),
            into * cuts["added"][:, None],
            np.cumsum(into * cuts["infused"][:, None], axis=0),
        ]
    )


def _cuts(knots: Floats, doses: NDArray[np.void], end: float) -> NDArray[np.void]:
    """A `CUT` for each piece up to `end`, in order."""
    events = [(0.0, FIRST, 0, 0.0, 0.0)]
    given = doses[["time", "rank", "state", "route", "amount", "pace"]][doses["amount"] != 0]
    for time, rank, state, route, amount, pace in given.tolist():
        if route == Route.BOLUS:
            events.append((time, rank, state, amount, 0.0))
            continue
        rate, duration = (pace, amount / pace) if route == Route.AT_RATE else (amount / pace, pace)
        events.append((time, rank, state, 0.0, rate))
        if time + duration < end:
            events.append((time + duration, FIRST, state, 0.0, -rate))
    fresh = np.array(events, CUT)
    others = np.zeros(len(times := np.setdiff1d(knots[knots < end], fresh["time"])), CUT)
    others["time"], others["rank"] = times, LAST
    cuts = np.concatenate([fresh, others])
    return cuts[np.lexsort((cuts["rank"], cuts["time"]))]
