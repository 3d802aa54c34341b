"""A job that goes on from a checkpoint is the job that was never disturbed."""

import numpy as np
import pytest
import torch

from bnode.spec.extension import extend
from bnode.training import checkpoints
from bnode.training.chains import graph
from bnode.training.failures import JobError
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import (
    LINEAR_MODEL,
    LOGITS,
    POOLED,
    UNSTABLE,
    UNSTABLE_SIZE,
    Job,
    limit_shards,
    ode_model,
    small_spec,
)

CYCLES = {"type": "cyclical", "initial": 0.01, "cycles": 3, "exploring": 0.3, "quiet": True}
EVERYTHING = {
    "model": {"layers": [*POOLED, {"type": "dropout", "rate": 0.1}, LOGITS]},
    "data": {"augment": {"shift": 1}},
    "sampler": {"type": "sghmc", "chains": 2, "step_size": CYCLES, "warm_start": {"steps": 9}},
    "run": {"steps": 60, "burn_in": 9, "thin": 2, "checkpoint_seconds": 0},
}


class KilledError(Exception):
    pass


class Doomed(Job):
    """After its step, nothing more of it is heard, as if its process had been killed."""

    def die_at(self, step):
        self.last_step = step
        with pytest.raises(KilledError):
            self.run()
        self.last_step, self.steps_done = float("inf"), 0
        return self

    def _live(self):
        if self.steps_done >= self.last_step:
            raise KilledError

    def should_stop(self):
        return self._live()

    def shards_written(self, *shards):
        self._live()
        super().shards_written(*shards)

    def checkpoint_taken(self, step, checkpoint):
        self._live()
        super().checkpoint_taken(step, checkpoint)


def assert_same(job, calm):
    assert job.stored.steps() == list(calm.spec.kept_steps)
    assert job.divergences == calm.divergences
    for chain in range(calm.spec.sampler.chains):
        np.testing.assert_array_equal(job.flat_draws(chain), calm.flat_draws(chain))
        np.testing.assert_array_equal(job.metrics_of(chain)["loss"], calm.metrics_of(chain)["loss"])


@pytest.mark.parametrize("step", [3, 12, 21, 33, 47, 59])
def test_a_job_killed_at_any_step_ends_as_if_it_had_not_been(tmp_path, monkeypatch, step):
    monkeypatch.setattr(graph, "SNAPSHOT_STEPS", 5)
    spec = small_spec(**EVERYTHING)
    limit_shards(monkeypatch, spec, draws=2)
    job = Doomed(spec, tmp_path / "killed").die_at(step)
    assert_same(job.run(), Job(spec, tmp_path / "calm").run())


def test_draws_stored_after_the_last_checkpoint_are_not_stored_again(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "SNAPSHOT_STEPS", 5)
    spec = small_spec(model=LINEAR_MODEL, run={"steps": 200, "checkpoint_seconds": 1e9})
    limit_shards(monkeypatch, spec, draws=1)
    job = Doomed(spec, tmp_path / "killed").die_at(150)
    first_attempt = list(job.shards)
    assert (len(first_attempt) > 100, job.checkpoints) == (True, {})
    assert_same(job.run(), Job(spec, tmp_path / "calm").run())
    assert [shard for shard in job.shards if shard.attempt == 1] == first_attempt


@pytest.mark.parametrize("step", [50, 100, 250])
def test_a_divergence_is_met_in_the_same_way_after_a_kill(tmp_path, step):
    run = {"steps": 300, "thin": 10, "checkpoint_seconds": 0}
    spec = small_spec(**UNSTABLE, sampler={"step_size": UNSTABLE_SIZE}, run=run)
    calm = Job(spec, tmp_path / "calm").run()
    assert calm.divergences
    assert_same(Doomed(spec, tmp_path / "killed").die_at(step).run(), calm)


@ON_EACH_DEVICE
@pytest.mark.parametrize("name", ["sgld", "psgld", "sgnht", "adam"])
def test_a_stopped_job_goes_on_from_the_very_step(tmp_path, device, name):
    sampler, run = {"type": name, "step_size": 0.003}, {"steps": 70, "thin": 7}
    run["steps"] *= 4 if device == "cuda" else 1  # There it is asked to stop only every 256 steps.
    model = ode_model() if device == "cuda" else LINEAR_MODEL
    spec = small_spec(model=model, sampler=sampler, run=run)
    job = Job(spec, tmp_path / "stopped", device, stop_after=7).run()
    assert list(job.checkpoints) == [job.steps_done]
    job.stop_after = float("inf")
    assert_same(job.run(), Job(spec, tmp_path / "calm", device).run())


@pytest.mark.parametrize(
    ("changes", "steps"),
    [
        ({"sampler": {"step_size": {"type": "cosine", "initial": 0.1}}}, 17),
        (EVERYTHING, 77),
    ],
    ids=["cosine", "cyclical"],
)
def test_an_extended_job_is_what_its_new_spec_gives_from_the_start(tmp_path, changes, steps):
    job = Job(small_spec(**changes), tmp_path / "extended").run()
    job.spec = extend(job.spec, 5)
    assert job.spec.run.steps == steps
    assert_same(job.run(), Job(job.spec, tmp_path / "calm").run())


def test_a_stop_breaks_off_a_long_solve_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "GRACE_SECONDS", 0)
    spec, asked = small_spec(), []
    job = Job(spec, tmp_path / "broken")
    job.should_stop = lambda: job.steps_done == 7 and (asked.append(1) or len(asked) > 3)
    job.run()
    assert (job.stored.steps(), list(job.checkpoints)) == (list(range(1, 8)), [0])
    del job.should_stop
    assert_same(job.run(), Job(spec, tmp_path / "calm").run())


def test_a_checkpoint_from_another_kind_of_device_goes_on_with_a_warning(tmp_path):
    job = Job(small_spec(sampler={"chains": 2}), tmp_path, stop_after=6).run()
    state, _ = checkpoints.decode(job.checkpoints[6])
    state |= {f"{chain}.generator": torch.full([16], chain, dtype=torch.uint8) for chain in (0, 1)}
    job.checkpoints[6] = checkpoints.encode(state, torch.device("cuda"))
    job.stop_after = float("inf")
    assert job.run().stored.count == 12
    assert "moved from cuda to cpu" in job.warnings[0]


def test_a_checkpoint_from_a_newer_release_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", checkpoints.FORMAT_VERSION + 1)
    job = Job(small_spec(model=LINEAR_MODEL), tmp_path).run()
    monkeypatch.undo()
    with pytest.raises(JobError, match="newer bnode"):
        job.run()
