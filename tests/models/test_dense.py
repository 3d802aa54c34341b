"""The kernels for small dense networks, against the networks themselves."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

from bnode.models.network.dense.posterior import DensePosterior
from bnode.models.network.dense.program import outputs_of
from bnode.samplers.mcmc.mclmc import MCLMC, MclmcState, error_limit
from bnode.solvers.runtime.nvrtc import kernel_image, nvrtc_problem
from bnode.tasks.network.build import first_model
from bnode.training.chains.exact.building import choose_integrator
from bnode.training.chains.exact.compiled import write_noise
from bnode.training.chains.exact.cpu import CpuIntegrator
from bnode.training.chains.exact.cuda import CudaIntegrator, MclmcProgram
from bnode.training.chains.exact.integrator import ExactDensity, Walk
from bnode.training.checks.environment import open_device
from bnode.training.observer import Observer
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import small_spec, splits_for
from tests.training.tables import blobs, dense, ode, wavy

ACTIVATIONS = "relu", "tanh", "softplus", "silu", "sigmoid", "leaky_relu", "elu", "gelu"
RESIDUAL = {"type": "residual", "layers": [{"type": "time"}, dense(5)], "activation": "tanh"}
RK4 = {"method": "rk4", "step_size": 0.4}
CASES = {
    "inferred noise": (wavy(), [dense(7, "silu"), ode(dense(7, "tanh")), dense(1)], {}),
    "fixed noise": (wavy(33), [dense(1)], {"likelihood": {"type": "gaussian", "noise": 0.3}}),
    "learned noise": (
        wavy(700),
        [dense(3, "tanh"), dense(2)],
        {"likelihood": {"type": "gaussian", "noise": "learned"}, "prior": {"type": "hierarchical"}},
    ),
    "activations": (blobs(3), [*(dense(5, name) for name in ACTIVATIONS), dense(3)], {}),
    "time": (
        blobs(2),
        [
            {"type": "augment", "size": 2},
            ode(dense(5, "tanh"), time_input=True, time_span=[1, 0.5]),
            {"type": "tanh"},
            ode(RESIDUAL, solver=RK4, time_span=[0.2, 1]),
            dense(1),
        ],
        {"prior": {"type": "hierarchical", "scale": 0.5}},
    ),
}


def built(case, device, chains=3, **sampler):
    table, layers, more = CASES[case]
    document = {"model": {"layers": layers}, "run": {"steps": 10}} | more
    spec, splits = table.prepare(
        document | {"sampler": {"type": "mclmc", "chains": chains} | sampler}
    )
    model = first_model(spec, splits, open_device(device))
    generator = torch.Generator().manual_seed(1)
    positions = torch.randn(chains, len(model.position), generator=generator).to(model.device) / 2
    plain = ExactDensity(model, splits.train, 64, spec.sampler.temperature, lambda: None)
    return choose_integrator(spec, model, splits.train, Observer()), plain, positions, model, splits


def walk_from(positions, density, step_size=0.05):
    ones, keys = positions.new_ones(len(positions)), torch.arange(len(positions)) + 5
    sampler = MCLMC(step_size * ones, ones, 0.5 + positions.abs())
    state = sampler.init(positions.clone(), density, torch.ones_like)
    return Walk(state, sampler, ones.new_zeros(len(ones), 2).double(), keys.to(ones.device))


def kernel_noise(keys, move, like):
    rows = np.empty(like.shape, np.float32)
    for key, row in zip(keys.tolist(), rows, strict=True):
        write_noise(key, move, row)
    return torch.from_numpy(rows).to(like)


@ON_EACH_DEVICE
@pytest.mark.parametrize("case", CASES)
def test_the_kernel_gives_the_networks_density_up_to_a_constant(case, device):
    kernel, plain, positions, *_ = built(case, device, temperature=2.0)
    assert isinstance(kernel, CudaIntegrator if device == "cuda" else CpuIntegrator)
    (values, gradients), (expected, slopes) = kernel.density(positions), plain(positions)
    torch.testing.assert_close(values - values[0], expected - expected[0], rtol=1e-4, atol=1e-3)
    assert (gradients - slopes).norm() < 1e-4 * slopes.norm()


@pytest.mark.parametrize("case", CASES)
def test_many_positions_at_once_give_the_networks_outputs(case):
    _, _, positions, model, splits = built(case, "cpu")
    inputs = torch.tensor(splits.train.inputs[:20])
    together = outputs_of(model.program, positions, model.network.features(inputs.numpy()))
    for position, outputs in zip(positions, together, strict=True):
        model.position.copy_(position)
        expected = model.network(inputs).detach()
        torch.testing.assert_close(outputs, expected, rtol=1e-4, atol=1e-4)


def test_pooling_at_the_start_is_applied_to_the_data_once():
    spec = small_spec(sampler={"type": "mclmc", "chains": 1})
    splits = splits_for(spec.data)
    model = first_model(spec, splits, torch.device("cpu"))
    kernel, positions = (
        choose_integrator(spec, model, splits.train, Observer()),
        model.position[None],
    )
    assert DensePosterior.of(model, splits.train, 1.0).table.shape[1] == 7 * 7 + 1
    expected = ExactDensity(model, splits.train, 512, 1.0, lambda: None)(positions.clone())[1]
    assert (kernel.density(positions)[1] - expected).norm() < 1e-4 * expected.norm()


@ON_EACH_DEVICE
@pytest.mark.parametrize("case", ["inferred noise", "learned noise"])
def test_the_kernels_steps_are_those_of_the_plain_sampler(case, device):
    kernel, _, positions, *_ = built(case, device)
    walk, errors = walk_from(positions, kernel.density), 0
    state = MclmcState(*(part.clone() for part in walk.state))
    for move in range(6, 12):
        state, info = walk.sampler.step(
            state, kernel.density, partial(kernel_noise, walk.keys, move)
        )
        errors += info.energy_error
    metrics = kernel.advance(walk, range(3, 5), substeps=3)
    for found, expected in zip(walk.state, state, strict=True):
        torch.testing.assert_close(found, expected, rtol=2e-3, atol=1e-2)
    torch.testing.assert_close(walk.totals[:, 0], errors, rtol=0.1, atol=1e-5)
    torch.testing.assert_close(metrics[:, -1, 0], walk.state.log_density.float())
    assert not torch.equal(state.position, positions)


@ON_EACH_DEVICE
def test_a_move_that_blows_up_is_undone_and_counted(device):
    kernel, _, positions, *_ = built("inferred noise", device)
    walk = walk_from(positions, kernel.density, step_size=1e6)
    before = MclmcState(*(part.clone() for part in walk.state))
    kernel.advance(walk, range(1, 3), substeps=2)
    count = positions.shape[1]
    np.testing.assert_allclose(
        walk.totals.cpu(), [[4 * error_limit(count) ** 2 / count, 4]] * 3, 1e-5
    )
    assert torch.equal(walk.state.position, before.position)
    assert torch.equal(walk.state.gradient, before.gradient)
    torch.testing.assert_close(walk.state.velocity.norm(dim=1), positions.new_ones(3))


@pytest.mark.gpu
def test_a_thousand_chains_have_the_density_of_a_few_that_are_spread_over_blocks():
    many, _, positions, *_ = built("learned noise", "cuda", chains=1024)
    few = built("learned noise", "cuda")[0]
    for found, expected in zip(many.density(positions), few.density(positions[-3:]), strict=True):
        torch.testing.assert_close(found[-3:], expected, rtol=1e-4, atol=1e-2)


def test_the_kernels_noise_is_standard_normal_and_new_at_each_move():
    rows = np.stack(
        [kernel_noise(torch.tensor([7]), move, torch.empty(1, 101))[0] for move in range(500)]
    )
    assert stats.kstest(rows.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(rows[1:].ravel(), rows[:-1].ravel())[0, 1]) < 0.02
    assert abs(np.corrcoef(rows[:, :-1:2].ravel(), rows[:, 1::2].ravel())[0, 1]) < 0.02


@pytest.mark.skipif(bool(nvrtc_problem()), reason="needs NVRTC")
@pytest.mark.parametrize(("case", "architecture"), [("time", 75), ("learned noise", 90)])
def test_the_cuda_kernel_compiles(case, architecture):
    *_, model, splits = built(case, "cpu")
    program = MclmcProgram.fitting(DensePosterior.of(model, splits.train, 1.0), 64 << 10)
    assert kernel_image(program, architecture).startswith(b"\x7fELF")
