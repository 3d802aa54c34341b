import math

import numpy as np
import pytest

from bnode.training.chains import graph
from bnode.training.chains.group import ChainGroup
from bnode.training.failures import JobError
from bnode.training.writing import writer
from tests.training.jobs import LINEAR_MODEL, UNSTABLE, UNSTABLE_SIZE, Job, limit_shards, small_spec


@pytest.fixture
def poison(monkeypatch):
    """Makes a chain's gradient not finite at a step, until its step size is halved enough."""
    monkeypatch.setattr(graph, "SNAPSHOT_STEPS", 5)

    def arrange(step, *, halvings, chain=0, value=math.nan):
        begin = ChainGroup.__init__

        def with_hook(group, *arguments):
            begin(group, *arguments)
            victim = group.chains[chain]

            def spoil(gradient):
                struck = group.done + 1 == step and victim.halvings < halvings
                return gradient + value if struck else gradient

            victim.model.network.layers[-1].bias.register_hook(spoil)

        monkeypatch.setattr(ChainGroup, "__init__", with_hook)

    return arrange


def spec_of(**sampler):
    return small_spec(model=LINEAR_MODEL, sampler=sampler, run={"steps": 30})


@pytest.mark.parametrize("shard_draws", [1, 4, 100])
def test_a_chain_goes_back_and_on_at_half_the_size_and_its_neighbour_never_knows(
    tmp_path, monkeypatch, poison, shard_draws
):
    spec = spec_of(type="sghmc", step_size=0.01, chains=2)
    limit_shards(monkeypatch, spec, shard_draws)
    calm = Job(spec, tmp_path / "calm").run()
    poison(18, halvings=1, chain=1)
    job = Job(spec, tmp_path / "struck").run()

    (divergence,) = job.divergences
    assert (divergence.chain, divergence.step, divergence.back_to) == (1, 18, 10)
    assert job.warnings[0].startswith("Chain 1 diverged at step 18, where the loss, its gradient")
    assert job.metrics_of(1)["step_size"].tolist() == [0.01] * 10 + [0.005] * 20
    assert job.stored.steps() == list(range(1, 31))
    assert {path.name for path in job.folder.iterdir()} == {s.file_name for s in job.shards}
    np.testing.assert_array_equal(job.flat_draws(0), calm.flat_draws(0))
    unchanged = (job.flat_draws(1) == calm.flat_draws(1)).all(axis=1)
    assert unchanged.tolist() == [True] * 10 + [False] * 20


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_the_fourth_divergence_fails_the_job_and_keeps_the_good_draws(
    tmp_path, monkeypatch, poison, value
):
    limit_shards(monkeypatch, spec_of(), draws=4)
    calm = Job(spec_of(), tmp_path / "calm").run()
    poison(18, halvings=4, value=value)
    job = Job(spec_of(), tmp_path / "struck")
    with pytest.raises(JobError, match=r"step 18, .* halved 3 times: .*not finite.*\.step_size"):
        job.run()
    assert len(job.divergences) == 3
    np.testing.assert_array_equal(job.flat_draws(), calm.flat_draws()[:10])


def test_the_third_divergence_is_still_survived(tmp_path, poison):
    poison(18, halvings=3)
    assert Job(spec_of(), tmp_path).run().metrics["step_size"][-1] == 0.05 / 8


def test_going_back_into_the_warm_start_takes_up_adam_again(tmp_path, poison):
    sampler = {"type": "baoa", "step_size": 0.01, "warm_start": {"steps": 7}}
    spec = small_spec(model=LINEAR_MODEL, sampler=sampler, run={"steps": 20, "burn_in": 7})
    poison(12, halvings=1)
    metrics = Job(spec, tmp_path).run().metrics
    assert metrics["step_size"].tolist() == [0.001] * 5 + [0.0005] * 2 + [0.005] * 13
    assert np.isnan(metrics["kinetic_temperature"]).tolist() == [True] * 7 + [False] * 13


def test_no_draw_is_shown_while_it_could_still_be_taken_back(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "SNAPSHOT_STEPS", 5)
    monkeypatch.setattr(writer, "SHARD_SECONDS", -1)
    job, shown_at = Job(spec_of(), tmp_path), {}
    job.shards_written = lambda *shards: shown_at.update(
        {each.steps[-1]: job.steps_done for each in shards}
    )
    job.run()
    assert list(shown_at) == list(range(1, 31))
    assert all(done >= min(30, step + 5) for step, done in shown_at.items())


def test_a_slow_explosion_is_caught_long_before_it_overflows(tmp_path):
    spec = small_spec(**UNSTABLE, sampler={"step_size": UNSTABLE_SIZE}, run={"steps": 200})
    job = Job(spec, tmp_path).run()
    (divergence,) = job.divergences
    assert divergence.cause.startswith("the loss had exploded to")
    assert np.abs(job.flat_draws()[-50:]).max() < 0.01
