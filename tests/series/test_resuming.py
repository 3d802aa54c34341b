"""A job that is stopped, extended or watched."""

import numpy as np
import pytest

from bnode.spec.extension import extend
from bnode.spec.resolve import merge
from bnode.training.failures import JobError
from bnode.training.series import fitting, loop
from bnode.training.series.chain import Chain
from tests.series.jobs import DECAY, DECAY_TABLE, SeriesJob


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


def test_a_running_job_shows_provisional_reports(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "FIRST_REPORT_SECONDS", 0)
    monkeypatch.setattr(loop, "SHARD_SECONDS", 0)
    job = SeriesJob(DECAY_TABLE, DECAY | {"run": {"steps": 150, "burn_in": 100}}, tmp_path).run()
    first = job.provisional[0]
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
