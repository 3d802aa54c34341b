"""Solves a model under one draw after another, within a budget of solver steps."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.failures import explain_solve
from bnode.models.dynamics.translation import Translator
from bnode.posterior.storage.shards import Draw
from bnode.solvers.dynamics.interpreter import tabulate
from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.solve import solve
from bnode.solvers.dynamics.system import Forcing, System, Tape
from bnode.solvers.errors import Status
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.expression import Call, Name
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.model import MAX_STEPS

# A state blows up if its own rate would double it within this share of the time so far, or if it
# has grown to this size.
SUDDEN, HUGE = 1e-9, 1e100
UNLIMITED = 1 << 62
# A step's cost is counted in steps of a small system, which has about this many instructions. A
# multiplication by a network's weight costs this share of an instruction.
SMALL_SYSTEM, WEIGHT_COST = 30, 0.1


class TooFarError(Exception):
    """A forecast's solves need more steps than they are allowed."""


class StepBudget:
    """The solver steps that a forecast may take, which its draws earn one after another and share.

    A draw may run ahead of its share by a fixed amount. So one slow draw does no harm, while a
    forecast whose every draw is too slow is found out in a second or so.
    """

    def __init__(self, system: System, draws: int, total: float = math.inf) -> None:
        """`total` is the budget of all `draws` together, counted in steps of a small system."""
        code = system.field.code
        weights = int(code["count"] @ code["fan_in"])
        cost = max(1, (len(code) + WEIGHT_COST * weights) / SMALL_SYSTEM)
        self.each = math.ceil(min(total / cost / draws, MAX_STEPS))
        """The steps that one draw earns."""
        self._left, self._is_binding = self.each + math.ceil(MAX_STEPS / cost), False

    def limit(self, system: System) -> System:
        """The same system, with no more steps than the next draw may take."""
        self._is_binding = self._left < system.max_steps
        return system._replace(max_steps=self._left) if self._is_binding else system

    def spend(self, outcome: np.void, status: Status) -> None:
        """Pays for one draw's solve and earns the next draw's steps, or raises a TooFarError."""
        if self._is_binding and status is Status.STEP_LIMIT:
            raise TooFarError
        steps = int(outcome["accepted"] + outcome["rejected"])
        self._left = max(0, self._left - steps) + self.each


class Paths(NamedTuple):
    """One series under each draw. Paths are shaped [draw, time], and NaN after a solve fails."""

    states: dict[str, Floats]
    terms: dict[str, Floats]
    """The value of each call to a network, by its text in the rates."""
    noise: dict[str, Floats]
    """Each observed state's scale of noise, shaped [draw, 1]."""
    failures: list[str]
    """The cause of each failed solve."""
    escapes: dict[str, Floats]
    """Shaped [draw, 1]: the infinity towards which each state blew up, and otherwise NaN."""

    def with_escapes(self, state: str) -> Floats:
        """That state's paths, infinite from where they blew up."""
        return np.where(np.isnan(self.states[state]), self.escapes[state], self.states[state])


