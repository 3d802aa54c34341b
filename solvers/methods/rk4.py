"""The 3/8 rule, of order 4, which is the method that torchdiffeq calls `rk4`."""

from bnode.solvers.methods.tableau import Tableau, hermite_cubic

# Kutta (1901). The estimate of order 3 is that of Hairer, Nørsett and Wanner, Solving Ordinary
# Differential Equations I, section II.4.
_WEIGHTS = (1 / 8, 3 / 8, 3 / 8, 1 / 8)
RK4 = Tableau(
    name="rk4",
    order=4,
    nodes=(0, 1 / 3, 2 / 3, 1, 1),
    coupling=((), (1 / 3,), (-1 / 3, 1), (1, -1, 1), _WEIGHTS),
    error=(1 / 24, -1 / 8, 1 / 8, 1 / 8, -1 / 6),
    dense=hermite_cubic(_WEIGHTS),
)
