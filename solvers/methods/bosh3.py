"""Bosh3: a pair of orders 3 and 2, which is cheap where the tolerance is loose."""

from bnode.solvers.methods.tableau import Tableau, hermite_cubic

# Bogacki and Shampine (1989), A 3(2) pair of Runge-Kutta formulas.
_WEIGHTS = (2 / 9, 1 / 3, 4 / 9)
BOSH3 = Tableau(
    name="bosh3",
    order=3,
    nodes=(0, 1 / 2, 3 / 4, 1),
    coupling=((), (1 / 2,), (0, 3 / 4), _WEIGHTS),
    error=(-5 / 72, 1 / 12, 1 / 9, -1 / 8),
    dense=hermite_cubic(_WEIGHTS),
)
