"""The coefficients of Tsit5, shared by the PyTorch engine and the CUDA kernels."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Tableau:
    """An explicit Runge-Kutta pair whose last stage is the next step's first (FSAL).

    With slopes k, stage i is k[i] = f(t + nodes[i] h, y + h Σⱼ coupling[i][j] k[j]). The last
    stage's input is the new state, h Σᵢ error[i] k[i] estimates its error, and
    y(t + θh) = y + h Σᵢ k[i] Σₚ dense[i][p] θ^(p+1).
    """

    order: int
    nodes: tuple[float, ...]
    coupling: tuple[tuple[float, ...], ...]
    error: tuple[float, ...]
    dense: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        residuals = [
            sum(self.error),
            *(sum(row) - node for row, node in zip(self.coupling, self.nodes, strict=True)),
            *(sum(row) - weight for row, weight in zip(self.dense, self.weights, strict=True)),
        ]
        if not all(math.isclose(residual, 0, abs_tol=1e-13) for residual in residuals):
            raise ValueError("The tableau's rows do not add up: check its coefficients.")

    @property
    def weights(self) -> tuple[float, ...]:
        """The weights that advance the solution."""
        return (*self.coupling[-1], 0.0)

    @property
    def calls_per_step(self) -> int:
        return len(self.nodes) - 1


# Tsitouras (2011), Computers & Mathematics with Applications 62(2), 770-775. The paper's table
# has errata; these are the figures on which OrdinaryDiffEq.jl and diffrax agree.
TSIT5 = Tableau(
    order=5,
    nodes=(0.0, 0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0),
    coupling=(
        (),
        (0.161,),
        (-0.008480655492356989, 0.335480655492357),
        (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
        (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
        (
            5.86145544294642,
            -12.92096931784711,
            8.159367898576159,
            -0.071584973281401,
            -0.028269050394068383,
        ),
        (
            0.09646076681806523,
            0.01,
            0.4798896504144996,
            1.379008574103742,
            -3.290069515436081,
            2.324710524099774,
        ),
    ),
    error=(
        -0.001780011052225777,
        -0.0008164344596567469,
        0.007880878010261995,
        -0.1447110071732629,
        0.5823571654525552,
        -0.45808210592918697,
        0.015151515151515152,
    ),
    dense=(
        (1.0, -2.763706197274826, 2.9132554618219126, -1.0530884977290216),
        (0.0, 0.13169999999999998, -0.2234, 0.1017),
        (0.0, 3.9302962368947516, -5.941033872131505, 2.490627285651253),
        (0.0, -12.411077166933676, 30.33818863028232, -16.548102889244902),
        (0.0, 37.50931341651104, -88.1789048947664, 47.37952196281928),
        (0.0, -27.896526289197286, 65.09189467479366, -34.87065786149661),
        (0.0, 1.5, -4.0, 2.5),
    ),
)
