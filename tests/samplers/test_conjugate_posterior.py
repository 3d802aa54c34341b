"""SGLD from minibatches, against a posterior that is known in closed form.

With yᵢ ~ Normal(θ, 1) and θ ~ Normal(0, s²), the posterior's precision is N + 1/s², and a
temperature T multiplies its variance. The chains are independent, so their last states are
independent draws and the Monte Carlo error is that of a plain sample.
"""

import math

import pytest
import torch

from bnode.samplers import SGLD, CosineSchedule, Target

EXAMPLES, CHAINS, STEPS = 20, 2000, 1500
PRIOR_SCALE = 0.3
STANDARD_ERRORS = 4
# Ends where the step's own bias, under 2% of the variance, is below one standard error.
SCHEDULE = CosineSchedule(0.01, STEPS, final_fraction=0.1)


def errors_in_standard_errors(target, batch_size, temperature):
    generator = torch.Generator().manual_seed(0)
    observed = 2 + torch.randn(EXAMPLES, generator=generator)
    kernel = SGLD(target)
    state = kernel.init(torch.zeros(CHAINS))
    for step in range(1, STEPS + 1):
        batches = observed[torch.randint(EXAMPLES, (batch_size, CHAINS), generator=generator)]
        position = state.position
        gradient = target.gradient(position - batches.mean(dim=0), -position / PRIOR_SCALE**2)
        state = kernel.step(state, gradient, SCHEDULE(step), generator)

    precision = EXAMPLES + PRIOR_SCALE**-2
    mean, variance = observed.sum() / precision, temperature / precision
    mean_error = (state.position.mean() - mean) / math.sqrt(variance / CHAINS)
    variance_error = (state.position.var() / variance - 1) / math.sqrt(2 / (CHAINS - 1))
    return abs(mean_error), abs(variance_error)


@pytest.mark.parametrize("temperature", [1.0, 0.25])
@pytest.mark.parametrize("batch_size", [4, 10])
def test_sgld_recovers_the_mean_and_variance_from_minibatches(batch_size, temperature):
    errors = errors_in_standard_errors(Target(EXAMPLES, temperature), batch_size, temperature)
    assert max(errors) < STANDARD_ERRORS


class NoiseWithoutItsRoot(Target):
    def noise_scale(self, step_size):
        return super().noise_scale(step_size) ** 2


class PriorNotDividedByN(Target):
    def gradient(self, mean_loss_gradient, log_prior_gradient):
        return mean_loss_gradient - log_prior_gradient


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(Target(4, 0.25), id="batch size for N"),
        pytest.param(Target(EXAMPLES, 0.25**2), id="temperature outside the root"),
        pytest.param(Target(EXAMPLES, 0.25 / 2), id="no factor 2"),
        pytest.param(NoiseWithoutItsRoot(EXAMPLES, 0.25), id="no root"),
        pytest.param(PriorNotDividedByN(EXAMPLES, 0.25), id="prior counted N times"),
    ],
)
def test_a_wrong_scaling_misses_the_posterior_by_far(target):
    assert max(errors_in_standard_errors(target, 4, 0.25)) > 3 * STANDARD_ERRORS
