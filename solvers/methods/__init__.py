"""The Runge-Kutta methods that bnode's own engines run. A method is a tableau and a line here."""

from bnode.solvers.methods.bosh3 import BOSH3
from bnode.solvers.methods.dopri5 import DOPRI5
from bnode.solvers.methods.rk4 import RK4
from bnode.solvers.methods.tsit5 import TSIT5

TABLEAUS = {tableau.name: tableau for tableau in [TSIT5, DOPRI5, BOSH3, RK4]}
