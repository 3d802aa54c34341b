"""Predictions from made-up draws of linear models, for which NumPy knows the answer."""

import copy

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm

from bnode.posterior import load
from bnode.posterior.predict import selected as ensemble
from bnode.posterior.predict.network import predictive
from tests.data.uploading import hdf5, npz
from tests.devices import ON_EACH_DEVICE
from tests.posterior.linear import MadeUp

INPUTS = np.random.default_rng(1).normal(size=(7, 3))


@pytest.fixture
def classifier(tmp_path):
    return MadeUp(tmp_path, classes=("cat", "dog", "eel"))


@pytest.fixture
def regression(tmp_path):
    return MadeUp(tmp_path)


@ON_EACH_DEVICE
def test_ensemble_come_back_by_chain_across_blocks(classifier, monkeypatch, device):
    monkeypatch.setattr(predictive, "BLOCK_EXAMPLES", 3)
    monkeypatch.setattr(ensemble, "MAPPED_BYTES", 150)
    chosen = {"chains": [2, 0], "start": 1, "thin": 2, "device": device}
    prediction = load(classifier.path).predict(INPUTS, per_draw=True, **chosen)
    each = softmax(classifier.outputs(INPUTS), axis=-1)[[0, 2], 1::2]
    np.testing.assert_allclose(prediction.draw_probabilities, each, atol=1e-6)
    np.testing.assert_allclose(prediction.probabilities, each.mean(axis=(0, 1)), atol=1e-6)
    assert prediction.draws == 6
    assert list(prediction.labels) == list(prediction.classes[each.mean(axis=(0, 1)).argmax(1)])


def test_a_regressions_interval_is_that_of_its_draws_mixture(regression, monkeypatch):
    monkeypatch.setattr(predictive, "BLOCK_EXAMPLES", 3)
    prediction = load(regression.path).predict(INPUTS, level=0.8, per_draw=True)
    means, noise = 100 + 5 * regression.outputs(INPUTS), 5 * np.exp(regression.log_noise)
    np.testing.assert_allclose(prediction.draw_means, means, rtol=1e-6)
    np.testing.assert_allclose(prediction.draw_noise, noise, rtol=1e-6)
    each = norm(means, noise[:, :, None])
    np.testing.assert_allclose(each.cdf(prediction.lower).mean(axis=(0, 1)), 0.1, rtol=1e-4)
    np.testing.assert_allclose(each.cdf(prediction.upper).mean(axis=(0, 1)), 0.9, rtol=1e-4)
    variance = means.var(axis=(0, 1)) + np.mean(noise**2, axis=(0, 1))
    np.testing.assert_allclose(prediction.deviation**2, variance, rtol=1e-5)


def test_a_draw_is_a_module_that_outlives_its_file(classifier):
    model = copy.deepcopy(load(classifier.path).model(-2, chain=1))
    classifier.path.unlink()
    inputs = torch.tensor(INPUTS, requires_grad=True)
    expected = softmax(classifier.outputs(INPUTS), axis=-1)[1, -2]
    np.testing.assert_allclose(model(inputs).exp().detach(), expected, atol=1e-6)
    model(inputs)[:, 0].sum().backward()
    assert inputs.grad.abs().min() > 0
    assert list(model.state_dict()) == ["layers.0.weight", "layers.0.bias"]


def test_a_regressions_module_answers_in_the_targets_units(regression):
    means = load(regression.path).model(3)(torch.tensor(INPUTS)).detach()
    np.testing.assert_allclose(means, 100 + 5 * regression.outputs(INPUTS)[0, 3], rtol=1e-6)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"chains": [3]}, "no chain 3"),
        ({"start": 6}, "below 6"),
        ({"thin": -1}, "at least 1"),
        ({"level": 95}, "such as 0.95"),
        ({"options": {"decimal": ","}}, "give paths"),
    ],
)
def test_a_wrong_setting_is_refused(regression, asked, words):
    with pytest.raises(ValueError, match=words):
        load(regression.path).predict(INPUTS, **asked)


def test_a_draw_that_is_not_there_and_an_overflow_are_named(classifier):
    with pytest.raises(IndexError, match="holds 6"):
        load(classifier.path).model(6)
    with pytest.raises(ValueError, match="overflows on example 1"):
        load(classifier.path).predict([[0, 0, 0], [3e38, 3e38, 3e38], [0, 0, 0]])


@pytest.mark.parametrize("write", [npz, hdf5])
def test_the_other_downloads_point_to_the_one_that_loads(tmp_path, write):
    (tmp_path / "draws").write_bytes(write(weight=np.ones(3)))
    with pytest.raises(ValueError, match="download the safetensors file instead"):
        load(tmp_path / "draws")
