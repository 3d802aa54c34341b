"""Several chains, their phases, and the search for a step size."""

import numpy as np
import pytest

from bnode.training.failures import JobError
from tests.training.jobs import LINEAR_MODEL, LOGITS, POOLED, Job, ode_model, small_spec

NOISY = {
    "model": {"layers": [*POOLED, {"type": "dropout", "rate": 0.1}, LOGITS]},
    "data": {"augment": {"shift": 1}},
}


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_is_the_same_however_many_run_beside_it(tmp_path, stream):
    changes = NOISY | {"data": NOISY["data"] | {"stream": stream}}
    one, two, three = (
        Job(small_spec(**changes, sampler={"chains": chains}), tmp_path / str(chains)).run()
        for chains in (1, 2, 3)
    )
    np.testing.assert_array_equal(three.flat_draws(0), one.flat_draws(0))
    np.testing.assert_array_equal(three.flat_draws(1), two.flat_draws(1))
    np.testing.assert_array_equal(three.metrics_of(1)["loss"], two.metrics_of(1)["loss"])


def test_each_chain_has_its_own_start_and_noise_and_validation_scores(tmp_path):
    sampler = {"chains": 2, "step_size": 1e-9, "temperature": 1e8}
    spec = small_spec(model=LINEAR_MODEL, sampler=sampler, run={"evaluate_every": 12})
    job = Job(spec, tmp_path).run()
    first, second = job.flat_draws(0), job.flat_draws(1)
    assert abs(np.corrcoef(first[0], second[0])[0, 1]) < 0.2
    moves = [np.diff(draws, axis=0).ravel() for draws in (first, second)]
    assert abs(np.corrcoef(*moves)[0, 1]) < 0.06
    assert len({job.metrics_of(chain)["validation_loss"][-1] for chain in (0, 1)}) == 2


def test_a_warm_start_is_adam_and_the_schedule_begins_after_it(tmp_path):
    schedule, warm = {"type": "cosine", "initial": 0.1}, {"steps": 5, "step_size": 0.003}
    sampler = {"type": "sghmc", "step_size": schedule, "warm_start": warm}
    metrics = Job(small_spec(sampler=sampler, run={"burn_in": 5}), tmp_path / "warm").run().metrics
    adam = {"type": "adam", "step_size": 0.003, "with_prior": True}
    adams = Job(small_spec(sampler=adam), tmp_path / "adam").run().metrics
    assert (metrics["loss"] == adams["loss"]).tolist() == [True] * 6 + [False] * 6
    assert metrics["step_size"][[0, 4, 5, -1]] == pytest.approx([0.003, 0.003, 0.1, 0.002])


def test_cycles_restart_and_keep_draws_only_from_their_ends(tmp_path):
    schedule = {"type": "cyclical", "initial": 0.1, "cycles": 3, "exploring": 0.6}
    spec = small_spec(sampler={"step_size": schedule}, run={"steps": 32, "thin": 2})
    job = Job(spec, tmp_path).run()
    sizes = job.metrics["step_size"]
    assert (np.flatnonzero(sizes == 0.1) + 1).tolist() == [1, 2, 3, 13, 23]
    assert sizes[[11, 21, 31]] == pytest.approx(0.002)
    assert job.stored.steps() == [10, 12, 20, 22, 30, 32]


def test_quiet_exploring_has_no_noise_and_sampling_has(tmp_path):
    schedule = {"type": "cyclical", "initial": 0.1, "cycles": 1, "exploring": 0.5, "quiet": True}
    hot, cold = (
        Job(small_spec(sampler={"step_size": schedule, "temperature": t}), tmp_path / str(t)).run()
        for t in (1, 0)
    )
    assert (hot.metrics["loss"] == cold.metrics["loss"]).tolist() == [True] * 7 + [False] * 5


@pytest.mark.parametrize("name", ["sghmc", "sgnht", "baoa"])
def test_a_small_step_holds_the_kinetic_temperature_at_the_samplers(tmp_path, name):
    sampler = {"type": name, "step_size": 1e-5, "temperature": 0.5}
    job = Job(small_spec(model=LINEAR_MODEL, sampler=sampler, run={"steps": 250}), tmp_path).run()
    assert job.metrics["kinetic_temperature"][100:].mean() == pytest.approx(0.5, rel=0.06)


@pytest.mark.parametrize("scale", ["auto", "none"])
@pytest.mark.parametrize("name", ["sgld", "psgld", "sghmc", "sgd"])
def test_a_job_that_names_no_step_size_gets_one_that_learns(tmp_path, name, scale):
    sampler = {"type": name, "step_size": None}
    run = {"steps": 300, "burn_in": 150}
    spec = small_spec(model=LINEAR_MODEL, data={"scale": scale}, sampler=sampler, run=run)
    job = Job(spec, tmp_path).run()
    losses = job.metrics["loss"]
    assert job.divergences == []
    assert losses[-50:].mean() < losses[0] / 3
    assert len(set(job.metrics["step_size"][spec.run.burn_in :])) == 1


def test_the_spec_with_the_size_that_was_found_gives_the_same_draws(tmp_path):
    sampler = {"type": "sgd", "step_size": {"type": "cosine"}}
    found = Job(small_spec(sampler=sampler), tmp_path / "found").run()
    assert found.metrics["step_size"][0] == found.setup.spec.sampler.step_size.initial
    again = Job(found.setup.spec, tmp_path / "again").run()
    np.testing.assert_array_equal(again.flat_draws(), found.flat_draws())


@pytest.mark.parametrize("name", ["sgd", "sgld"])
def test_a_solve_that_no_step_size_could_mend_is_named(tmp_path, name):
    spec = small_spec(model=ode_model(max_steps=1), sampler={"type": name, "step_size": None})
    with pytest.raises(JobError, match=r"failed at step 1\. .*max_steps"):
        Job(spec, tmp_path).run()


def test_a_job_stopped_during_its_trial_takes_no_step(tmp_path):
    job = Job(small_spec(sampler={"type": "sgd", "step_size": None}), tmp_path, stop_after=0).run()
    assert (job.steps_done, job.setup, job.checkpoints) == (0, None, {})
