"""A model's equations as programs of the interpreter, ready to be solved for any series."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bnode.models.dynamics.layout import Layout
from bnode.models.dynamics.noise import noise_family
from bnode.models.dynamics.translation import Translator
from bnode.solvers.dynamics.interpreter import run, run_backward
from bnode.solvers.dynamics.program import Floats, Integers, Program
from bnode.solvers.dynamics.solve import clear
from bnode.solvers.dynamics.stepping import set_time
from bnode.solvers.dynamics.system import Forcing, System
from bnode.solvers.dynamics.watches import find_watches
from bnode.solvers.runtime.jit import inner
from bnode.spec.dynamics.dataset import Knots
from bnode.spec.dynamics.expression import Name, parse
from bnode.spec.dynamics.job import SeriesSpec


class InitialStates(NamedTuple):
    """Works out a series' initial states. An expression may read those that are given."""

    program: Program
    places: Integers
    """Shaped [series, state]: where a given or inferred initial state is in the values."""
    row: Floats
    grad_row: Floats
    """Room for the program's registers, and for the gradient with respect to them."""


class Equations:
    """The programs of a model with so many `series`. Two threads may not share one."""

    def __init__(self, spec: SeriesSpec, series: int) -> None:
        self.spec, self.layout = spec, Layout(spec.model, series)
        states, solver, layout = spec.model.states, spec.model.solver, self.layout
        self.rates = self.translator()
        """The translator of the field, which knows what each of its registers holds."""
        field = self.rates.program(parse(state.rate) for state in states.values())
        atol = np.array([spec.model.tolerance(name) for name in states])
        watches = find_watches(field, len(spec.data.inputs))
        self.system = System(field, float(solver.rtol), atol, solver.max_steps, watches=watches)
        expressions, places = [], np.zeros((series, len(states)), np.int64)
        for index, (name, state) in enumerate(states.items()):
            if isinstance(state.initial, str):
                expressions.append(parse(state.initial))
                places[:, index] = layout.constant(0.0)
            else:
                expressions.append(Name(name))
                places[:, index] = layout.place(f"{name}.initial", state.initial or 0.0)
        program = self.translator().program(expressions)
        self.initial = InitialStates(program, places, *np.zeros((2, program.width)))
        self.noise_places = {
            name: int(layout.place(f"{name}.noise", noise.scale or 0.0))
            for name, noise in spec.model.noises.items()
        }
        """By observed state, where the scale of its noise is in the values."""
        self.noises = {name: noise_family(noise) for name, noise in spec.model.noises.items()}

    def translator(self) -> Translator:
        model = self.spec.model
        return Translator(model, self.layout, list(model.states), list(self.spec.data.inputs))

    def forcing(self, inputs: Mapping[str, Knots]) -> Forcing:
        """The inputs of one series, as the solver reads them."""
        jumps = {name: it.interpolation == "previous" for name, it in self.spec.data.inputs.items()}
        return Forcing.through(
            [(np.array(inputs[n].times), np.array(inputs[n].values), jumps[n]) for n in jumps]
        )


@inner
def start(
    initial: InitialStates, series: int, values: Floats, lines: Floats, state: Floats
) -> None:
    """Writes the series' initial states into `state`. `lines` are its forcing's first piece."""
    outputs, row = initial.program.outputs, initial.row
    for index in range(len(outputs)):
        row[index] = values[initial.places[series, index]]
    set_time(row, len(outputs), 0.0, 0.0, lines)
    run(initial.program.code, values, row)
    for index in range(len(outputs)):
        state[index] = row[outputs[index]]


@inner
def start_backward(
    initial: InitialStates, series: int, values: Floats, grad_state: Floats, grad_values: Floats
) -> None:
    """After `start`, adds to `grad_values` what follows from the initial states' gradient."""
    outputs, grad_row = initial.program.outputs, initial.grad_row
    clear(grad_row)
    for index in range(len(outputs)):
        grad_row[outputs[index]] += grad_state[index]
    run_backward(initial.program.code, values, initial.row, grad_row, grad_values)
    for index in range(len(outputs)):
        grad_values[initial.places[series, index]] += grad_row[index]
