"""`bnode.sample` on modules that were not written for it."""

import subprocess
import sys
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
import torchdiffeq
from torch import nn
from torch.utils.data import TensorDataset

import bnode
from bnode import posterior
from tests.devices import ON_EACH_DEVICE
from tests.tasks.modules import FIXED_STEP, SHORT, Classifier, OdeNet, blobs, sample_briefly, seeded


def same_state(module, before):
    return all(torch.equal(value, before[name]) for name, value in module.state_dict().items())


def same_draws(fit, other):
    return all(np.array_equal(fit.draws[name], other.draws[name]) for name in fit.draws)


def accuracy(fit):
    inputs, labels = blobs(seed=1)
    return (fit.predict(inputs).labels == labels.numpy()).mean()


@ON_EACH_DEVICE
def test_by_default_a_linear_regression_has_its_exact_posterior(device):
    random, noise = np.random.default_rng(0), 0.5
    inputs = random.normal(size=(100, 2))
    targets = inputs @ [1.0, -2.0] + 0.5 + random.normal(0, noise, 100)
    design = np.column_stack([inputs, np.ones(100)])
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(3))
    mean, deviation = covariance @ design.T @ targets / noise**2, np.sqrt(covariance.diagonal())

    module = seeded(lambda: nn.Linear(2, 1)).to(device)
    likelihood = {"type": "gaussian", "noise": noise}
    fit = bnode.sample(module, (inputs, targets), likelihood=likelihood, prior={"scale": 1.0})
    draws = np.concatenate([fit.draws["weight"][:, :, 0], fit.draws["bias"]], -1).reshape(-1, 3)
    assert fit.report["verdict"]["status"].startswith("converged")
    assert fit.used_cuda_graph == (device == "cuda")
    # Four standard errors of 400 independent draws.
    assert (abs(draws.mean(axis=0) - mean) < 0.2 * deviation).all()
    np.testing.assert_allclose(draws.std(axis=0), deviation, rtol=0.14)

    frame, new = fit.predict([[3.0, 3.0]]).to_frame(), np.array([3.0, 3.0, 1.0])
    spread = np.sqrt(new @ covariance @ new)
    assert frame["mean"][0] == pytest.approx(new @ mean, abs=0.2 * spread)
    assert frame["deviation"][0] == pytest.approx(np.hypot(spread, noise), rel=0.03)


@pytest.fixture(scope="module")
def trained():
    module, (inputs, labels) = seeded(Classifier), blobs()
    optimiser = torch.optim.Adam(module.parameters(), 0.05)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(inputs), labels).backward()
        optimiser.step()
    return module


@pytest.fixture(scope="module")
def last_layer(trained):
    module = deepcopy(trained).eval()
    module.body.requires_grad_(False)
    return module, sample_briefly(module, blobs())


@ON_EACH_DEVICE
def test_frozen_layers_and_batch_norm_in_eval_mode_stay_as_they_are(trained, device):
    module = deepcopy(trained).to(device).eval()
    module.body.requires_grad_(False)
    before, generator = deepcopy(module.state_dict()), torch.get_rng_state()
    fit = sample_briefly(module, blobs())
    assert same_state(module, before)
    assert torch.equal(torch.get_rng_state(), generator)
    assert (list(fit.draws), list(fit.buffers)) == (["out.weight", "out.bias"], [])
    assert fit.draws["out.weight"].shape == (2, 3, 3, 8)

    inputs = blobs(9)[0]
    with torch.no_grad():
        features = module.body(inputs.to(device)).cpu().numpy()
    logits = np.einsum("cdkf,ef->cdek", fit.draws["out.weight"], features)
    expected = torch.tensor(logits + fit.draws["out.bias"][:, :, None]).softmax(-1)
    found = fit.predict(inputs, per_draw=True).draw_probabilities
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_chains_start_from_the_present_weights(trained):
    fit = sample_briefly(trained, blobs(), sampler={"type": "sgld", "step_size": 1e-9})
    for name, weight in trained.named_parameters():
        assert abs(fit.draws[name] - weight.detach().numpy()).max() < 1e-3


@ON_EACH_DEVICE
def test_batch_norm_in_training_mode_gives_each_draw_its_statistics(trained, device):
    module = deepcopy(trained).to(device)
    module.body[0].requires_grad_(False)
    before = deepcopy(module.state_dict())
    fit = sample_briefly(module, blobs())
    assert module.training
    assert same_state(module, before)
    assert list(fit.draws) == ["body.1.weight", "body.1.bias", "out.weight", "out.bias"]
    assert len(np.unique(fit.buffers["body.1.running_mean"][..., 0])) == 6
    assert accuracy(fit) > 0.95

    inputs, drawn = blobs(5)[0], fit.model(-1, chain=1)
    assert drawn.body[1].running_var.tolist() == fit.buffers["body.1.running_var"][1, -1].tolist()
    expected = drawn(inputs.to(device)).softmax(-1).numpy(force=True)
    found = fit.predict(inputs, per_draw=True).draw_probabilities[1, -1]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("odeint", [torchdiffeq.odeint, torchdiffeq.odeint_adjoint])
