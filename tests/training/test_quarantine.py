import numpy as np
import pytest

from bnode.posterior.shards import encode_shard
from bnode.posterior.stores.local import LocalStore
from bnode.training.checkpoints import Resumption
from bnode.training.quarantine import Quarantine
from tests.training.jobs import Job, small_spec


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return Job(small_spec(run={"steps": 1}), tmp_path_factory.mktemp("job")).run().setup.manifest


def write(quarantine, manifest, *steps):
    """Each step's draw as a shard of its own."""
    draws = np.zeros((1, 1, manifest.parameter_count), np.float32)
    for step in steps:
        quarantine.write(step - 1, encode_shard(manifest, [step], draws))


def test_good_shards_are_announced_together_in_order_and_never_across_a_gap(manifest, tmp_path):
    heard = []

    def announce(*shards):
        heard.append([shard.steps[0] for shard in shards])

    quarantine = Quarantine(LocalStore(tmp_path), manifest, announce, Resumption())
    write(quarantine, manifest, 4, 2, 1, 5)
    quarantine.clear(good_step=4)
    write(quarantine, manifest, 3)
    quarantine.clear(good_step=4)
    quarantine.clear(good_step=4)
    assert heard == [[1, 2], [3, 4]]


def test_closing_keeps_as_many_shards_as_there_is_room_for(manifest, tmp_path):
    def announce(*shards):
        if shards[-1].steps[0] > 2:
            raise OverflowError

    quarantine = Quarantine(LocalStore(tmp_path), manifest, announce, Resumption())
    write(quarantine, manifest, 1, 2, 3)
    with pytest.raises(OverflowError):
        quarantine.clear(good_step=3)
    with pytest.raises(OverflowError):
        quarantine.close()
    assert [shard.steps for shard in quarantine.announced] == [[1], [2]]
