import arviz
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnode.posterior.report.mixing import Traces, limits_for, measure_mixing, measure_temperature


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def mixing_of(values):
    """The first row is the log density."""
    names = [f"quantity {index}" for index in range(1, len(values))]
    return measure_mixing(Traces(list(range(values.shape[2])), names, values[1:], values[0]))


def test_the_statistics_are_arvizs_and_the_worst_quantity_comes_first():
    values = noise(9, 4, 60)
    values[5] = values[5].cumsum(axis=1)
    mixing = mixing_of(values)
    for trace, row in ((mixing.worst[0], values[5]), (mixing.log_density, values[0])):
        tail = arviz.ess(row, method="tail", prob=(0.05, 0.95))
        expected = np.array([arviz.rhat(row), arviz.ess(row, method="bulk"), tail])
        assert (trace.rhat, trace.ess_bulk, trace.ess_tail) == pytest.approx(expected)
        assert trace.values == row.tolist()
    assert (mixing.worst[0].name, len(mixing.worst)) == ("quantity 5", 4)
    assert mixing.rhat.median < mixing.rhat_limit < mixing.rhat.worst == mixing.worst[0].rhat
    assert mixing.ess_bulk.worst == mixing.worst[0].ess_bulk


@pytest.mark.parametrize(("chains", "draws"), [(1, 9), (1, 100), (2, 10), (4, 64), (16, 12)])
def test_independent_draws_stay_within_the_limit_however_few_they_are(chains, draws):
    mixing = mixing_of(noise(60, chains, draws))
    assert mixing.rhat.worst_tenth < mixing.rhat_limit
    assert mixing.single_chain == (chains == 1)


def test_one_chain_that_drifts_has_a_high_rhat():
    mixing = mixing_of(noise(3, 1, 101) + np.linspace(0, 3, 101))
    assert mixing.log_density.rhat > 1.2 > mixing.rhat_limit


def test_a_quantity_that_is_stuck_in_any_chain_gets_no_ess():
    values = noise(4, 2, 40).cumsum(axis=2)
    values[1], values[2, 0] = 7, 3
    mixing = mixing_of(values)
    assert (mixing.stuck_quantities, mixing.stuck_chains) == (2, [])
    assert mixing.ess_bulk.median == mixing.worst[0].ess_bulk < 20
    assert [trace.ess_bulk for trace in mixing.worst[1:]] == [None, None]


def test_a_chain_whose_draws_are_one_point_is_named():
    values = noise(4, 3, 40)
    values[:, 1] = values[:, 1, :1]
    mixing = mixing_of(values)
    assert (mixing.stuck_chains, mixing.rhat, mixing.log_density.ess_bulk) == ([1], None, None)


@pytest.mark.parametrize("draws", [1, 7])
def test_too_few_draws_have_traces_and_no_statistics(draws):
    mixing = mixing_of(noise(3, 2, draws))
    assert (mixing.rhat, mixing.rhat_limit, mixing.stuck_chains) == (None, None, [])
    assert np.shape(mixing.log_density.values) == (2, draws)


def test_each_chain_has_its_kinetic_temperature_and_a_standard_error():
    measured = measure_temperature(noise(2, 400) + np.array([[1], [3]]), target=1)
    assert measured.means == pytest.approx([1, 3], abs=0.15)
    assert measured.standard_errors == pytest.approx([0.05, 0.05], rel=0.25)


@pytest.mark.parametrize(
    ("chains", "draws", "expected"),
    [(4, 64, (1.05, 100, 50)), (4, 1000, (1.01, 400, 400)), (8, 1000, (1.01, 800, 800))],
)
def test_the_limits_are_the_literatures_where_there_are_draws_enough(chains, draws, expected):
    assert limits_for(chains, draws) == expected
    assert mixing_of(noise(2, chains, draws)).rhat_limit == expected[0]


@given(st.integers(1, 64), st.integers(8, 10_000))
def test_more_draws_never_loosen_a_limit(chains, draws):
    fewer, more = limits_for(chains, draws), limits_for(chains, draws + 1)
    assert 1.01 <= more.rhat <= fewer.rhat
    assert 100 <= fewer.ess_bulk <= more.ess_bulk
    assert 50 <= fewer.ess_tail <= more.ess_tail
