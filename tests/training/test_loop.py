"""Rounds of many steps, which only a GPU runs, driven on the CPU by a scripted launcher."""

import math
from contextlib import closing

import numpy as np
import pytest

from bnode.training import loop
from bnode.training.meter import CpuMeter
from bnode.training.monitor import Monitor
from bnode.training.outbox import Outbox
from tests.training.jobs import Job, limit_slabs, new_chain, small_spec


class LossyLauncher:
    """Loses some launches, as a graph does when a tape overflows, and rewinds the noise."""

    max_round_steps = 7

    def __init__(self, chain, network, lost):
        self.chain, self.launches, self.noise_states = chain, 0, []
        network.layers[-1].bias.register_hook(
            lambda gradient: gradient * (math.nan if self.launches in lost else 1)
        )

    def launch(self):
        self.launches += 1
        self.noise_states.append(self.chain.generator.get_state())
        self.chain.step()

    def settle(self, applied):
        if applied < len(self.noise_states):
            self.chain.generator.set_state(self.noise_states[applied])
        self.noise_states.clear()


@pytest.mark.parametrize(("slab_draws", "thin"), [(1, 1), (3, 1), (2, 3), (100, 2)])
@pytest.mark.parametrize("lost", [(), (1, 5, 9, 10, 24)])
def test_long_rounds_and_lost_launches_leave_no_trace(
    tmp_path, monkeypatch, slab_draws, thin, lost
):
    spec = small_spec(run={"steps": 25, "burn_in": 2, "thin": thin})
    plain, job = Job(spec, tmp_path / "plain").run(), Job(spec, tmp_path / "rounds")
    job.started(plain.setup)
    limit_slabs(monkeypatch, spec, slab_draws)
    monkeypatch.setattr(loop, "ROUND_SECONDS", 1e6)
    chain, network = new_chain(spec)
    with closing(Outbox(job.folder, job.setup.manifest, chain.device, job.shard_written)) as box:
        loop.sample(
            spec,
            chain,
            LossyLauncher(chain, network, lost),
            CpuMeter(),
            Monitor(spec, network, None, job.warn),
            box,
            job,
        )

    assert len(job.rounds) < 25 or slab_draws == 1
    assert all(len(column) == 25 for column in job.metrics.values())
    np.testing.assert_array_equal(job.metrics["loss"], plain.metrics["loss"])
    assert job.stored.steps() == list(spec.run.kept_steps)
    np.testing.assert_array_equal(job.flat_draws(), plain.flat_draws())
