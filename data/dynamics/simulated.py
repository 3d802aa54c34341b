"""The presets' data: known systems, observed with normal noise. No upload can have their names."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

PREFIX = "simulated/"


@dataclass(frozen=True)
class KnownSystem:
    rates: Callable[[float, float], tuple[float, float]]
    initial: tuple[float, float]
    end: float
    rows: int
    noise: float

    def path(self, times: Floats) -> Floats:
        """Shaped [state, time]."""
        from scipy.integrate import solve_ivp  # Slow to import, and only a preset needs it.

        solution = solve_ivp(
            lambda _, state: self.rates(*state),
            (0, self.end),
            self.initial,
            method="DOP853",
            t_eval=times,
            rtol=1e-11,
            atol=1e-11,
        )
        return np.asarray(solution.y)


SYSTEMS = {
    "spiral": KnownSystem(
        lambda x, y: (-0.1 * x**3 - 2 * y**3, 2 * x**3 - 0.1 * y**3),
        initial=(2, 0),
        end=1.2,
        rows=49,
        noise=0.1,
    ),
    "lotka-volterra": KnownSystem(
        lambda x, y: (1.5 * x - x * y, -3 * y + x * y), initial=(1, 1), end=4.5, rows=46, noise=0.2
    ),
}


def simulate(system: KnownSystem, seed: int = 0) -> dict[str, Floats]:
    """The columns of a table, rounded so that no release of SciPy changes a cell."""
    times = np.linspace(0, system.end, system.rows).round(6)
    # This generator's stream is promised never to change, and a stored job may be resumed.
    noise = np.random.RandomState(seed).normal(0, system.noise, (2, system.rows))
    x, y = (system.path(times) + noise).round(3)
    return {"time": times, "x": x, "y": y}
