"""The CUDA density against the CPU's, and whole jobs that use it."""

import sys

import numpy as np
import pytest
import torch

from bnode.models.dynamics.cuda.density import CudaDensity
from bnode.models.dynamics.cuda.program import DensityProgram
from bnode.models.dynamics.model import DynamicsModel
from bnode.posterior.report.builder import ReportBuilder
from bnode.solvers.runtime.nvrtc import kernel_image
from bnode.spec.document import merge
from bnode.spec.dynamics import placing
from bnode.tasks.dynamics.task import DynamicsTask
from tests.dynamics import test_windows as windows
from tests.dynamics.gpu_models import DRIVEN, MCLMC, MODELS, ONE_SERIES, gpu_model
from tests.dynamics.jobs import DECAY, DECAY_TABLE, SeriesJob, csv, prepare, refusal
from tests.solvers.fields import GPU


def device():
    return torch.zeros(1, device=GPU).device


def positions_of(model, count=3):
    return np.array([model.init(np.random.default_rng(seed), 0.3) for seed in range(count)])


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize(("name", "architecture"), [*zip(MODELS, (75, 86, 90, 120), strict=True)])
def test_the_kernel_compiles_and_needs_no_watch_for_pulses(name, architecture):
    problem = gpu_model(name).problem
    assert b"density" in kernel_image(DensityProgram.of(problem), architecture)
    assert len(problem.system.watches) == 0


@pytest.mark.gpu
@pytest.mark.parametrize("most_solves", [placing.MOST_SOLVES, 6])
@pytest.mark.parametrize("name", MODELS)
def test_densities_gradients_and_steps_are_the_cpus(name, most_solves, monkeypatch):
    monkeypatch.setattr(placing, "MOST_SOLVES", most_solves)
    model = gpu_model(name)
    positions, density = positions_of(model), CudaDensity(model.problem, 3, device())
    values, gradients = (it.cpu().numpy() for it in density(torch.tensor(positions, device=GPU)))
    for chain, position in enumerate(positions):
        model.problem.tally.fill(0)
        value, gradient = model(position)
        assert np.isfinite(value), model.failure()
        assert density.counts[chain].tolist() == list(model.problem.tally[0].item()[:4])
        assert values[chain] == pytest.approx(value, rel=1e-8)
        np.testing.assert_allclose(gradients[chain], gradient, 1e-6, 1e-8 * abs(gradient).max())


@pytest.mark.gpu
def test_a_chain_whose_solve_fails_has_no_density_and_spoils_no_other():
    model = gpu_model("resting")
    positions, density = positions_of(model), CudaDensity(model.problem, 3, device())
    sound, _ = density(torch.tensor(positions, device=GPU))
    positions[0, model.layout.places["k"]], positions[2] = 9, np.nan
    values, _ = density(torch.tensor(positions, device=GPU))
    assert model(positions[0])[0] == -np.inf
    assert values.tolist() == [-np.inf, sound[1].item(), -np.inf]
    assert (density.counts[:, 3] > 0).tolist() == [True, False, True]


@pytest.mark.gpu
def test_the_tapes_have_no_room_for_inputs_that_are_held_out():
    def scratch_bytes(count):
        times, u, x = windows.driven(count)
        resolved, measurements = prepare(csv(time=times, u=u, x=x), windows.LAG | MCLMC)
        model = DynamicsModel(resolved.spec, measurements)
        problem = model.problem._replace(system=model.problem.system._replace(max_steps=10))
        return CudaDensity(problem, 2, device()).scratch_bytes

    assert scratch_bytes(210) == scratch_bytes(600)


def gpu_job(folder, chains, steps, substeps, **keys):
    changes = {"sampler": {"chains": chains, "substeps": substeps}, "run": {"steps": steps}}
    job = SeriesJob(DECAY_TABLE, merge(DECAY | MCLMC, changes), folder, **keys)
    job.device = "cuda"
    return job


