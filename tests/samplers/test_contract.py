"""Every sampler, from minibatches, against posteriors that are known in closed form.

The chains are independent, so their last states are independent draws and the Monte Carlo error is
that of a plain sample. To first order, a step that travels like SGLD's η inflates the variance by
at most η (λ + Nσ²/T) / 2, where λ is the greatest curvature of U/N and σ² the greatest variance of
a minibatch's g. Each run ends on the step size at which that is BIAS.
"""

import math

import pytest
import torch

from bnode.samplers import BAOA, PSGLD, SGHMC, SGLD, SGNHT, CosineSchedule, Target
from bnode.samplers.kernel import MomentumKernel
from tests.samplers.posteriors import EXAMPLES, PRIOR_SCALE, correlated_gaussian, regression

CHAINS, STANDARD_ERRORS, BIAS = 3000, 4, 0.06
# In units of the time that the slowest direction takes to relax, at the last step size.
RUN_LENGTH = 5

# From the variances of a minibatch's g, to the η that travels no further than SGLD's η = 1.
SAMPLERS = {
    SGLD: lambda noise: 1,
    PSGLD: lambda noise: noise.diag().min().sqrt().item(),
    SGHMC: lambda noise: SGHMC.friction,
    SGNHT: lambda noise: SGNHT.friction,
    BAOA: lambda noise: BAOA.friction * (1 - BAOA.friction / 2),
}
EACH_SAMPLER = pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler.__name__)


def last_state(kernel, posterior, batch_size, temperature):
    generator = torch.Generator().manual_seed(0)
    slopes, offsets = posterior.batches(batch_size, generator)
    noise = (slopes @ posterior.mean - offsets).T.cov()
    flattest, steepest = torch.linalg.eigvalsh(posterior.precision / EXAMPLES).tolist()
    travel = 2 * BIAS / (steepest + EXAMPLES * torch.linalg.eigvalsh(noise)[-1] / temperature)
    # pSGLD creeps until its average has forgotten the steep gradients of the start.
    steps = int(max(1 / PSGLD.adaptation, RUN_LENGTH / (travel * flattest)))
    final_size = float(travel) * SAMPLERS[type(kernel)](noise)
    schedule = CosineSchedule(10 * final_size, steps // 2, final_fraction=0.1)

    state = kernel.init(torch.zeros(CHAINS, 2))
    for step in range(1, steps + 1):
        batch, position = torch.randint(len(slopes), [CHAINS], generator=generator), state.position
        slope, offset = slopes.index_select(0, batch), offsets.index_select(0, batch)
        loss_gradient = slope[:, 0] * position[:, :1] + slope[:, 1] * position[:, 1:] - offset
        gradient = kernel.target.gradient(loss_gradient, -position / PRIOR_SCALE**2)
        state = kernel.step(state, gradient, schedule(step), generator)
    return state


def error_over_bound(positions, posterior, temperature):
    """Of the worst mean, variance or correlation."""
    white = posterior.whiten(positions, temperature)
    mean_error = white.mean(dim=0).abs().max() / (STANDARD_ERRORS / math.sqrt(CHAINS))
    standard_errors = ((1 + torch.eye(2)) / CHAINS).sqrt()
    spread_error = (white.T.cov() - torch.eye(2)).abs() / (STANDARD_ERRORS * standard_errors + BIAS)
    return float(torch.maximum(mean_error, spread_error.max()))


@EACH_SAMPLER
@pytest.mark.parametrize("problem", [correlated_gaussian, regression])
@pytest.mark.parametrize("batch_size", [5, 10])
@pytest.mark.parametrize("temperature", [1.0, 0.4])
def test_a_sampler_recovers_the_posterior(sampler, problem, batch_size, temperature):
    kernel, posterior = sampler(Target(EXAMPLES, temperature)), problem()
    state = last_state(kernel, posterior, batch_size, temperature)
    assert error_over_bound(state.position, posterior, temperature) < 1
    if isinstance(kernel, MomentumKernel):
        bound = STANDARD_ERRORS / math.sqrt(CHAINS) + BIAS
        assert kernel.kinetic_temperature(state).mean() == pytest.approx(temperature, rel=bound)


class NoiseWithoutItsRoot(Target):
    def noise_scale(self, step_size):
        return super().noise_scale(step_size) ** 2

    def kinetic_temperature(self, momentum):
        return super().kinetic_temperature(momentum.abs().sqrt())


class PriorNotDividedByN(Target):
    def gradient(self, mean_loss_gradient, log_prior_gradient):
        return mean_loss_gradient - log_prior_gradient


@EACH_SAMPLER
@pytest.mark.parametrize(
    "target",
    [
        pytest.param(Target(10, 0.4), id="batch size for N"),
        pytest.param(Target(EXAMPLES, 0.4**2), id="temperature outside the root"),
        pytest.param(Target(EXAMPLES, 0.4 / 2), id="no factor 2"),
        pytest.param(NoiseWithoutItsRoot(EXAMPLES, 0.4), id="no root"),
        pytest.param(PriorNotDividedByN(EXAMPLES, 0.4), id="prior counted N times"),
    ],
)
def test_a_wrong_scaling_misses_the_posterior_by_far(sampler, target):
    state = last_state(sampler(target), regression(), 10, 0.4)
    assert error_over_bound(state.position, regression(), 0.4) > 2


def test_baoa_with_exact_gradients_has_no_bias_even_near_its_stability_limit():
    generator, variances = torch.Generator().manual_seed(0), {}
    for sampler in (BAOA, SGHMC):
        kernel = sampler(Target(1))
        state = kernel.init(torch.zeros(20_000))
        for _ in range(150):
            state = kernel.step(state, state.position, 3.0, generator)
        variances[sampler] = state.position.var()
    assert variances[BAOA] == pytest.approx(1, abs=STANDARD_ERRORS * math.sqrt(2 / 20_000))
    assert variances[SGHMC] > 4


def test_the_thermostat_soaks_up_gradient_noise_that_overheats_sghmc():
    generator, variances = torch.Generator().manual_seed(0), {}
    for sampler in (SGNHT, SGHMC):
        kernel = sampler(Target(1))
        state = kernel.init(torch.zeros(20_000))
        for _ in range(400):
            gradient = state.position + 2 * torch.randn(20_000, generator=generator)
            state = kernel.step(state, gradient, 0.05, generator)
        variances[sampler] = state.position.var()
    assert variances[SGNHT] == pytest.approx(1, abs=STANDARD_ERRORS * math.sqrt(2 / 20_000))
    assert variances[SGHMC] > 1.9
