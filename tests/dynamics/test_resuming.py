"""A job that is stopped, extended or watched."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from bnode.posterior.report.builder import ReportBuilder
from bnode.spec.document import merge
from bnode.spec.extension import extend
from bnode.tasks.dynamics.task import DynamicsTask
from bnode.training import loop
from bnode.training.chains.pool import Chain
from bnode.training.failures import JobError
from tests.dynamics.jobs import DECAY, DECAY_TABLE, SeriesJob, fault


@pytest.mark.parametrize(
    "sampler",
    [{"type": "nuts"}, {"type": "nuts", "mass": "diagonal"}, {"type": "sgnht"}, {"type": "psgld"}],
)
def test_stopping_and_extending_changes_no_bit_and_nor_do_threads(tmp_path, monkeypatch, sampler):
    document = merge(
        DECAY, {"sampler": sampler | {"chains": 2}, "run": {"burn_in": 100, "thin": 1}}
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    whole = SeriesJob(DECAY_TABLE, merge(document, {"run": {"steps": 200}}), tmp_path / "a").run()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    parts = SeriesJob(DECAY_TABLE, merge(document, {"run": {"steps": 150}}), tmp_path / "b", 20)
    assert parts.run().report is None
    stopped = parts.steps_done
    assert 20 <= stopped < 75, "it should stop within the window of the mass"
    parts.stop_after = np.inf
    parts.run()
    # As if its worker had died: its draws reach past its checkpoint.
    parts.checkpoints, parts.spec = {stopped: parts.checkpoints[stopped]}, extend(parts.spec, 50)
    parts.run()
    assert [job.setup.environment["cpu_threads"] for job in (whole, parts)] == [2, 1]
    assert not np.array_equal(whole.flat_draws(0), whole.flat_draws(1))
    for chain in (0, 1):
        np.testing.assert_array_equal(parts.flat_draws(chain), whole.flat_draws(chain))
        np.testing.assert_array_equal(*(job.metrics_of(chain)["loss"] for job in (parts, whole)))
    assert parts.report == whole.report


@pytest.mark.parametrize("name", ["mirror_mode", "many_series"])
def test_nor_does_stopping_a_chain_that_hops_between_modes_or_takes_batches(tmp_path, name):
    job = fault(name, {"sampler": {"chains": 1}, "run": {"steps": 160, "burn_in": 100}})
    whole, parts = SeriesJob(*job, tmp_path / "a").run(), SeriesJob(*job, tmp_path / "b")
    for parts.stop_after in (20, 101, np.inf):
        parts.run()
    np.testing.assert_array_equal(parts.flat_draws(), whole.flat_draws())
    assert parts.report == whole.report


def test_a_checkpoint_of_the_first_version_goes_on(tmp_path):
    sampler, run = {"type": "sghmc", "step_size": 1e-4}, {"steps": 60, "burn_in": 40}
    whole = SeriesJob(DECAY_TABLE, DECAY | {"sampler": sampler, "run": run}, tmp_path / "a").run()
    parts = SeriesJob(DECAY_TABLE, DECAY | {"sampler": sampler, "run": run}, tmp_path / "b", 10)
    ((step, checkpoint),) = parts.run().checkpoints.items()
    new = load(checkpoint)
    old = {name: new[name] for name in ("0.position", "0.gradient", "0.totals")}
    old["0.momentum"] = new["0.kernel.momentum"]
    old["0.numbers"] = np.array([new["0.log_density"], new["0.failures"]])
    metadata = {"format": "bnode-series-checkpoint", "format_version": "1", "step": str(step)}
    parts.checkpoints[step] = save(old, metadata)
    parts.stop_after = np.inf
    np.testing.assert_array_equal(parts.run().flat_draws(), whole.flat_draws())


def test_a_running_job_shows_provisional_reports(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "MEASURING_SECONDS", 0)
    document, heard = DECAY | {"run": {"steps": 150, "burn_in": 100}}, []
    job = SeriesJob(DECAY_TABLE, document, tmp_path, stop_after=110)
    job.measured = heard.append
    builder = ReportBuilder(job.run().stored, heard[-1], final=False)
    first = DynamicsTask().report(job.spec, job.measurements, torch.device("cpu"), builder)
    assert first.diagnostics.transitions.steps == job.steps_done - 100
    job.stop_after = np.inf
    job.run()
    assert (first.final, first.scope.step < 150, job.report.final) == (False, True, True)
    assert "provisional" in [finding.code for finding in first.verdict.findings]
    assert first.parameters["k"].mean == pytest.approx(0.6, abs=0.1)


def test_a_job_that_fails_keeps_every_draw_up_to_the_failure(tmp_path, monkeypatch):
    document = DECAY | {"sampler": {"chains": 2}, "run": {"steps": 60, "burn_in": 20}}
    whole, step = SeriesJob(DECAY_TABLE, document, tmp_path / "a").run(), Chain.step

    def failing(chain, number):
        if (chain.number, number) == (1, 50):
            raise JobError("Any draws so far are kept.")
        return step(chain, number)

    failed = SeriesJob(DECAY_TABLE, document, tmp_path / "b")
    with monkeypatch.context() as patched:
        patched.setattr(Chain, "step", failing)
        with pytest.raises(JobError, match="are kept"):
            failed.run()
    assert (failed.stored.steps(), failed.steps_done) == (list(range(21, 50)), 49)
    failed.run()
    for chain in (0, 1):
        np.testing.assert_array_equal(failed.flat_draws(chain), whole.flat_draws(chain))
