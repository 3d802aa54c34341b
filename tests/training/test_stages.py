"""`run.until` and `run.max_seconds`, on a clock that the test moves."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.posteriors import regressions
from benchmarks.posteriors.fitting import fit
from bnode.posterior.report.schema import Status
from bnode.spec.document import merge
from bnode.tasks.running import run_job
from bnode.training import loop, stages
from tests.dynamics.jobs import CPU, DECAY, DECAY_TABLE, SeriesJob
from tests.training.jobs import Job
from tests.training.tables import SMALL, wavy

REGRESSION = {
    "data": {"validation": 0},
    "model": regressions.MODEL,
    "sampler": {"type": "mclmc"},
    "run": {"steps": 412, "burn_in": 400, "thin": 1, "until": "converged"},
}
TABLE = regressions.simulate("linear", 200, seed=0, correlation=0.9)


@pytest.fixture
def a_second_a_step(monkeypatch):
    """Steps alone take time, and a round has at most ten."""
    clock = SimpleNamespace(now=0.0)
    take_round = loop.Loop._take_round

    def timed(self):
        before, self._chains.max_round_steps = self._chains.done, 10
        take_round(self)
        clock.now += self._chains.done - before

    monkeypatch.setattr(loop.Loop, "_take_round", timed)
    for module in ("benchmarks.posteriors.fitting", loop.__name__, stages.__name__):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(monotonic=lambda: clock.now))


def test_it_doubles_the_sampling_until_it_converges_and_has_the_draws_of_one_long_run():
    staged = fit(REGRESSION, TABLE)
    steps = staged.spec.run.steps
    assert staged.report.verdict.status is Status.CONVERGED
    assert steps - 400 in [12 << doublings for doublings in range(2, 9)]
    direct = fit(merge(REGRESSION, {"run": {"steps": steps, "until": None}}), TABLE)
    np.testing.assert_array_equal(staged.draws, direct.draws)
    shorter = merge(REGRESSION, {"run": {"steps": 400 + (steps - 400) // 2, "until": None}})
    assert fit(shorter, TABLE).report.verdict.status is not Status.CONVERGED


@pytest.mark.usefixtures("a_second_a_step")
def test_it_ends_within_its_time_and_says_how_much_longer_it_would_need():
    result = fit(merge(SMALL, {"run": {"until": "converged", "max_seconds": 400}}), wavy())
    assert 320 <= result.spec.run.steps <= 400
    assert result.draws.shape[1] == len(result.spec.kept_steps)
    finding = result.report.verdict.findings[-1]
    assert (result.report.verdict.status, finding.code) == (Status.NOT_CONVERGED, "out_of_time")
    assert "400 s are spent" in finding.message
    assert "times as long" in finding.message


@pytest.mark.usefixtures("a_second_a_step")
@pytest.mark.parametrize(
    ("sampler", "max_seconds", "steps"),
    [
        ({"type": "mclmc"}, 200, range(160, 180)),
        ({"type": "mclmc"}, 10, [110]),
        (
            {"type": "sgld", "step_size": {"type": "cyclical", "initial": 0.01, "cycles": 20}},
            300,
            [250],
        ),
    ],
)
def test_a_run_that_is_too_long_is_cut_short_once_it_has_draws(sampler, max_seconds, steps):
    run = {"steps": 1000, "max_seconds": max_seconds}
    result = fit(merge(SMALL, {"model": regressions.MODEL, "sampler": sampler, "run": run}), wavy())
    assert result.spec.run.steps in steps
    assert result.draws.shape[1] == len(result.spec.kept_steps) >= 10
    assert result.report.verdict.findings[-1].code == "out_of_time"


def test_a_dynamics_job_may_run_until_it_converges_too(tmp_path):
    run = {"steps": 220, "burn_in": 200, "until": "converged"}
    job = SeriesJob(DECAY_TABLE, DECAY | {"sampler": {"chains": 2}, "run": run}, tmp_path)

    def sample(spec, _deadline):
        job.spec = spec
        return Job.run(job).sampled

    sampled, report = run_job(job.spec, job.splits, CPU, sample, job, time.monotonic())
    assert sampled.stored.count == sampled.spec.run.steps - 200 > 20
    assert report.verdict.status in (Status.CONVERGED, Status.CONVERGED_WITH_CAVEATS)
