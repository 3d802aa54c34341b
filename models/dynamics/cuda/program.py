"""The CUDA of one model: the fixed kernels, its programs as functions, and its constants."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bnode.models.dynamics import likelihood
from bnode.models.dynamics.cuda.source import write_functions
from bnode.models.dynamics.cuda.tables import held_places, held_values
from bnode.models.dynamics.priors import Family
from bnode.models.dynamics.problem import Problem
from bnode.solvers import control
from bnode.solvers.dynamics import resting
from bnode.solvers.dynamics.forcing import TERMS
from bnode.solvers.dynamics.program import Op, Program
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.solvers.runtime import headers

FILES = [
    *sorted((Path(__file__).parent / "kernels").glob("*.cu*")),
    *(path for path in headers.SHARED_FILES if path.name == "warp.cuh"),
]


@dataclass(frozen=True)
class DensityProgram:
    constants: str
    functions: str

    @classmethod
    def of(cls, problem: Problem) -> "DensityProgram":
        states, given = len(problem.system.atol), 1 + problem.inputs.shape[1]
        programs = {
            "field": problem.system.field,
            "initial": problem.initial.program,
            "observed": problem.observed.program,
        }
        values = held_values(problem)
        inferred = len(problem.priors) + len(problem.population.varying)
        functions = (
            write_functions(
                name, _on_held_values(problem, program), states, given, values, inferred
            )
            for name, program in programs.items()
        )
        return cls(_constants(problem, states, given), "\n".join(functions))

    def sources(self) -> dict[str, str]:
        functions = f'#pragma once\n#include "operations.cuh"\n{self.functions}'
        return headers.read_sources(FILES, self.constants) | {"programs.cuh": functions}


def _on_held_values(problem: Problem, program: Program) -> Program:
    code = program.code.copy()
    loads = code["op"] == Op.LOAD
    code["left"][loads] = held_places(problem, code["left"][loads])
    return program._replace(code=code)


def _constants(problem: Problem, states: int, given: int) -> str:
    system = problem.system
    integers = {
        "SHARED": len(problem.priors),
        "VARYING": len(problem.population.varying),
        "VALUES": len(held_values(problem)),
        "STATES": states,
        "GIVEN": given,
        "TERMS": TERMS,
        "ORDER": TSIT5.order,
        "STAGES": TSIT5.stages,
        "LEAST_MOVEMENT": resting.LEAST_MOVEMENT,
        "STEPS_A_LIMIT": resting.STEPS_A_LIMIT,
        **{f"OP_{op.name}": op.value for op in Op},
        **{f"NOISE_{kind.name}": kind.value for kind in likelihood.Kind},
        "STIRLING_FROM": likelihood.STIRLING_FROM,
        **{family.name: family.value for family in Family},
    }
    numbers = control.constants(TSIT5.order) | {
        "STABLE_PRODUCT": resting.STABLE_PRODUCT,
        "LOG_ROOT_TWO_PI": likelihood.LOG_ROOT_TWO_PI,
        "RTOL": system.rtol,
    }
    tables: Mapping[str, object] = {  # C++ fills short rows with zeros.
        "double NODES[STAGES]": TSIT5.nodes,
        "double COUPLING[STAGES][STAGES]": TSIT5.coupling,
        "double ERROR_WEIGHTS[STAGES]": TSIT5.error,
        "double DENSE[STAGES][4]": TSIT5.dense,
        "double ATOL[STATES]": tuple(system.atol.tolist()),
        "Noise NOISES[]": _noises(problem),
    }
    return "\n".join(
        [
            "#pragma once",
            headers.declare(integers),
            *(f"constexpr double {name} = {value!r};" for name, value in numbers.items()),
            "#define INFINITE __longlong_as_double(0x7ff0000000000000)",
            "struct Noise { int kind, scale, other, share, lifetime; };",
            *(f"__device__ const {name} = {_braced(rows)};" for name, rows in tables.items()),
        ]
    )


def _noises(problem: Problem) -> tuple[tuple[int, ...], ...]:
    """For each column, the kind of its noise and the places of that noise's values."""
    seen = problem.observations
    noises: list[tuple[int, ...]] = [(0, 0, 0, -1, -1)] * len(problem.observed.program.outputs)
    for first in seen[np.unique(seen["column"], return_index=True)[1]]:
        places = np.array(first[["scale", "other", "share", "lifetime"]].item())
        noises[first["column"]] = (int(first["kind"]), *held_places(problem, places).tolist())
    return tuple(noises)


def _braced(value: object) -> str:
    return "{" + ", ".join(map(_braced, value)) + "}" if isinstance(value, tuple) else repr(value)
