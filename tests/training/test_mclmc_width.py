"""MCLMC's draws of a network, beside where an exact sampler takes them."""

from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.posteriors.fitting import Table, fit
from bnode.models.network.dense.cpu import Workspace, evaluate
from bnode.models.network.dense.posterior import DensePosterior
from bnode.models.network.dense.program import outputs_of
from bnode.samplers.mcmc.nuts import NUTS
from bnode.tasks.network.build import first_model


def test_a_close_fit_is_no_wider_than_nuts_leaves_it():
    """NUTS keeps draws of the posterior as wide as they are, and soon cools any that are hot."""
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (100, 2))
    y = np.sin(2 * x[:, 0]) + 0.3 * x[:, 1] + generator.normal(0, 0.05, 100)
    run = {"steps": 1100, "burn_in": 500, "thin": 10}
    found = fit({"sampler": {"type": "mclmc", "substeps": 40}, "run": run}, Table(x, y))
    model, train = first_model(found.spec, found.splits, torch.device("cpu")), found.splits.train
    density = partial(evaluate, *Workspace.several(DensePosterior.of(model, train, 1.0), 1))
    nuts, drawn, moved, rates = NUTS(5e-4, max_depth=6), np.concatenate(found.draws), [], []
    for draw in drawn:
        state = nuts.init(draw, density, generator)
        for _ in range(4):
            state, info = nuts.step(state, density, generator)
        moved.append(state.position)
        rates.append(info.acceptance_rate)
    features = model.network.features(train.inputs[:])
    before, after = (
        outputs_of(model.program, torch.tensor(np.array(each)).float(), features).std(dim=0).mean()
        for each in (drawn, moved)
    )
    assert np.mean(rates) > 0.8
    assert before / after == pytest.approx(1, abs=0.045)  # With the loose limit throughout: 1.07.
