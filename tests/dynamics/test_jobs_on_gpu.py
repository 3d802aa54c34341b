"""Whole dynamics jobs on a GPU."""

import numpy as np
import pytest

from bnode.posterior.report.builder import ReportBuilder
from bnode.spec.document import merge
from bnode.spec.dynamics import placing
from bnode.tasks.dynamics.task import DynamicsTask
from tests.dynamics import subjects
from tests.dynamics import test_windows as windows
from tests.dynamics.gpu_models import MCLMC
from tests.dynamics.jobs import DECAY, DECAY_TABLE, SeriesJob
from tests.dynamics.test_on_gpu import device
from tests.serving import LiveServer, results_of, worker_after_progress

pytestmark = pytest.mark.gpu


def gpu_job(folder, chains, steps, substeps, **keys):
    changes = {"sampler": {"chains": chains, "substeps": substeps}, "run": {"steps": steps}}
    job = SeriesJob(DECAY_TABLE, merge(DECAY | MCLMC, changes), folder, **keys)
    job.device = "cuda"
    return job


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


def test_a_stopped_job_resumes_to_the_same_draws(tmp_path):
    calm = gpu_job(tmp_path / "calm", 3, 60, 2).run()
    job = gpu_job(tmp_path / "stopped", 3, 60, 2, stop_after=1).run()
    assert job.steps_done < 60
    job.stop_after = float("inf")
    np.testing.assert_array_equal(job.run().flat_draws(2), calm.flat_draws(2))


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


def test_a_population_has_the_posterior_that_it_has_on_the_cpu(tmp_path):
    table, document = subjects.record(20)[0], subjects.job(steps=700, **subjects.VARIES)
    exact, job = (SeriesJob(table, document, tmp_path / name) for name in ("cpu", "gpu"))
    job.device = "cuda"
    exact.run(), job.run()
    for name in ("CL", "CL.spread", "V", "conc.noise"):
        ours, theirs = job.draws(name), exact.draws(name)
        assert abs(ours.mean() - theirs.mean()) < 0.25 * theirs.std()
        assert ours.std() == pytest.approx(theirs.std(), rel=0.25)
    assert (job.setup.engine, len(job.metrics["gpu_peak_bytes"])) == ("fused", 700)
    assert np.ptp(job.metrics["gpu_allocated_bytes"][-200:]) < 1 << 20


@pytest.mark.parametrize(
    "document",
    [
        merge(subjects.job(steps=3000), {"sampler": {"type": "mclmc", "substeps": 2}}),
        subjects.job(steps=500, **subjects.VARIES),
    ],
    ids=["mclmc", "nuts"],
)
def test_a_killed_job_goes_on_to_the_same_draws(document, tmp_path):
    document = merge(document, {"run": {"device": "cuda", "checkpoint_seconds": 0.1}})
    (path := tmp_path / "mine.csv").write_bytes(subjects.record(4)[0])
    with LiveServer(tmp_path / "home") as server:
        server.client.upload(path)
        job_id = server.client.submit(document)["id"]
        worker_after_progress(server, job_id).kill()
        resumed = server.client.wait(job_id, timeout=200)
        assert (resumed["state"], resumed["attempt"]) == ("succeeded", 2)
        assert "Going on from step" in server.client.logs(job_id)
        calm = server.run(document)
        assert calm["engine"] == "fused"
        assert results_of(server, job_id, tmp_path) == results_of(server, calm["id"], tmp_path)
