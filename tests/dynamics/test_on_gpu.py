"""The CUDA density against the CPU's, and which jobs get it."""

import sys

import numpy as np
import pytest
import torch

from bnode.models.dynamics.cuda.density import CudaDensity
from bnode.models.dynamics.cuda.model import CudaModel, model_on
from bnode.models.dynamics.cuda.program import DensityProgram
from bnode.models.dynamics.model import DynamicsModel
from bnode.samplers.mcmc import mclmc
from bnode.solvers.runtime.nvrtc import kernel_image
from bnode.spec.document import merge
from bnode.spec.dynamics import placing
from bnode.tasks.dynamics.sampling.on_gpu import FusedMclmc, KickProgram
from tests.dynamics import subjects
from tests.dynamics import test_windows as windows
from tests.dynamics.gpu_models import DRIVEN, MCLMC, MODELS, ONE_SERIES, gpu_model
from tests.dynamics.jobs import CPU, DECAY, DECAY_TABLE, csv, prepare, refusal
from tests.solvers.fields import GPU


def device():
    return torch.zeros(1, device=GPU).device


def positions_of(model, count=3):
    return np.array([model.init(np.random.default_rng(seed), 0.3) for seed in range(count)])


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize(
    ("name", "architecture"), [*zip(MODELS, (75, 80, 86, 89, 90, 120), strict=True)]
)
def test_the_kernels_compile(name, architecture):
    assert b"likelihood" in kernel_image(DensityProgram.of(gpu_model(name).problem), architecture)
    assert b"kick" in kernel_image(KickProgram(), architecture)


@pytest.mark.gpu
@pytest.mark.parametrize("most_solves", [placing.MOST_SOLVES, 6])
@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"population"}))
def test_densities_gradients_and_steps_are_the_cpus(name, most_solves, monkeypatch):
    monkeypatch.setattr(placing, "MOST_SOLVES", most_solves)
    model = gpu_model(name)
    positions, density = positions_of(model), CudaDensity(model.problem, 3, device())
    values, gradients = (it.cpu().numpy() for it in density(torch.tensor(positions, device=GPU)))
    for found in zip(positions, values, gradients, density.likelihood.counts.tolist(), strict=True):
        assert_is_the_cpus(model, *found)


@pytest.mark.gpu
@pytest.mark.parametrize("most_solves", [placing.MOST_SOLVES, 6])
@pytest.mark.parametrize("name", ["population", "deep"])
def test_one_chains_model_solves_on_the_gpu_as_on_the_cpu(name, most_solves, monkeypatch):
    monkeypatch.setattr(placing, "MOST_SOLVES", most_solves)
    model = gpu_model(name)
    ours = CudaModel(model.spec, model.measurements, torch.cuda.Stream(device()))
    for position in positions_of(model):
        position = position + np.random.default_rng(0).normal(0, 0.2, len(position))
        ours.problem.tally.fill(0)
        assert_is_the_cpus(model, position, *ours(position), ours.problem.tally[0].item()[:4])
        assert not ours.problem.tape.progress[0]["calls"]


def assert_is_the_cpus(model, position, value, gradient, counts):
    model.problem.tally.fill(0)
    expected, slopes = model(position)
    assert np.isfinite(expected), model.failure()
    assert tuple(counts) == model.problem.tally[0].item()[:4]
    assert value == pytest.approx(expected, rel=1e-8)
    np.testing.assert_allclose(gradient, slopes, 1e-6, 1e-8 * abs(slopes).max())


@pytest.mark.gpu
def test_one_chains_model_takes_a_stiff_position_to_the_cpu():
    stiff = {"model": {"states": {"x": {"rate": "-1e7 * k * (x - 1)"}}}, "run": {"device": "cuda"}}
    resolved, measurements = prepare(DECAY_TABLE, merge(DECAY, stiff))
    ours, cpus = (model_on(it, resolved.spec, measurements) for it in (device(), CPU))
    assert isinstance(ours, CudaModel)
    assert -np.inf < ours(np.zeros(3))[0] == cpus(np.zeros(3))[0]


@pytest.mark.gpu
def test_a_chain_whose_solve_fails_has_no_density_and_spoils_no_other():
    model = gpu_model("resting")
    positions, density = positions_of(model), CudaDensity(model.problem, 3, device())
    sound, _ = density(torch.tensor(positions, device=GPU))
    positions[0, model.layout.places["k"]], positions[2] = 9, np.nan
    values, _ = density(torch.tensor(positions, device=GPU))
    assert model(positions[0])[0] == -np.inf
    assert values.tolist() == [-np.inf, sound[1].item(), -np.inf]
    assert (density.likelihood.counts[:, 3] > 0).tolist() == [True, False, True]


