"""A model's equations, ready to be solved for any of its series."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bnode.models.dynamics.layout import Layout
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


class Starter(NamedTuple):
    """Works out initial states: those that are given, and from them the expressions."""

    program: Program
    places: Integers
    """Shaped [series, state]: where in the values a given one is."""
    row: Floats
    to_row: Floats


class Equations:
    """Not for two threads at once."""

    def __init__(self, spec: SeriesSpec, series: int) -> None:
        self.spec, self.layout = spec, Layout(spec.model, series)
        states, solver, layout = spec.model.states, spec.model.solver, self.layout
        self.rates = self.translator()
        """The translator of the field, which knows what each of its registers holds."""
        field = self.rates.program(parse(state.rate) for state in states.values())
        atol = np.array([spec.model.tolerance(name) for name in states])
        watches = find_watches(field, len(spec.data.inputs))
        self.system = System(field, float(solver.rtol), atol, solver.max_steps, watches=watches)
        initial, places = [], np.zeros((series, len(states)), np.int64)
        for index, (name, state) in enumerate(states.items()):
            if isinstance(state.initial, str):
                initial.append(parse(state.initial))
                places[:, index] = layout.constant(0.0)
            else:
                initial.append(Name(name))
                places[:, index] = layout.place(f"{name}.initial", state.initial or 0.0)
        program = self.translator().program(initial)
        self.starter = Starter(program, places, np.zeros(program.width), np.zeros(program.width))
        self.noise_places = {
            name: int(layout.place(f"{name}.noise", noise.scale or 0.0))
            for name, noise in spec.model.noises.items()
        }

    def translator(self) -> Translator:
        model = self.spec.model
        return Translator(model, self.layout, list(model.states), list(self.spec.data.inputs))

    def forcing(self, inputs: Mapping[str, Knots]) -> Forcing:
        jumps = {name: it.interpolation == "previous" for name, it in self.spec.data.inputs.items()}
        return Forcing.through(
            [(np.array(inputs[n].times), np.array(inputs[n].values), jumps[n]) for n in jumps]
        )


@inner
def start(starter: Starter, series: int, values: Floats, lines: Floats, state: Floats) -> None:
    """`lines` are those of the forcing's first piece."""
    outputs, row = starter.program.outputs, starter.row
    for index in range(len(outputs)):
        row[index] = values[starter.places[series, index]]
    set_time(row, len(outputs), 0.0, 0.0, lines)
    run(starter.program.code, values, row)
    for index in range(len(outputs)):
        state[index] = row[outputs[index]]


@inner
def start_backward(
    starter: Starter, series: int, values: Floats, to_state: Floats, to_values: Floats
) -> None:
    outputs, to_row = starter.program.outputs, starter.to_row
    clear(to_row)
    for index in range(len(outputs)):
        to_row[outputs[index]] += to_state[index]
    run_backward(starter.program.code, values, starter.row, to_row, to_values)
    for index in range(len(outputs)):
        to_values[starter.places[series, index]] += to_row[index]
