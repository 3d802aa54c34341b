"""Tableaus that bnode does not ship, to show that every engine runs the one that it is given."""

import dataclasses

from bnode.solvers import Tableau


def with_cubic_output(name, order, nodes, coupling, embedded):
    """The pair with those embedded weights, and Hermite's cubic as its dense output."""
    weights, last = [*coupling[-1], 0], len(nodes) - 1
    dense = [
        (i == 0, 3 * weight - 2 * (i == 0) - (i == last), (i == 0) + (i == last) - 2 * weight)
        for i, weight in enumerate(weights)
    ]
    error = [weight - other for weight, other in zip(weights, embedded, strict=True)]
    return Tableau(name, order, nodes, coupling, error, dense)


# Bogacki and Shampine (1989).
BS3 = with_cubic_output(
    "bs3",
    order=3,
    nodes=[0, 1 / 2, 3 / 4, 1],
    coupling=[[], [1 / 2], [0, 3 / 4], [2 / 9, 1 / 3, 4 / 9]],
    embedded=[7 / 24, 1 / 4, 1 / 3, 1 / 8],
)
# Dormand and Prince (1980).
DP5 = with_cubic_output(
    "dp5",
    order=5,
    nodes=[0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1],
    coupling=[
        [],
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ],
    embedded=[5179 / 57600, 0, 7571 / 16695, 393 / 640, -92097 / 339200, 187 / 2100, 1 / 40],
)
# The classical method, whose two middle stages are at one time, with a third-order estimate.
RK4 = with_cubic_output(
    "classical",
    order=4,
    nodes=[0, 1 / 2, 1 / 2, 1, 1],
    coupling=[[], [1 / 2], [0, 1 / 2], [0, 0, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]],
    embedded=[1 / 6, 1 / 3, 1 / 3, 0, 1 / 6],
)
EIGHT_STAGES = with_cubic_output(
    "long",
    order=5,
    nodes=[*DP5.nodes, 1],
    coupling=[*DP5.coupling, DP5.weights],
    embedded=[*(weight - error for weight, error in zip(DP5.weights, DP5.error, strict=True)), 0],
)
QUINTIC_OUTPUT = dataclasses.replace(BS3, dense=[(*row, 0, 0) for row in BS3.dense])
