"""A model's states and learned terms under one draw after another."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bnode.models.dynamics.equations import Equations
from bnode.models.dynamics.failures import explain_solve
from bnode.models.dynamics.translation import Translator
from bnode.posterior.predict.dynamics.effort import StepAllowance
from bnode.posterior.storage.shards import Draw
from bnode.solvers.dynamics.interpreter import tabulate
from bnode.solvers.dynamics.program import Floats, Program
from bnode.solvers.dynamics.solve import solve
from bnode.solvers.dynamics.system import System, Tape
from bnode.solvers.errors import Status
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.expression import Call, Name
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.dynamics.model import MAX_STEPS

# A state blows up if its own rate would double it within this share of the time so far, or if it
# has grown to this size.
SUDDEN, HUGE = 1e-9, 1e100
UNLIMITED = 1 << 62


class Paths(NamedTuple):
    """Arrays are shaped [draw, time], and are NaN from where a draw's solve failed."""

    states: dict[str, Floats]
    terms: dict[str, Floats]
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
    def __init__(self, spec: SeriesSpec, series: int, draws: Iterable[Draw]) -> None:
        """`draws` is gone through once for each question."""
        self.spec, self._draws, self.equations = spec, draws, Equations(spec, series)
        self._terms: dict[Call, str] = {}
        for state, call in spec.model.network_calls():
            self._terms.setdefault(call, spec.model.states[state].rate[call.at : call.end])

    def paths(
        self,
        place: int,
        course: SeriesInfo,
        times: Floats,
        initial: Mapping[str, float] = {},
        *,
        with_terms: bool = False,
        allowance: StepAllowance | None = None,
        after_draw: Callable[[int], None] = lambda _: None,
    ) -> Paths:
        """At `times` since the series' start, in any order. Raises a TooFarError."""
        equations, names = self.equations, list(self.spec.model.states)
        distinct, order = np.unique(times, return_inverse=True)
        forcing, starter = equations.forcing(course.inputs), equations.starter
        # A forecast may be far longer than the fit, and gets steps in proportion.
        reach = 2 * max(1, distinct[-1] / (course.end - course.start or distinct[-1] or 1))
        budget = min(reach * equations.system.max_steps, UNLIMITED if allowance else MAX_STEPS)
        system = equations.system._replace(max_steps=int(budget))
        tape, count = Tape.for_solves(system, 0, adjoint=False), len(names)
        terms = equations.translator().program(self._terms if with_terms else [])
        first = _rows(starter.program, count, np.zeros(1), forcing.at(np.zeros(1)))
        along = _rows(terms, count, distinct, forcing.at(distinct))
        replaced, given = np.array(list(map(names.index, initial)), int), list(initial.values())
        results, noise, failures, escapes = [], [], [], []
        for values in self.values():
            first[0, :count] = values[starter.places[place]]
            first[0, replaced] = given
            tabulate(starter.program, values, first)
            tape.rows[0, :count] = first[0, starter.program.outputs]
            tape.rows[0, replaced] = given
            ys = np.full((len(distinct), count), np.nan)
            limited = allowance.limit(system) if allowance else system
            status = Status(solve(limited, values, forcing, distinct, ys, tape))
            if allowance:
                allowance.spend(tape.outcome[0], status)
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
        """Its outputs, shaped [draw, point, output]."""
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
        """The same array each time, filled in anew."""
        layout = self.equations.layout
        values, order = layout.blank_values(), layout.export_order()
        for draw in self._draws:
            values[order] = np.concatenate([draw[name] for name in layout.places], axis=None)
            yield values


def _escapes(system: System, tape: Tape) -> Floats:
    """After a solve that failed: the infinity towards which each state was going, or NaN."""
    rates = tape.rows[0, system.field.outputs]
    states, time = tape.rows[0, : len(rates)], tape.outcome[0]["time"]
    with np.errstate(all="ignore"):
        sudden = (rates / states * SUDDEN * time > 1) & (abs(states) > system.atol)
    return np.where(sudden | (abs(states) > HUGE), np.copysign(np.inf, states), np.nan)


def _rows(program: Program, states: int, times: Floats, inputs: Floats) -> Floats:
    rows = np.zeros((len(times), program.width))
    rows[:, states], rows[:, states + 1 : states + 1 + inputs.shape[1]] = times, inputs
    return rows
