import dataclasses
import json
import math
from functools import cache

import numpy as np
import pytest
import torch

from bnode.solvers import solve
from bnode.solvers.engines.plain import take_step
from bnode.solvers.methods.tsit5 import TSIT5

COUPLING = np.array([[*row, *[0.0] * (7 - len(row))] for row in TSIT5.coupling])
WEIGHTS = np.array(TSIT5.weights)


@cache
def trees(order):
    """Butcher's rooted trees with `order` nodes, each a sorted tuple of its subtrees."""
    if order == 1:
        return [()]
    grafted = {
        tuple(sorted((*stock, branch)))
        for nodes in range(1, order)
        for stock in trees(order - nodes)
        for branch in trees(nodes)
    }
    return sorted(grafted)


def size(tree):
    return 1 + sum(map(size, tree))


def density(tree):
    return size(tree) * math.prod(map(density, tree))


def stage_weights(tree):
    factors = (COUPLING @ stage_weights(branch) if branch else TSIT5.nodes for branch in tree)
    return math.prod(factors, start=np.ones(7))


def residuals(weights, orders, fraction=1.0):
    return [
        abs(weights @ stage_weights(tree) - fraction**order / density(tree))
        for order in orders
        for tree in trees(order)
    ]


def cosine_growth(time, state):
    return state * time.cos()[:, None]


def error_with_equal_steps(count):
    solution = solve(cosine_growth, torch.ones(1, 1).double(), [0, 2], step_size=2 / count)
    return abs(solution.ys[-1].item() - math.exp(math.sin(2)))


def test_the_solution_meets_all_17_conditions_of_order_five():
    found = residuals(WEIGHTS, range(1, 6))
    assert len(found) == 17
    assert max(found) < 1e-14


def test_each_node_is_the_sum_of_its_row():
    np.testing.assert_allclose(COUPLING.sum(axis=1), TSIT5.nodes, rtol=0, atol=1e-14)


def test_the_embedded_solution_has_order_four_and_not_five():
    embedded = WEIGHTS + TSIT5.error
    assert max(residuals(embedded, range(1, 5))) < 1e-14
    assert max(residuals(embedded, [5])) > 1e-4


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.8, 1.0])
def test_the_dense_output_has_order_four(fraction):
    weights = np.array(TSIT5.dense) @ fraction ** np.arange(1, 5)
    assert max(residuals(weights, range(1, 5), fraction)) < 1e-13


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"nodes": (0.0, 0.1611, *TSIT5.nodes[2:])}, "do not add up"),
        ({"dense": TSIT5.dense[::-1]}, "do not add up"),
        ({"error": (0.1, *TSIT5.error[1:])}, "not a pair of orders 5"),
        ({"order": 6}, "not a pair of orders 6"),
        ({"coupling": ((0.0,), *TSIT5.coupling[1:])}, "row i must couple i stages"),
        ({"nodes": (*TSIT5.nodes[:-1], 0.5)}, "last node be 1"),
        ({"error": TSIT5.error[1:]}, "one error weight"),
    ],
)
def test_a_mistyped_coefficient_is_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(TSIT5, **mistake)


def test_the_observed_order_is_above_4_7():
    errors = np.array([error_with_equal_steps(count) for count in (10, 20, 40, 80)])
    assert np.log2(errors[:-1] / errors[1:]).min() > 4.7


def test_the_worked_example_is_reproduced():
    """The figures were computed from the coefficients in OrdinaryDiffEq.jl and diffrax."""
    start, state = torch.zeros(1).double(), torch.ones(1, 1).double()
    step = take_step(TSIT5, cosine_growth, start, start + 0.5, state, cosine_growth(start, state))
    halfway = step.interpolate(TSIT5, torch.tensor([0]), start + 0.25)
    assert step.after.item() == pytest.approx(1.6151476047756148, abs=1e-14)
    assert step.error.item() == pytest.approx(6.137258685560629e-06, abs=1e-15)
    assert halfway.item() == pytest.approx(1.2807033511126422, abs=1e-14)
    assert [error_with_equal_steps(count) for count in (10, 20, 40, 80)] == pytest.approx(
        [5.0426077091714205e-08, 9.103731102300117e-10, 1.8710810678612688e-11, 4.3964831775e-13],
        abs=2e-14,
    )


def test_the_coefficients_are_the_published_ones(test_data):
    if not (path := test_data / "tsit5.json").is_file():
        pytest.skip("BNODE_TEST_DATA holds no tsit5.json")
    published = json.loads(path.read_text())
    ours = {"c": TSIT5.nodes, "A": COUPLING, "b": WEIGHTS, "b_error": TSIT5.error}
    for name, values in (ours | {"dense": TSIT5.dense}).items():
        np.testing.assert_array_equal(values, published[name])
