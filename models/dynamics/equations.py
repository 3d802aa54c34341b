"""A model's equations as programs of the interpreter, ready to be solved for any series."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.noise import noise_family
from bnode.models.dynamics.translation import Translator
from bnode.solvers.dynamics.algebra import clear
from bnode.solvers.dynamics.interpreter import run, run_backward
from bnode.solvers.dynamics.native import native_steps
from bnode.solvers.dynamics.program import Floats, Integers, Program
from bnode.solvers.dynamics.schedule import Schedule
from bnode.solvers.dynamics.stepping import set_time
from bnode.solvers.dynamics.system import Method, System
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.solvers.runtime.jit import inner
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.expression import Call, Name, Node, parse
from bnode.spec.dynamics.job import SeriesJob

METHODS = {"auto": Method.AUTO, "tsit5": Method.EXPLICIT, "rodas5p": Method.STIFF}


class Evaluator(NamedTuple):
    """A program of the states, the time and the inputs, with room to run it both ways."""

    program: Program
    row: Floats
    grad_row: Floats


class Equations:
    """The programs of a model with these `series`. Two threads may not share one."""

    def __init__(self, spec: SeriesJob, series: Sequence[SeriesInfo]) -> None:
        self.spec, self.layout = spec, Layout(spec.model, len(series))
        states, solver, layout = spec.model.states, spec.model.solver, self.layout
        infused = {dose.state for each in series for dose in each.doses if dose.is_infusion}
        self.rates = self.translator()
        """The translator of the field, which knows what each of its registers holds."""
        field = self.rates.program(
            Call("+", (parse(it.rate), _infusion(name))) if name in infused else parse(it.rate)
            for name, it in states.items()
        )
        atol, inputs = np.array(list(map(spec.model.tolerance, states))), len(spec.data.inputs)
        method = METHODS[solver.method]
        system = System.of(field, inputs, solver.rtol, atol, solver.max_steps, method)
        self._native = native_steps(field, inputs, TSIT5)
        self.system = system.with_native_steps(self._native.addresses)
        self._infusions = np.array([layout.slot(_infusion(name).name) for name in states])
        self._dosing = self.translator().program(
            parse(text)
            for dosing in (state.dosing for state in states.values())
            for text in (
                dosing.lag or "0",
                dosing.fraction or "1",
                dosing.rate or "1",
                dosing.duration or "1",
            )
        )
        self.initial_places = np.zeros((len(series), len(states)), np.int64)
        """Shaped [series, state]: where a given or inferred initial state is in the values."""
        expressions = []
        for index, (name, state) in enumerate(states.items()):
            given = 0.0 if isinstance(state.initial, str) else state.initial or 0.0
            self.initial_places[:, index] = layout.place(f"{name}.initial", given)
            expressions.append(
                parse(state.initial) if isinstance(state.initial, str) else Name(name)
            )
        self.initial = self.evaluator(expressions)
        """Works out the initial states. An expression may read those that are given."""
        self.noises = {name: noise_family(noise) for name, noise in spec.model.noises.items()}
        self.noise_places = {
            name: [int(layout.place(*scale)) for scale in noise.scales(name).items()]
            for name, noise in spec.model.noises.items()
        }
        """By what is observed, where the one or two scales of its noise are in the values."""
        self.correlation_places = {
            name: [int(layout.place(*part)) for part in noise.correlation(name).items()]
            for name, noise in spec.model.noises.items()
            if noise.correlated
        }
        """Likewise for the share and the time of each noise that is correlated."""

    def translator(self) -> Translator:
        model = self.spec.model
        return Translator(model, self.layout, list(model.states), list(self.spec.data.inputs))

    def evaluator(self, expressions: Iterable[Node]) -> Evaluator:
        program = self.translator().program(expressions)
        return Evaluator(program, *np.zeros((2, program.width)))

    def schedule(self, events: int) -> Schedule:
        """The model's dosing, with room for so many events."""
        has_lag = [state.dosing.lag is not None for state in self.spec.model.states.values()]
        return Schedule.of(self._dosing, self._infusions, np.array(has_lag, np.int64), events)


def _infusion(state: str) -> Name:
    return Name(f"the infusion into {state}")


@inner
def start(
    initial: Evaluator, places: Integers, values: Floats, curves: Floats, state: Floats
) -> None:
    """Writes a series' initial states into `state`. `curves` are its forcing's first piece."""
    outputs, row = initial.program.outputs, initial.row
    for index in range(len(outputs)):
        row[index] = values[places[index]]
    set_time(row, len(outputs), 0.0, 0.0, curves)
    run(initial.program.code, values, row)
    for index in range(len(outputs)):
        state[index] = row[outputs[index]]


@inner
def start_backward(
    initial: Evaluator, places: Integers, values: Floats, grad_state: Floats, grad_values: Floats
) -> None:
    """After `start`, adds to `grad_values` what follows from the initial states' gradient."""
    outputs, grad_row = initial.program.outputs, initial.grad_row
    clear(grad_row)
    for index in range(len(outputs)):
        grad_row[outputs[index]] += grad_state[index]
    run_backward(initial.program.code, values, initial.row, grad_row, grad_values)
    for index in range(len(outputs)):
        grad_values[places[index]] += grad_row[index]
