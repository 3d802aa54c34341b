"""The closed forms, against chains that were run."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bnode.samplers import BAOA, SGHMC, SGLD, Target
from bnode.samplers.adaptation.heating import (
    STABILITY_MARGIN,
    TUNED_INFLATION,
    Direction,
    inflation,
    stability_limit,
    tuned_step_size,
)

EXAMPLES, BATCH, CURVATURE, CHAINS = 100, 8, 2.0, 2000
TARGET = Target(EXAMPLES, temperature=0.5)
KERNELS = [SGLD(TARGET), SGHMC(TARGET, 0.2), BAOA(TARGET, 0.2)]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("size", [0.02, 0.3])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_inflation_is_that_of_a_chain_on_the_mean_of_a_gaussian(kernel, size, shuffled):
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(EXAMPLES, generator=generator)
    values -= values.mean()
    state, squares, steps = kernel.init(torch.zeros(CHAINS)), [], EXAMPLES // BATCH
    for step in range(30 * steps):
        if step % steps == 0 or not shuffled:
            order = torch.rand(CHAINS, EXAMPLES, generator=generator).topk(
                EXAMPLES if shuffled else BATCH
            )
        batch = order.indices[:, step % steps * BATCH * shuffled :][:, :BATCH]
        gradient = CURVATURE * (state.position - values[batch].mean(dim=1))
        state = kernel.step(state, gradient, size, generator)
        squares.append(state.position.square().mean())
    measured = torch.stack(squares[10 * steps :]).mean() * EXAMPLES * CURVATURE / 0.5

    variance = CURVATURE**2 * float(values.var()) * (1 / BATCH - 1 / EXAMPLES)
    direction = Direction(CURVATURE, variance, EXAMPLES / BATCH if shuffled else None)
    assert inflation(kernel, size, direction) == pytest.approx(float(measured), rel=0.03)


@given(
    kernel=st.sampled_from(KERNELS),
    curvature=st.floats(1e-6, 1e8),
    variance=st.floats(0, 1e6),
    batches=st.none() | st.floats(1, 1e6),
)
def test_a_tuned_step_is_accurate_and_stable(kernel, curvature, variance, batches):
    direction = Direction(curvature, variance, batches)
    size, limit = tuned_step_size(kernel, direction), stability_limit(kernel, curvature)
    assert 1 <= inflation(kernel, size, direction) <= TUNED_INFLATION
    assert 0 < size <= limit / STABILITY_MARGIN
    assert inflation(kernel, limit, direction) == math.inf


def test_a_step_grows_warily_where_the_noise_grows_with_it():
    direction = Direction(curvature=1e-3, gradient_variance=0.01)
    trusting = tuned_step_size(KERNELS[0], direction)
    assert trusting == pytest.approx(0.1, rel=0.01)
    assert tuned_step_size(KERNELS[0], direction, 0.001) == pytest.approx(0.01, rel=0.01)
    assert tuned_step_size(KERNELS[0], direction, 1.0) == trusting
