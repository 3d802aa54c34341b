"""Solves a model under one draw after another, within a budget of solver steps."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np

from bnode.models.dynamics.courses import course_of
from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.failures import explain_solve
from bnode.models.dynamics.translation import Translator
from bnode.posterior.storage.shards import Draw
from bnode.solvers.dynamics.course import solve
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.interpreter import tabulate
from bnode.solvers.dynamics.program import Floats, Integers, Program
from bnode.solvers.dynamics.schedule import most_events
from bnode.solvers.dynamics.system import System, Tape
from bnode.solvers.errors import Status
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.defaults import STEPS_A_DOSE
from bnode.spec.dynamics.expression import Call, Name, Node
from bnode.spec.dynamics.job import SeriesJob
from bnode.spec.dynamics.model import MAX_STEPS

# A state blows up if its own rate would double it within this share of the time so far, or if it
# has grown to this size.
SUDDEN, HUGE = 1e-9, 1e100
UNLIMITED = 1 << 62
# A step's cost is counted in steps of a small system, which has about this many instructions.
SMALL_SYSTEM = 30
# Python's part of a draw takes as long as about this many steps, and only one thread can be in it.
STEPS_A_THREAD = 100


class TooFarError(Exception):
    """A forecast's solves need more steps than they are allowed."""


class StepBudget:
    """The solver steps that a forecast may take, which its draws earn one after another and share.

    A draw may run ahead of its share by a fixed amount. So one slow draw does no harm, while a
    forecast whose every draw is too slow is found out in a second or so.
    """

    def __init__(self, system: System, draws: int, total: float = math.inf) -> None:
        """`total` is the budget of all `draws` together, counted in steps of a small system."""
        cost = max(1, system.field.cost / SMALL_SYSTEM)
        self.each = math.ceil(min(total / cost / draws, MAX_STEPS))
        """The steps that one draw earns."""
        self._left, self._is_binding = self.each + math.ceil(MAX_STEPS / cost), False

    def limit(self, system: System) -> System:
        """The same system, with no more steps than the next draw may take."""
        self._is_binding = self._left < system.max_steps
        return system._replace(max_steps=self._left) if self._is_binding else system

    def spend(self, progress: np.void, status: int) -> None:
        """Pays for one draw's solve and earns the next draw's steps, or raises a TooFarError."""
        if self._is_binding and status == Status.STEP_LIMIT:
            raise TooFarError
        steps = int(progress["accepted"] + progress["rejected"])
        self._left = max(0, self._left - steps) + self.each


class Paths(NamedTuple):
    """One series under each draw. Paths are shaped [draw, time], and NaN after a solve fails."""

    variables: dict[str, Floats]
    """The states, and then the quantities."""
    terms: dict[str, Floats]
    """The further expressions that were asked for."""
    noise: dict[str, Floats]
    """By what is observed, the scales of its noise, shaped [draw, scale]."""
    failures: list[str]
    """The cause of each failed solve."""
    escapes: dict[str, Floats]
    """Shaped [draw, 1]: the infinity towards which each state blew up, and otherwise NaN."""

    def with_escapes(self, name: str) -> Floats:
        """That variable's paths. A state's are infinite from where they blew up."""
        paths = self.variables[name]
        return np.where(np.isnan(paths), self.escapes.get(name, np.nan), paths)


class _Solution(NamedTuple):
    """One series under one draw."""

    outputs: Floats
    """Shaped [time, expression]."""
    scales: Floats
    failure: str | None
    escapes: Floats