class DrawnSystem:
    """A model of so many `series`, with the draws that its parameters take."""

    def __init__(self, spec: SeriesSpec, series: int, draws: Iterable[Draw]) -> None:
        """`draws` is iterated anew at each call of a method, so it cannot be an iterator."""
        self.spec, self._draws, self.equations = spec, draws, Equations(spec, series)
        self._terms: dict[Call, str] = {}
        for state, call in spec.model.network_calls():
            self._terms.setdefault(call, spec.model.states[state].rate[call.at : call.end])

    def paths(
        self,
        index: int,
        series: SeriesInfo,
        times: Floats,
        initial: Mapping[str, float] = {},
        *,
        with_terms: bool = False,
        budget: StepBudget | None = None,
        after_draw: Callable[[int], None] = lambda _: None,
    ) -> Paths:
        """Solves one series under each draw.

        Args:
            index: Which series' inferred initial states to take.
            series: Its span and its inputs.
            times: Since the series' start, in any order.
            initial: Initial states that replace the series' own.
            with_terms: Whether to follow the calls to networks too.
            budget: A limit on the steps of all draws, beyond which a TooFarError is raised.
            after_draw: Called with the number of draws that are done.
        """
        equations, names = self.equations, list(self.spec.model.states)
        distinct, order = np.unique(times, return_inverse=True)
        forcing = equations.forcing(series.inputs)
        # A forecast may be far longer than the fit, and gets steps in proportion.
        reach = 2 * max(1, distinct[-1] / (series.end - series.start or distinct[-1] or 1))
        most = min(reach * equations.system.max_steps, UNLIMITED if budget else MAX_STEPS)
        system = equations.system._replace(max_steps=int(most))
        tape, count = Tape.for_solves(system, 0, adjoint=False), len(names)
        terms = equations.translator().program(self._terms if with_terms else [])
        along = _rows(terms, count, distinct, forcing.at(distinct))
        results, noise, failures, escapes = [], [], [], []
        for values, start in self._starts(index, forcing, initial):
            tape.rows[0, :count] = start
            ys = np.full((len(distinct), count), np.nan)
            limited = budget.limit(system) if budget else system
            status = Status(solve(limited, values, forcing, distinct, ys, tape))
            if budget:
                budget.spend(tape.outcome[0], status)
            if status:
                failures.append(explain_solve(equations, status, tape.rows))
            escapes.append(_escapes(system, tape) if status else np.full(count, np.nan))
            along[:, :count] = ys
            tabulate(terms, values, along)
            results.append(np.hstack([ys, along[:, terms.outputs]])[order])
            noise.append(values[list(equations.noise_places.values())])
            after_draw(len(results))
        columns = np.transpose(results, (2, 0, 1))
        return Paths(
            states=dict(zip(names, columns, strict=False)),
            terms=dict(zip(self._terms.values(), columns[count:], strict=False)),
            noise=dict(zip(equations.noise_places, np.transpose(noise)[..., None], strict=True)),
            failures=failures,
            escapes=dict(zip(names, np.transpose(escapes)[..., None], strict=True)),
        )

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
        layout = self.equations.layout
        values, order = layout.blank_values(), layout.export_order()
        for draw in self._draws:
            values[order] = np.concatenate([draw[name] for name in layout.places], axis=None)
            yield values

    def _starts(
        self, index: int, forcing: Forcing, replaced: Mapping[str, float]
    ) -> Iterator[tuple[Floats, Floats]]:
        """Each draw's values and initial states. Expressions read the `replaced` states."""
        initial, names = self.equations.initial, list(self.spec.model.states)
        rows = _rows(initial.program, len(names), np.zeros(1), forcing.at(np.zeros(1)))
        places, given = np.array(list(map(names.index, replaced)), int), list(replaced.values())
        for values in self.values():
            rows[0, : len(names)] = values[initial.places[index]]
            rows[0, places] = given
            tabulate(initial.program, values, rows)
            start = rows[0, initial.program.outputs]
            start[places] = given
            yield values, start


def _escapes(system: System, tape: Tape) -> Floats:
    """After a solve that failed: the infinity towards which each state was going, or NaN."""
    rates = tape.rows[0, system.field.outputs]
    states, time = tape.rows[0, : len(rates)], tape.outcome[0]["time"]
    with np.errstate(all="ignore"):
        sudden = (rates / states * SUDDEN * time > 1) & (abs(states) > system.atol)
    return np.where(sudden | (abs(states) > HUGE), np.copysign(np.inf, states), np.nan)


def _rows(program: Program, states: int, times: Floats, inputs: Floats) -> Floats:
    """A row of registers for each time, with the time and the inputs filled in."""
    rows = np.zeros((len(times), program.width))
    rows[:, states], rows[:, states + 1 : states + 1 + inputs.shape[1]] = times, inputs
    return rows
