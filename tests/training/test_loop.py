"""Rounds of many replayed steps, which only a GPU runs, driven on the CPU."""

import math
from functools import partial

import numpy as np
import pytest

from bnode.training import loop
from bnode.training.chains import graph
from bnode.training.chains.launchers import EagerLauncher
from tests.custom_layers import batch_norm, spec_with
from tests.training.jobs import LINEAR_MODEL, UNSTABLE, UNSTABLE_SIZE, Job, limit_shards, small_spec
from tests.training.replaying import ReplayLauncher


class LossyLauncher(EagerLauncher):
    """Loses some launches, as a graph does when a tape overflows, and rewinds the noise."""

    max_round_steps = 7

    def __init__(self, group, lost):
        self.group, self.launches, self.noise_states = group, 0, []
        self.generators = [chain.generator for chain in group.chains]
        group.chains[-1].model.network.layers[-1].bias.register_hook(
            lambda gradient: gradient * (math.nan if self.launches in lost else 1)
        )

    def launch(self):
        self.launches += 1
        self.noise_states.append([generator.get_state() for generator in self.generators])
        self.group.step()

    def settle(self, applied):
        if applied < len(self.noise_states):
            for generator, state in zip(self.generators, self.noise_states[applied], strict=True):
                generator.set_state(state)
        self.noise_states.clear()


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Runs a job step by step and then with a launcher, which must leave no trace."""

    def run_both(spec, launcher):
        plain = Job(spec, tmp_path / "plain").run()
        monkeypatch.setattr(loop, "ROUND_SECONDS", 1e6)
        monkeypatch.setattr(graph, "EagerLauncher", launcher)
        job = Job(spec, tmp_path / "rounds").run()
        assert job.stored.steps() == list(spec.kept_steps)
        assert job.divergences == plain.divergences
        for chain in range(spec.sampler.chains):
            np.testing.assert_array_equal(job.flat_draws(chain), plain.flat_draws(chain))
            metrics, expected = job.metrics_of(chain), plain.metrics_of(chain)
            assert all(len(column) == spec.run.steps for column in metrics.values())
            for name in metrics.keys() - {"step_seconds", "host_rss_bytes"}:
                np.testing.assert_array_equal(metrics[name], expected[name], name)
        return job

    return run_both


@pytest.mark.parametrize(("shard_draws", "thin"), [(1, 1), (3, 1), (2, 3), (100, 2)])
@pytest.mark.parametrize("lost", [(), (1, 5, 9, 10, 24)])
def test_long_rounds_and_lost_launches_leave_no_trace(
    compare, monkeypatch, shard_draws, thin, lost
):
    spec = small_spec(sampler={"chains": 2}, run={"steps": 25, "burn_in": 2, "thin": thin})
    limit_shards(monkeypatch, spec, shard_draws)
    job = compare(spec, lambda group: LossyLauncher(group, lost))
    assert len(job.rounds) < 25 or shard_draws == 1


@pytest.mark.parametrize("name", ["sgld", "psgld", "sghmc", "sgnht", "baoa", "sgd", "adam"])
def test_each_samplers_step_can_be_replayed(compare, name):
    sampler = {"type": name, "step_size": {"type": "cosine", "initial": 0.01}, "chains": 2}
    spec = small_spec(model=LINEAR_MODEL, data={"augment": {"shift": 1}}, sampler=sampler)
    assert len(compare(spec, ReplayLauncher).rounds) == 2


@pytest.mark.parametrize("launcher", [ReplayLauncher, partial(LossyLauncher, lost=(1, 5, 9, 10))])
def test_running_statistics_show_no_trace_of_replays_or_lost_launches(
    compare, monkeypatch, launcher
):
    job = compare(spec_with(monkeypatch, batch_norm, sampler={"chains": 2}), launcher)
    assert "layers.2.running_mean" in job.setup.manifest.buffers


def test_each_phase_is_captured_once(compare):
    schedule = {"type": "cyclical", "initial": 0.01, "cycles": 2, "quiet": True}
    sampler = {"type": "baoa", "step_size": schedule, "warm_start": {"steps": 6}}
    spec, made = (
        small_spec(model=LINEAR_MODEL, sampler=sampler, run={"steps": 47, "burn_in": 6}),
        [],
    )
    compare(spec, lambda group: made.append(ReplayLauncher(group)) or made[0])
    assert made[0].captures == 5


def test_a_divergence_in_the_middle_of_a_round_is_met_as_at_its_start(compare):
    sampler = {"step_size": UNSTABLE_SIZE, "chains": 2}
    job = compare(small_spec(**UNSTABLE, sampler=sampler, run={"steps": 200}), ReplayLauncher)
    assert sorted(divergence.chain for divergence in job.divergences) == [0, 1]
