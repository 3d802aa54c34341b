import threading

import numpy as np
import pytest

from bnode.posterior.storage.shards import Encoded
from bnode.posterior.stores import StoreError, local
from bnode.training.failures import JobError
from bnode.training.writing import writer
from tests.training.jobs import Job, eager_positions, limit_shards, new_chain, ode_model, small_spec

write = Encoded.write


def test_a_slow_disk_holds_the_chain_back_and_loses_nothing(tmp_path, monkeypatch):
    job = Job(small_spec(run={"steps": 30}), tmp_path)
    limit_shards(monkeypatch, job.spec, draws=2)
    room, leads, stepped = 2 * writer.BUFFERS, [], threading.Condition()

    def steps_taken(*taken):
        with stepped:
            Job.steps_taken(job, *taken)
            stepped.notify_all()

    def write_only_once_the_chain_must_wait(encoded, store, first, attempt):
        with stepped:
            assert stepped.wait_for(lambda: job.steps_done >= min(30, first + room), timeout=60)
            stepped.wait(0.02)  # A chain that failed to wait would now run further ahead.
            leads.append(job.steps_done - first)
        return write(encoded, store, first, attempt)

    job.steps_taken = steps_taken
    monkeypatch.setattr(Encoded, "write", write_only_once_the_chain_must_wait)
    job.run()
    assert max(leads) == room
    np.testing.assert_array_equal(job.flat_draws(), eager_positions(new_chain(job.spec)[0], 30))


@pytest.mark.parametrize("failing_draw", [0, 4, 28])
def test_a_failing_disk_fails_the_job_and_leaves_no_gap(tmp_path, monkeypatch, failing_draw):
    job = Job(small_spec(run={"steps": 30}), tmp_path)
    limit_shards(monkeypatch, job.spec, draws=2)

    def fail_once(encoded, store, first, attempt):
        if first == failing_draw:
            raise StoreError("No space left on device.")
        return write(encoded, store, first, attempt)

    monkeypatch.setattr(Encoded, "write", fail_once)
    with pytest.raises(JobError, match=f"step {failing_draw + 1} .* No space left"):
        job.run()
    assert job.stored.steps() == list(range(1, failing_draw + 1))
    assert len(list(tmp_path.iterdir())) == failing_draw // 2


def test_a_filling_disk_gives_its_room_to_the_earliest_draws(tmp_path, monkeypatch):
    job = Job(small_spec(run={"steps": 12}), tmp_path)
    limit_shards(monkeypatch, job.spec, draws=2)
    shard_bytes, overtaken = 1.1 * writer.SHARD_BYTES, threading.Event()

    def room_bytes(folder):
        return (3 - len(list(folder.iterdir()))) * shard_bytes

    def write_the_first_late(encoded, store, first, attempt):
        if first == 0:
            overtaken.wait(1)
        if first == 8:
            overtaken.set()
        return write(encoded, store, first, attempt)

    monkeypatch.setattr(local, "_room_bytes", room_bytes)
    monkeypatch.setattr(Encoded, "write", write_the_first_late)
    with pytest.raises(JobError, match=r"step 7 .* No space left"):
        job.run()
    assert job.stored.steps() == list(range(1, 7))


def test_a_running_job_shows_draws_before_a_slab_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_SECONDS", -1)
    job = Job(small_spec(run={"thin": 4}), tmp_path).run()
    assert [shard.steps for shard in job.shards] == [[4], [8], [12]]


def test_a_failed_solve_with_sane_weights_blames_the_solve(tmp_path):
    job = Job(small_spec(model=ode_model(max_steps=1)), tmp_path)
    with pytest.raises(JobError, match=r"failed at step 1\. .*model\.layers\[3\].*max_steps"):
        job.run()
    assert (job.steps_done, job.shards) == (0, [])


def test_a_failed_solve_with_enormous_weights_blames_the_step_size(tmp_path):
    spec = small_spec(model=ode_model(max_steps=20), sampler={"step_size": 1e5})
    job = Job(spec, tmp_path)
    with pytest.raises(JobError, match=r"diverged.*model\.layers\[3\].*sampler\.step_size"):
        job.run()
    assert (len(job.divergences), job.shards) == (3, [])


def test_insisting_on_the_fused_engine_on_a_cpu_names_the_field(tmp_path):
    with pytest.raises(JobError, match=r"model\.layers\[3\]\.solver\.engine.*GPU"):
        Job(small_spec(model=ode_model(engine="fused")), tmp_path).run()
