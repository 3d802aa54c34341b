"""A network is a `Model` like any other, so a sampler that evaluates its density can sample it."""

import numpy as np
import pytest
import torch
from torch import nn

from bnode.models.network.model import Batch
from bnode.samplers.adaptation.windows import WindowAdaptation
from bnode.samplers.mcmc.nuts import NUTS
from bnode.tasks.module.preparing import prepare, read_request
from bnode.tasks.network.build import first_model
from tests.tasks.modules import seeded
from tests.training.jobs import LINEAR_MODEL, small_spec, splits_for


def test_nuts_finds_the_exact_posterior_of_a_linear_network(tmp_path):
    random, noise = np.random.default_rng(0), 0.5
    inputs = random.normal(size=(30, 1)) + 1
    targets = 2 * inputs - 1 + random.normal(0, noise, (30, 1))
    design = np.column_stack([inputs, np.ones(30)])
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(2))
    mean, deviation = covariance @ design.T @ targets[:, 0] / noise**2, covariance.diagonal() ** 0.5

    sections = {"likelihood": {"type": "gaussian", "noise": noise}, "prior": {"scale": 1.0}}
    module, parts = seeded(lambda: nn.Linear(1, 1)).double(), {"data": (inputs, targets)}
    *_, model = prepare(module, read_request(sections, 30), parts, tmp_path)
    batch = Batch(torch.tensor(inputs), torch.tensor(targets), 30)

    def density(position):
        value, gradient = model.value_and_grad(torch.tensor(position), batch)
        return value, gradient.numpy()

    sampler, draws = WindowAdaptation(NUTS(dense=True), warm_up=100), []
    state = sampler.init(np.zeros(2), density, random)
    for _ in range(500):
        state, _ = sampler.step(state, density, random)
        draws.append(state.position)
    # Four standard errors of 200 independent draws.
    assert (abs(np.mean(draws[100:], axis=0) - mean) < 0.28 * deviation).all()
    np.testing.assert_allclose(np.std(draws[100:], axis=0), deviation, rtol=0.2)


def test_the_density_is_the_prior_and_the_scaled_pointwise_likelihoods():
    spec = small_spec(model=LINEAR_MODEL)
    splits = splits_for(spec.data)
    model = first_model(spec, splits, torch.device("cpu"))
    inputs, labels = (torch.tensor(part[:20]) for part in splits.train)
    batch, position = Batch(inputs.float(), labels, 100), 2 * model.init(torch.Generator())
    pointwise = model.pointwise_log_likelihood(model.draw(position), batch)
    assert pointwise.shape == (20,)
    expected = model.prior.log_density(position) + 5 * pointwise.sum()
    assert model.value_and_grad(position, batch)[0] == pytest.approx(float(expected), rel=1e-5)
