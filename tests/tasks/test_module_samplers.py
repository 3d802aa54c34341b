"""`bnode.sample` with the samplers that take the exact gradient, and with `run.until`."""

import numpy as np
import pytest
import torch
from torch import nn

import bnode
from tests.training.tables import noise_of, wavy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("sampler", ["mclmc", "nuts"])
def test_it_goes_on_until_a_regression_has_converged_to_its_closed_form(sampler):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(50, 2, generator=generator) + 1
    y = x @ torch.tensor([1.0, -2.0]) + torch.randn(50, generator=generator)
    module = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(module.weight)
    fit = bnode.sample(
        module,
        (x, y),
        likelihood={"type": "gaussian", "noise": 1.0},
        prior={"scale": 1.0},
        sampler={"type": sampler, "chains": 2},
        run={"steps": 330, "burn_in": 300, "thin": 1, "until": "converged"},
        progress=False,
    )
    covariance, draws = torch.linalg.inv(x.T @ x + torch.eye(2)), fit.draws["weight"]
    assert (fit.report["verdict"]["status"], draws.shape[1] > 30) == ("converged", True)
    np.testing.assert_allclose(draws.mean(axis=(0, 1, 2)), covariance @ x.T @ y, atol=0.04)
    np.testing.assert_allclose(draws.std(axis=(0, 1, 2)), covariance.diag().sqrt(), rtol=0.2)


def test_a_modules_second_output_is_its_learned_noise():
    table, likelihood = wavy(400), {"type": "gaussian", "noise": "learned"}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    sampler = {"type": "mclmc", "chains": 1, "warm_start": {"steps": 400, "step_size": 0.03}}
    data, run = (table.inputs, table.labels), {"steps": 1200}
    with pytest.raises(ValueError, match="a learned noise takes 2"):
        bnode.sample(nn.Linear(2, 1), data, likelihood=likelihood)
    fit = bnode.sample(
        module, data, likelihood=likelihood, sampler=sampler, run=run, progress=False
    )
    inputs = np.array([[-0.7, 0.0], [0.7, 0.0]])
    np.testing.assert_allclose(fit.predict(inputs).deviation[:, 0], noise_of(inputs), rtol=0.35)
