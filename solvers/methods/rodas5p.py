"""Rodas5P, a Rosenbrock method of order 5 for stiff systems.

Steinebach (2023), Construction of Rosenbrock-Wanner method Rodas5P and numerical benchmarks within
the Julia Differential Equations package. The coefficients are those of OrdinaryDiffEq.jl.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bnode.solvers.methods.tableau import as_record, square


@dataclass(frozen=True)
class Rosenbrock:
    """A stiffly accurate Rosenbrock method, in the form of Hairer and Wanner, section IV.7.

    With J and ∂f/∂t taken at the start of a step of size h, the increment of stage i solves

        (I / (h gamma) − J) k[i] = f(t + nodes[i] h, y + Σⱼ coupling[i][j] k[j])
                                   + Σⱼ feedback[i][j] k[j] / h + drift[i] h ∂f/∂t.

    The last increment takes the last stage's input to the new state, and estimates the error.
    """

    name: str
    order: int
    gamma: float
    nodes: tuple[float, ...]
    drift: tuple[float, ...]
    coupling: tuple[tuple[float, ...], ...]
    feedback: tuple[tuple[float, ...], ...]

    @property
    def calls_per_step(self) -> int:
        return len(self.nodes)

    def as_record(self) -> NDArray[np.void]:
        """The coefficients as an array of one record, for a Numba kernel."""
        parts = {name: getattr(self, name) for name in ("order", "gamma", "nodes", "drift")}
        matrices = {"coupling": square(self.coupling), "feedback": square(self.feedback)}
        return as_record(parts | matrices, np.float64)


_SIXTH = (
    -7.502846399306121,
    2.561846144803919,
    -11.627539656261098,
    -0.18268767659942256,
    0.030198172008377946,
)
# fmt: off
RODAS5P = Rosenbrock(
    name="rodas5p",
    order=5,
    gamma=0.21193756319429014,
    nodes=(
        0.0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664,
        1.0, 1.0, 1.0,
    ),
    drift=(
        0.21193756319429014, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
        2.325825639765069, 0.0, 0.0, 0.0,
    ),
    coupling=(
        (),
        (3.0,),
        (2.849394379747939, 0.45842242204463923),
        (-6.954028509809101, 2.489845061869568, -10.358996098473584),
        (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
        _SIXTH,
        (*_SIXTH, 1.0),
        (*_SIXTH, 1.0, 1.0),
    ),
    feedback=(
        (),
        (-14.155112264123755,),
        (-17.97296035885952, -2.859693295451294),
        (147.12150275711716, -1.41221402718213, 71.68940251302358),
        (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
        (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
         -0.6610691825249471),
        (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
         -19.097331116725623, -28.087943162872662),
        (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
         -40.06618937091002, -54.66780262877968, -9.48861652309627),
    ),
)
# fmt: on
