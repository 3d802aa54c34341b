import threading
from functools import partial

import numpy as np
import pytest
import torch

from bnode.posterior.storage.shards import encode_shard
from bnode.posterior.stores.local import LocalStore
from bnode.training.writing.pending import PendingShards
from bnode.training.writing.writer import DrawWriter
from tests.training.jobs import Job, small_spec


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return Job(small_spec(run={"steps": 1}), tmp_path_factory.mktemp("job")).run().setup.manifest


def write(pending, manifest, *steps):
    """Each step's draw as a shard of its own."""
    draws = np.zeros((1, 1, manifest.parameter_count), np.float32)
    for step in steps:
        pending.write(step - 1, encode_shard(manifest, [step], draws))


def test_good_shards_are_announced_together_in_order_and_never_across_a_gap(manifest, tmp_path):
    heard = []

    def announce(*shards):
        heard.append([shard.steps[0] for shard in shards])

    pending = PendingShards(LocalStore(tmp_path), manifest, announce)
    write(pending, manifest, 4, 2, 1, 5)
    pending.announce_up_to(good_step=4)
    write(pending, manifest, 3)
    pending.announce_up_to(good_step=4)
    pending.announce_up_to(good_step=4)
    assert heard == [[1, 2], [3, 4]]


def test_draws_that_diverged_stay_hidden_though_an_earlier_task_failed(manifest, tmp_path):
    def fail():
        released.wait(60)
        raise OverflowError

    pending = PendingShards(LocalStore(tmp_path), manifest, lambda *_: None)
    writer, released = (
        DrawWriter(pending, manifest, torch.device("cpu"), draws=8),
        threading.Event(),
    )
    writer.then(fail)
    for step in 1, 2, 3:
        writer.stage(step, [torch.zeros(manifest.parameter_count)])
        writer.release(step)
        writer.flush()
    released.set()
    for ending in partial(writer.discard_after, 1), writer.close:
        with pytest.raises(OverflowError):
            ending()
    assert [shard.steps for shard in pending.announced] == [[1]]


def test_closing_keeps_as_many_shards_as_there_is_room_for(manifest, tmp_path):
    def announce(*shards):
        if shards[-1].steps[0] > 2:
            raise OverflowError

    pending = PendingShards(LocalStore(tmp_path), manifest, announce)
    write(pending, manifest, 1, 2, 3)
    with pytest.raises(OverflowError):
        pending.announce_up_to(good_step=3)
    with pytest.raises(OverflowError):
        pending.close(good_step=3)
    assert [shard.steps for shard in pending.announced] == [[1], [2]]