@pytest.mark.gpu
@pytest.mark.parametrize("parameters", [2, 32, 75])
def test_the_fused_kick_moves_a_chain_as_the_plain_one_does(parameters):
    def density(positions):
        return -(positions**4).sum(dim=1), (-4 * positions.T**3).T

    random = np.random.default_rng(0)
    positions, noise, scales = torch.tensor(random.normal(size=(3, 5, parameters)), device=GPU)
    sizes, uniform = (torch.tensor(random.random(it), device=GPU) for it in (5, (2, 5)))
    positions[0], tuned = 0, (sizes / 9, 1 + sizes, 0.5 + scales.abs())
    state = mclmc.MCLMC(*tuned).init(positions, density, torch.ones_like)
    ours, plain = (
        it(*tuned).adjusted_step(state, density, 3, uniform, noise)
        for it in (FusedMclmc, mclmc.MCLMC)
    )
    assert plain[1].any()
    torch.testing.assert_close(ours, plain, rtol=1e-9, atol=1e-12)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["population", "deep"])
def test_a_stage_of_the_warm_start_is_the_cpus(name):
    model = gpu_model(name)
    ours = CudaModel(model.spec, model.measurements, torch.cuda.Stream(device()))
    position = positions_of(model)[0]
    whole, stage = ours(position)[0], ours.up_to(2)
    ours.problem.tally.fill(0)
    found = stage(position)
    assert_is_the_cpus(model.up_to(2), position, *found, stage.problem.tally[0].item()[:4])
    assert ours(position)[0] == whole != found[0]


@pytest.mark.gpu
def test_the_tapes_have_no_room_for_inputs_that_are_held_out():
    def scratch_bytes(count):
        times, u, x = windows.driven(count)
        resolved, measurements = prepare(csv(time=times, u=u, x=x), windows.LAG | MCLMC)
        model = DynamicsModel(resolved.spec, measurements)
        problem = model.problem._replace(system=model.problem.system._replace(max_steps=10))
        return CudaDensity(problem, 2, device()).likelihood.scratch_bytes

    assert scratch_bytes(210) == scratch_bytes(600)


MANY_SERIES = csv(run=np.arange(24) // 3, time=np.arange(24) % 3, x=np.arange(24) % 5)


@pytest.mark.parametrize(
    ("table", "document", "placed"),
    [
        (ONE_SERIES, {}, "cpu"),
        (ONE_SERIES, {"sampler": {"chains": 256}}, "auto"),
        (ONE_SERIES, {"run": {"device": "cuda:1"}}, "cuda:1"),
        (MANY_SERIES, {"data": {"series": "run"}}, "auto"),
        (MANY_SERIES, {"data": {"series": "run"}, "sampler": {"type": "sghmc"}}, "cpu"),
        (subjects.record(100)[0], subjects.job(**subjects.VARIES), "cpu"),
        (subjects.record(130)[0], subjects.job(**subjects.VARIES), "auto"),
    ],
    ids=["one", "chains", "asked", "series", "sghmc", "subjects", "many subjects"],
)
def test_a_job_is_left_open_to_a_gpu_only_where_that_is_quicker(table, document, placed):
    assert prepare(table, document)[0].spec.run.device == placed


def with_rate(rate, **keys):
    states = {"x": {"rate": rate, **keys}}
    model = DECAY["model"] | {"states": states, "quantities": {"late": {"value": "t - 1"}}}
    return {"data": {"series": "run", "inputs": ["u"]}, "model": model} | MCLMC


def with_dose(**keys):
    return {"data": {"doses": [{"amount": 1, **keys}], "start": 0}}


@pytest.mark.parametrize("term", ["exp(-t)", "late^2", "u * late", "max(u, 0)", "1 / (1 + late)"])
def test_a_rate_that_could_hide_a_pulse_stays_on_the_cpu(term):
    assert "is linear in the time" in refusal(DRIVEN, with_rate(f"late * x - k * {term}"))


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (with_rate("late - k * x * u") | {"sampler": {"type": "sghmc"}}, "with mclmc or nuts"),
        (merge(with_rate("late - k * u", dosing={"lag": "k"}), with_dose()), "no lag"),
        (merge(with_rate("late - k * u"), with_dose(reset=True)), "no steady state or reset"),
        (merge(with_rate("late - k * u"), {"model": {"solver": {"method": "rodas5p"}}}), "stiff"),
    ],
)
def test_what_a_gpu_lacks_is_named(document, reason):
    assert "run.device: On a GPU, " in (message := refusal(DRIVEN, document))
    assert reason in message
