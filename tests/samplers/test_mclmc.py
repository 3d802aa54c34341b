"""MCLMC and its tuner on normal densities, whose moments are known."""

import math

import pytest
import torch

from bnode.posterior.report.fidelity import widening_of
from bnode.samplers import MCLMC
from bnode.samplers.adaptation.microcanonical import MclmcTuner, Window, width_at
from tests.samplers.posteriors import correlated_gaussian, regression

CHAINS = 200


def noise_from(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda like: torch.randn(like.shape, generator=generator)


def normal(deviations):
    return lambda x: (-(x / deviations).double().square().sum(-1) / 2, -x / deviations**2)


def walk(sampler, state, density, noise, steps):
    """The last state, the positions, and each chain's mean energy error."""
    positions, errors = [], 0
    for _ in range(steps):
        state, info = sampler.step(state, density, noise)
        positions.append(state.position)
        errors += info.energy_error / steps
    return state, torch.stack(positions), errors


def tuned(density, start, groups, noise, windows=120, steps=8):
    tuner, ones = MclmcTuner(1e-3, groups), torch.ones(len(start))
    state = MCLMC(ones, ones, torch.ones_like(start)).init(start, density, noise)
    tuning = tuner.init(state)
    for done in range(1, windows + 1):
        state, _, errors = walk(tuning.sampler, state, density, noise, steps)
        tuning, _ = tuner.after(
            Window(steps, errors, 0 * ones, done / windows), tuning, state, density
        )
    return tuning.sampler, state


@pytest.mark.parametrize("temperature", [1.0, 0.25])
@pytest.mark.parametrize("posterior", [correlated_gaussian(), regression()])
def test_it_recovers_a_closed_form(posterior, temperature):
    def density(positions):
        gradient = (posterior.mean - positions) @ posterior.precision / temperature
        return ((positions - posterior.mean) * gradient).double().sum(-1) / 2, gradient

    noise = noise_from(0)
    sampler, state = tuned(density, noise(torch.empty(CHAINS, 2)), [1, 1], noise)
    white = posterior.whiten(
        walk(sampler, state, density, noise, 400)[1].flatten(0, 1), temperature
    )
    torch.testing.assert_close(white.mean(dim=0), torch.zeros(2), atol=0.04, rtol=0)
    torch.testing.assert_close(white.T.cov(), torch.eye(2), atol=0.06, rtol=0)


def test_one_stiff_direction_among_many_keeps_its_width():
    """An error in energy alone would let this direction lose half its variance."""
    deviations, noise = torch.cat([torch.tensor([0.01]), torch.ones(199)]), noise_from(1)
    density = normal(deviations)
    sampler, state = tuned(density, deviations * noise(torch.empty(50, 200)), [200], noise)
    positions = walk(sampler, state, density, noise, 1500)[1]
    assert positions[..., 0].std() / 0.01 == pytest.approx(1, abs=0.05)


def test_tensors_of_very_different_widths_get_their_own_scales():
    deviations, noise = torch.tensor([1e-3] * 5 + [10.0] * 5), noise_from(2)
    density = normal(deviations)
    sampler, state = tuned(density, deviations * noise(torch.empty(50, 10)), [5, 5], noise)
    found = walk(sampler, state, density, noise, 500)[1].flatten(0, 1).std(dim=0)
    torch.testing.assert_close(found / deviations, torch.ones(10), atol=0.08, rtol=0)


@pytest.mark.parametrize("stride", [1.0, 2.0, 2.2])
def test_the_reported_bias_is_the_true_one(stride):
    deviations, noise = torch.cat([torch.full([10], 0.01), torch.ones(290)]), noise_from(3)
    size = torch.full([20], stride * 0.01 * math.sqrt(300))
    sampler, density = MCLMC(size, 5 * size, torch.ones(20, 300)), normal(deviations)
    state = sampler.init(deviations * noise(torch.empty(20, 300)), density, noise)
    _, positions, errors = walk(sampler, state, density, noise, 600)
    width = float(positions[100:, :, :10].std() / 0.01)
    assert width == pytest.approx(width_at(stride), abs=0.02)
    on_average = math.sqrt(10 / 300) * abs(width**2 - 1)
    assert on_average < widening_of(float(errors.mean())) ** 2 - 1 + 0.005


def test_a_step_into_no_density_is_undone():
    def walled(x):
        return torch.where(x[..., 0] < 1, -x.double().square().sum(-1) / 2, -math.inf), -x

    noise, sampler = noise_from(4), MCLMC(torch.tensor(1.0), torch.tensor(2.0), torch.ones(3))
    positions = walk(sampler, sampler.init(torch.zeros(3), walled, noise), walled, noise, 300)[1]
    assert 0.5 < positions[:, 0].max() < 1