@pytest.mark.gpu
def test_many_chains_find_the_posterior_that_nuts_does(tmp_path):
    exact = SeriesJob(DECAY_TABLE, DECAY | {"run": {"steps": 4000}}, tmp_path / "nuts").run()
    job = gpu_job(tmp_path / "gpu", chains=128, steps=500, substeps=4).run()
    for name in ("k", "x.initial", "x.noise"):
        ours, theirs = job.draws(name), exact.draws(name)
        assert abs(ours.mean() - theirs.mean()) < 0.1 * theirs.std()
        assert ours.std() == pytest.approx(theirs.std(), rel=0.1)
    assert (job.setup.engine, len(job.report.diagnostics.transitions.diverging)) == ("fused", 128)
    assert np.ptp(job.metrics["gpu_allocated_bytes"][-200:]) < 1 << 20
    assert job.metrics["gpu_peak_bytes"].max() < placing.FIXED_BYTES + (100 << 20)


@pytest.mark.gpu
def test_a_stopped_job_resumes_to_the_same_draws(tmp_path):
    calm = gpu_job(tmp_path / "calm", 3, 60, 2).run()
    job = gpu_job(tmp_path / "stopped", 3, 60, 2, stop_after=1).run()
    assert job.steps_done < 60
    job.stop_after = float("inf")
    np.testing.assert_array_equal(job.run().flat_draws(2), calm.flat_draws(2))


@pytest.mark.gpu
def test_many_windows_are_fitted_and_scored_on_the_gpu(tmp_path):
    short = {"sampler": {"substeps": 8}, "run": {"steps": 400}}
    job = SeriesJob(windows.TABLE, merge(windows.LAG | MCLMC, short), tmp_path)
    job.device = "cuda"
    rates = job.run().draws("k")
    assert abs(rates.mean() - windows.RATE) < 3 * rates.std() < 0.03
    builder = ReportBuilder(job.sampled.stored, job.sampled.inputs)
    ours = DynamicsTask().report(job.spec, job.measurements, device(), builder)
    densities = (it.diagnostics.mixing.log_density.values for it in (ours, job.report))
    np.testing.assert_allclose(*densities, rtol=1e-6)


MANY_SERIES = csv(run=np.arange(24) // 3, time=np.arange(24) % 3, x=np.arange(24) % 5)


@pytest.mark.parametrize(
    ("table", "document", "placed"),
    [
        (ONE_SERIES, {}, "cpu"),
        (ONE_SERIES, {"sampler": {"chains": 256}}, "auto"),
        (ONE_SERIES, {"run": {"device": "cuda:1"}}, "cuda:1"),
        (MANY_SERIES, {"data": {"series": "run"}}, "auto"),
        (MANY_SERIES, {"data": {"series": "run"}, "sampler": {"type": "nuts"}}, "cpu"),
    ],
    ids=["one", "chains", "asked", "series", "nuts"],
)
def test_a_job_is_left_open_to_a_gpu_only_where_that_is_quicker(table, document, placed):
    assert prepare(table, document)[0].spec.run.device == placed


def with_rate(rate, **keys):
    states = {"x": {"rate": rate, **keys}}
    model = DECAY["model"] | {"states": states, "quantities": {"late": {"value": "t - 1"}}}
    return {"data": {"series": "run", "inputs": ["u"]}, "model": model} | MCLMC


@pytest.mark.parametrize("term", ["exp(-t)", "late^2", "u * late", "max(u, 0)", "1 / (1 + late)"])
def test_a_rate_that_could_hide_a_pulse_stays_on_the_cpu(term):
    assert "is linear in the time" in refusal(DRIVEN, with_rate(f"late * x - k * {term}"))


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (with_rate("late - k * x * u") | {"sampler": {"type": "nuts"}}, "with mclmc only"),
        (with_rate("late - k * x * u", noise={"type": "student_t"}), "normal or lognormal"),
        (merge(with_rate("late - k * u"), {"model": {"solver": {"method": "rodas5p"}}}), "stiff"),
    ],
)
def test_what_a_gpu_lacks_is_named(document, reason):
    assert "run.device: On a GPU, " in (message := refusal(DRIVEN, document))
    assert reason in message
