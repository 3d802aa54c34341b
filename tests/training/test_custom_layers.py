"""Jobs with custom layers predict as the models that were sampled."""

import io
from functools import partial

import numpy as np
import pytest
import torch
import xarray
from torch import nn

from bnode import posterior
from bnode.models.network.buffers import Buffers
from bnode.posterior.export.export import Export
from bnode.posterior.export.netcdf import as_netcdf
from bnode.posterior.export.npz import as_npz
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.export.selection import Selection
from bnode.service.routes.netcdf import lay_out
from tests.custom_layers import Projection, RunningCentre, batch_norm, spec_with
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import Job, evaluate

TWO_CHAINS = {"step_size": 0.1, "chains": 2}
LEARNING = {"steps": 200, "burn_in": 190, "thin": 5, "evaluate_every": 200}
MODULES = {
    "random": Projection,
    "random, not persistent": partial(Projection, persistent=False),
    "batch norm": batch_norm,
    "dropout": partial(nn.Dropout, 0.3),
}


@ON_EACH_DEVICE
@pytest.mark.parametrize("kind", MODULES)
def test_scores_and_predictions_are_those_that_sampling_reached(
    tmp_path, monkeypatch, kind, device
):
    spec = spec_with(monkeypatch, MODULES[kind], graphed=True, sampler=TWO_CHAINS, run=LEARNING)
    job = Job(spec, tmp_path, device).run()
    report = evaluate(job, device)
    draws = posterior.load(job.download(tmp_path / "draws.safetensors"))
    inputs, labels = job.splits.held_out["validation"]

    for chain in range(2):
        reached = job.metrics_of(chain)["validation_loss"][-1]
        module = draws.model(-1, chain)(torch.tensor(inputs)).detach()
        averaged = np.log(draws.predict(inputs, chains=[chain], start=-1).probabilities)
        for found in (module.numpy(), averaged):
            assert -found[np.arange(len(labels)), labels].mean() == pytest.approx(reached, rel=2e-3)

    together = draws.predict(inputs)
    assert report.scores["validation"].accuracy == pytest.approx((together.labels == labels).mean())
    assert report.scores["validation"].accuracy > 0.75
    np.testing.assert_array_equal(draws.predict(inputs).probabilities, together.probabilities)
    alone = draws.predict(inputs[:1]).probabilities
    np.testing.assert_allclose(alone, together.probabilities[:1], atol=1e-5)
    codes = [finding.code for finding in report.verdict.findings]
    assert ("training_mode" in codes) == (kind in ("batch norm", "dropout"))


@pytest.mark.parametrize(
    ("module", "device"),
    [
        (batch_norm, "cpu"),
        (RunningCentre, "cpu"),
        pytest.param(batch_norm, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_buffers_that_change_survive_a_resume_exactly(tmp_path, monkeypatch, module, device):
    run = {"steps": 20, "evaluate_every": 3, "deterministic": True}
    spec = spec_with(monkeypatch, module, graphed=True, sampler=TWO_CHAINS, run=run)
    whole = Job(spec, tmp_path / "whole", device).run()
    resumed = Job(spec, tmp_path / "resumed", device, stop_after=1).run()
    assert resumed.stored.count < 20
    resumed.stop_after = float("inf")
    resumed.run()
    for chain in range(2):
        np.testing.assert_array_equal(resumed.flat_draws(chain), whole.flat_draws(chain))
    statistic = whole.setup.manifest.buffers[0]
    assert len({draw[statistic].tobytes() for draw in whole.stored.read(range(20))}) == 2 * 20


def test_a_job_that_tunes_its_step_size_resumes_with_its_buffers(tmp_path, monkeypatch):
    run = {"steps": 60, "burn_in": 40}
    spec = spec_with(monkeypatch, batch_norm, sampler={"step_size": None}, run=run)
    whole = Job(spec, tmp_path / "whole").run()
    resumed = Job(spec, tmp_path / "resumed", stop_after=25).run()
    resumed.stop_after = float("inf")
    np.testing.assert_array_equal(resumed.run().flat_draws(), whole.flat_draws())


class NoReadings:
    names = ()


def test_npz_and_netcdf_hold_the_buffers_of_each_chain_and_draw(tmp_path, monkeypatch):
    job = Job(spec_with(monkeypatch, batch_norm, sampler=TWO_CHAINS), tmp_path).run()
    selection = Selection(range(2), range(12), list(job.setup.manifest.parameters))
    means = np.reshape(
        [it["layers.2.running_mean"] for it in job.stored.read(range(12))], (2, 12, -1)
    )

    def exported(layout):
        export = Export(job.stored, selection, {}, [], layout)
        return io.BytesIO(b"".join(export.read(0, export.size_bytes)))

    netcdf = exported(
        partial(as_netcdf, readings=NoReadings(), lay_out=lay_out, pointwise=Pointwise(), arrays=[])
    )
    with xarray.open_dataset(netcdf, group="posterior") as variables:
        for arrays in (variables, np.load(exported(as_npz))):
            np.testing.assert_array_equal(arrays["layers.2.running_mean"], means)
            np.testing.assert_array_equal(
                arrays["layers.2.num_batches_tracked"], [range(1, 13)] * 2
            )


def constant():
    module = nn.Identity()
    module.register_buffer("table", torch.arange(3.0))
    return module


@pytest.mark.parametrize(("module", "lost"), [(Projection, 1), (batch_norm, 1), (constant, 0)])
def test_a_job_that_stored_no_buffers_goes_on_in_its_layout_and_says_if_it_needs_them(
    tmp_path, monkeypatch, module, lost
):
    job = Job(spec_with(monkeypatch, module), tmp_path, stop_after=5)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Buffers, "tensors", lambda _: {})
        first = job.run().flat_draws()
    job.stop_after = float("inf")
    assert (job.run().stored.count, job.setup.manifest.buffers) == (12, ())
    np.testing.assert_array_equal(job.flat_draws()[:5], first)
    draws = posterior.load(job.download(tmp_path / "draws.safetensors"))
    warnings = draws.predict(job.splits.train.inputs[:2]).warnings
    assert ["without the buffers layers.2." in each for each in warnings] == [True] * lost
