"""The Runge-Kutta methods that bnode's own engines run. A method is a tableau and a line here."""

from bnode.solvers.methods.tsit5 import TSIT5

TABLEAUS = {tableau.name: tableau for tableau in [TSIT5]}