def test_an_ode_net_for_torchdiffeq_is_sampled_unchanged(odeint):
    module = seeded(lambda: OdeNet(odeint))
    fit = sample_briefly(module, blobs(), sampler=FIXED_STEP | {"chains": 1}, validation=blobs(60))
    assert module.field.calls == 0
    moved = fit.draws["field.net.0.weight"][0, -1] - module.field.net[0].weight.detach().numpy()
    assert (moved != 0).all()
    assert fit.report["scores"]["validation"]["accuracy"] > 0.9


@pytest.mark.gpu
def test_a_module_that_no_graph_can_hold_is_sampled_with_a_warning():
    with pytest.warns(UserWarning, match="the module waits for the GPU"):
        fit = sample_briefly(seeded(lambda: OdeNet(torchdiffeq.odeint)).cuda(), blobs())
    assert not fit.used_cuda_graph
    assert accuracy(fit) > 0.9


@ON_EACH_DEVICE
def test_dropout_is_seeded_by_the_run(device):
    layers = seeded(lambda: [nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 3)])
    module = nn.Sequential(*layers).to(device)
    fit, again = (seeded(lambda: sample_briefly(module, blobs()), seed) for seed in (1, 2))
    assert fit.used_cuda_graph == (device == "cuda")
    assert same_draws(fit, again)
    assert not same_draws(fit, sample_briefly(module, blobs(), run=SHORT | {"seed": 1}))


def test_arrays_tensors_and_a_dataset_give_the_same_draws(last_layer):
    (module, fit), (inputs, labels) = last_layer, blobs()
    assert same_draws(fit, sample_briefly(module, TensorDataset(inputs, labels)))
    assert same_draws(fit, sample_briefly(module, [inputs.double().numpy(), labels.tolist()]))


def test_a_data_frames_columns_are_matched_by_name_in_any_order(last_layer, tmp_path):
    (module, fit), (inputs, labels) = last_layer, blobs()
    frame = pd.DataFrame(inputs.numpy(), columns=["a", "b ", "c=1", 4])
    turned = frame.iloc[:, ::-1]
    named = sample_briefly(module, (frame, labels), validation=(turned, labels))
    assert named.report["scores"]["validation"]["accuracy"] > 0.95
    for opened in (named, posterior.load(named.save(tmp_path / "named.safetensors"), module)):
        np.testing.assert_array_equal(
            opened.predict(turned).probabilities, fit.predict(inputs).probabilities
        )
    with pytest.raises(ValueError, match="validation lack the column 'a'"):
        sample_briefly(module, (frame, labels), validation=(frame.iloc[:, 1:], labels))


def test_a_module_in_float64_has_draws_in_float64():
    fit = sample_briefly(seeded(lambda: nn.Linear(4, 3)).double(), blobs())
    assert fit.draws["weight"].dtype == np.float64
    assert accuracy(fit) > 0.9


def test_token_ids_reach_an_embedding_as_integers():
    tokens = (torch.arange(120) % 6).unsqueeze(1).repeat(1, 2)
    layers = seeded(lambda: [nn.Embedding(6, 4), nn.Flatten(), nn.Linear(8, 1)])
    fit = sample_briefly(nn.Sequential(*layers), (tokens, tokens[:, 0] % 2))
    assert fit.predict(tokens[:6]).labels.tolist() == [0, 1, 0, 1, 0, 1]


def test_saved_draws_predict_the_same_with_the_same_module_only(last_layer, tmp_path):
    (module, fit), inputs = last_layer, blobs(9)[0]
    path = fit.save(tmp_path / "draws.safetensors")
    loaded = posterior.load(path, module)
    assert loaded.predict(inputs).to_frame().equals(fit.predict(inputs).to_frame())
    with pytest.raises(ValueError, match="frozen parameters or buffers differ"):
        posterior.load(path, seeded(Classifier))
    with pytest.raises(ValueError, match=r"use load\(path, module\)"):
        posterior.load(path)


def test_numpy_and_arviz_get_the_same_draws(last_layer, tmp_path):
    fit = last_layer[1]
    with np.load(fit.save(tmp_path / "draws.npz")) as arrays:
        np.testing.assert_array_equal(arrays["out.weight"], fit.draws["out.weight"])
    data = fit.to_arviz()
    np.testing.assert_array_equal(data.posterior["out.weight"], fit.draws["out.weight"])
    np.testing.assert_array_equal(data.sample_stats["loss"], fit.metrics["loss"])


def test_progress_is_shown_and_a_run_that_has_not_converged_warns(capsys):
    with pytest.warns(UserWarning, match="has not converged"):
        bnode.sample(seeded(Classifier), blobs(), sampler=FIXED_STEP, run=SHORT | {"thin": 1})
    assert "60/60" in capsys.readouterr().err


def test_importing_bnode_loads_nothing_heavy():
    code = "import bnode, sys; print(*{'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split() == []
