"""Posteriors with several modes, and where the chains start."""

import numpy as np
import pytest
from scipy import stats

from bnode.models.dynamics.model import DynamicsModel
from bnode.tasks.dynamics.sampling import curvature
from bnode.tasks.dynamics.sampling.chains import DynamicsChains
from bnode.training.loop import LocalObserver
from tests.dynamics.jobs import CPU, DECAY, DECAY_TABLE, SeriesJob, csv, fault, normal, prepare

NOISE, RUN = 0.1, {"steps": 1000, "burn_in": 200}


def two_roots(prior, **changes):
    """The data say that x(1) = 1. The rate is steeper at one root than at the other, and skewed."""
    state = {"rate": "a^2 * exp(0.5 * a)", "initial": 0, "noise": {"scale": NOISE}}
    model = {"states": {"x": state}, "parameters": {"a": prior}}
    return csv(time=[0, 1], x=[0, 1]), {"model": model, "run": RUN} | changes


@pytest.mark.parametrize("seed", [3, 4])
def test_mirrored_modes_each_get_their_share(tmp_path, seed):
    changes = {"sampler": {"chains": 4}, "run": RUN | {"seed": seed, "steps": 700}}
    job = SeriesJob(*fault("mirror_mode", changes), tmp_path).run()
    assert (job.draws("V") < 5).mean() == pytest.approx(0.45, abs=0.04)
    assert [mode.peak["V"] for mode in job.report.diagnostics.modes] == pytest.approx(
        [9.8, 2.1], abs=0.1
    )
    assert job.report.verdict.status == "converged"
    assert "The draws lie in 2 modes" in job.report.verdict.summary


@pytest.mark.parametrize("mass", ["dense", "diagonal"])
def test_modes_of_different_shapes_have_the_weights_that_quadrature_gives(tmp_path, mass):
    job = SeriesJob(*two_roots(normal(), sampler={"mass": mass}), tmp_path).run()
    grid = np.linspace(-6, 3, 9001)
    density = stats.norm.pdf(grid) * stats.norm.pdf(grid**2 * np.exp(grid / 2), 1, NOISE)
    shares = density.cumsum() / density.sum()
    assert stats.kstest(job.draws("a"), lambda a: np.interp(a, grid, shares)).statistic < 0.04


def test_a_mode_of_negligible_mass_spoils_nothing(tmp_path):
    job = SeriesJob(*two_roots(normal(1, 0.6)), tmp_path).run()
    assert job.report.verdict.status == "converged"
    assert (job.draws("a") < 0).mean() < 0.005


def test_a_sampler_that_cannot_hop_is_not_converged_and_is_told_why(tmp_path):
    job = SeriesJob(*two_roots(normal(), sampler={"type": "sghmc", "chains": 2}), tmp_path).run()
    assert job.report.verdict.status == "not_converged"
    assert "a = -1.4" in job.findings["modes"].message


def test_the_chains_of_a_model_too_large_to_hop_start_in_both_modes(tmp_path, monkeypatch):
    monkeypatch.setattr(curvature, "MAX_DENSE", 0)
    job = SeriesJob(*two_roots(normal(), run={"steps": 200}), tmp_path).run()
    assert job.draws("a").min() < -1 < 0.5 < job.draws("a").max()
    assert job.report.verdict.status == "not_converged"


def test_chains_start_further_apart_than_draws_are():
    resolved, measurements = prepare(DECAY_TABLE, DECAY)
    targets = [DynamicsModel(resolved.spec, measurements) for _ in range(24)]
    chains = DynamicsChains(targets, CPU, LocalObserver())
    chains.start()
    starts, modes = [chain.state.position for chain in chains.chains], chains.modes
    deviation_of_k = 0.0137
    assert modes is None
    assert 1 < np.std([targets[0].draw(start)[0] for start in starts]) / deviation_of_k < 3