class DrawnSystem:
    """A model and its `series`, with the draws that its parameters take."""

    def __init__(
        self, spec: SeriesJob, series: Sequence[SeriesInfo], draws: Iterable[Draw], threads: int = 1
    ) -> None:
        """`draws` is iterated anew at each call of a method, so it cannot be an iterator.

        Up to so many `threads` share the draws of a long record. They hold all of them in memory,
        and can keep to no `StepBudget`.
        """
        self.spec, self.series, self._draws, self._threads = spec, series, draws, threads
        self.equations = Equations(spec, series)
        self.terms: dict[Call, str] = {}
        """Each distinct call of a network, with its text in the model."""
        for formula, call in spec.model.network_calls():
            self.terms.setdefault(call, formula.text[call.at : call.end])

    def paths(
        self,
        index: int,
        times: Floats,
        ranks: Integers | None = None,
        *,
        initial: Mapping[str, float] = {},
        whole: bool = False,
        terms: Mapping[str, Node] = {},
        budget: StepBudget | None = None,
        after_draw: Callable[[int], None] = lambda _: None,
    ) -> Paths:
        """Solves one series under each draw.

        Args:
            index: Which series.
            times: Since the series' start, in any order.
            ranks: How many of its doses come before each time, as `course_of` takes them.
            initial: Initial states that replace the series' own.
            whole: Whether to follow the quantities that are not observed too.
            terms: Further expressions to follow, by the names that they are to have.
            budget: A limit on the steps of all draws, beyond which a TooFarError is raised.
            after_draw: Called with the number of draws that are done.
        """
        equations, model, series = self.equations, self.spec.model, self.series[index]
        course, order = course_of(self.spec, series, times, ranks)
        # A forecast may be far longer than the fit, and gets steps in proportion.
        reach = 2 * max(1, course.times[-1] / (series.span or course.times[-1] or 1))
        most = reach * equations.system.max_steps + STEPS_A_DOSE * len(course.doses)
        system = equations.system._replace(
            max_steps=int(min(most, UNLIMITED if budget else MAX_STEPS))
        )
        names = [
            *model.states,
            *(name for name, it in model.quantities.items() if whole or it.noise),
        ]
        followed = equations.translator().program([*map(Name, names), *terms.values()])
        places = [place for own in equations.noise_places.values() for place in own]

        def solve_each(draws: Iterable[Draw]) -> Iterator[_Solution]:
            tape, count = Tape.for_solves(system, 0, adjoint=False), len(model.states)
            schedule = equations.schedule(most_events(course.doses))
            rows = _rows(followed, count, course.times, course.forcing.at(course.times))
            for values, tape.state[:] in self._starts(draws, index, course.forcing, initial):
                ys = np.full((len(rows), count), np.nan)
                limited = budget.limit(system) if budget else system
                status = solve(limited, schedule, course, values, ys, tape)
                if budget:
                    budget.spend(tape.progress[0], status)
                rows[:, :count] = ys
                tabulate(followed, values, rows)
                failure = explain_solve(equations, status, tape) if status else None
                outputs = rows[:, followed.outputs][order]
                yield _Solution(outputs, values[places], failure, _escapes(system, tape, status))

        solutions = list[_Solution]()
        for solution in self._shared_out(solve_each, steps=len(course.forcing.starts)):
            solutions.append(solution)
            after_draw(len(solutions))
        outputs, scales, failures, escapes = zip(*solutions, strict=True)
        columns = np.transpose(outputs, (2, 0, 1))
        bounds = np.cumsum(list(map(len, equations.noise_places.values())), dtype=int)
        return Paths(
            variables=dict(zip(names, columns, strict=False)),
            terms=dict(zip(terms, columns[len(names) :], strict=True)),
            noise=dict(
                zip(equations.noise_places, np.split(np.array(scales), bounds, 1), strict=False)
            ),
            failures=list(filter(None, failures)),
            escapes=dict(zip(model.states, np.transpose(escapes)[..., None], strict=True)),
        )

    def typical(self, quantities: Sequence[str]) -> Iterator[tuple[Floats, Floats]]:
        """Each draw's values, and quantities that read only parameters, at the typical ones."""
        layout, program = (
            self.equations.layout,
            self.equations.translator().program(map(Name, quantities)),
        )
        current = [layout.parameter(name) for name in layout.varying]
        typical = [int(layout.places[name]) for name in layout.varying]
        row = np.zeros((1, program.width))
        for values in self.values():
            values[current] = values[typical]
            tabulate(program, values, row)
            yield values, row[0, program.outputs]

    def correlations(self) -> dict[str, Floats]:
        """For each noise that is correlated, its share and its time, shaped [2, draw]."""
        return {
            name: np.transpose([values[places] for values in self.values()])
            for name, places in self.equations.correlation_places.items()
        }

    def network(self, name: str, points: Floats) -> Floats:
        """A network's outputs at `points` shaped [point, argument], as [draw, point, output]."""
        names = [f"argument {index}" for index in range(points.shape[1])]
        translator = Translator(self.spec.model, self.equations.layout, names, inputs=[])
        arguments = tuple(map(Name, names))
        outputs = range(len(self.spec.model.networks[name].output_scale))
        program = translator.program(Call(name, arguments, output) for output in outputs)
        rows, results = np.zeros((len(points), program.width)), []
        rows[:, : points.shape[1]] = points
        for values in self.values():
            tabulate(program, values, rows)
            results.append(rows[:, program.outputs])
        return np.array(results)

    def values(self) -> Iterator[Floats]:
        """Each draw as the values that programs read. One array is filled anew for each."""
        return self._values_of(self._draws)

    def _values_of(self, draws: Iterable[Draw]) -> Iterator[Floats]:
        layout = self.equations.layout
        values, order = layout.blank_values(), layout.export_order()
        for draw in draws:
            values[order] = np.concatenate([[], *(draw[name] for name in layout.places)], axis=None)
            yield values

    def _shared_out(
        self, solve_each: Callable[[Iterable[Draw]], Iterator[_Solution]], steps: int
    ) -> Iterable[_Solution]:
        """The solutions in the draws' order. Each takes at least so many `steps`."""
        if (threads := min(self._threads, steps // STEPS_A_THREAD)) < 2:
            return solve_each(self._draws)
        draws = list(self._draws)
        size = math.ceil(len(draws) / threads)
        shares = (solve_each(draws[at : at + size]) for at in range(0, len(draws), size))
        with ThreadPoolExecutor(threads, "paths") as pool:
            return chain.from_iterable(pool.map(list, shares))

    def _starts(
        self, draws: Iterable[Draw], index: int, forcing: Forcing, replaced: Mapping[str, float]
    ) -> Iterator[tuple[Floats, Floats]]:
        """Each draw's values and initial states. Expressions read the `replaced` states."""
        equations, names, layout = (
            self.equations,
            list(self.spec.model.states),
            self.equations.layout,
        )
        program = equations.initial.program
        rows = _rows(program, len(names), np.zeros(1), forcing.at(np.zeros(1)))
        places, given = np.array(list(map(names.index, replaced)), int), list(replaced.values())
        current = np.array([layout.parameter(name) for name in layout.varying], int)
        own = np.array([layout.places[f"{name}.series"][index] for name in layout.varying], int)
        for values in self._values_of(draws):
            values[current] = values[own]
            rows[0, : len(names)] = values[equations.initial_places[index]]
            rows[0, places] = given
            tabulate(program, values, rows)
            start = rows[0, program.outputs]
            start[places] = given
            yield values, start


def _escapes(system: System, tape: Tape, status: int) -> Floats:
    """After a solve: the infinity towards which each state was going if it failed, or NaN."""
    rates = tape.rows[0, system.field.outputs]
    if not Status.SOLVED < status <= max(Status):
        return np.full(len(rates), np.nan)
    states, time = tape.rows[0, : len(rates)], tape.progress[0]["time"]
    with np.errstate(all="ignore"):
        sudden = (rates / states * SUDDEN * time > 1) & (abs(states) > system.atol)
    return np.where(sudden | (abs(states) > HUGE), np.copysign(np.inf, states), np.nan)


def _rows(program: Program, states: int, times: Floats, inputs: Floats) -> Floats:
    """A row of registers for each time, with the time and the inputs filled in."""
    rows = np.zeros((len(times), program.width))
    rows[:, states], rows[:, states + 1 : states + 1 + inputs.shape[1]] = times, inputs
    return rows
