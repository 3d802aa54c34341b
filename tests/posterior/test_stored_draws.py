"""Reading draws from either store: what it costs, and what damage does."""

import numpy as np
import pytest
import safetensors.numpy

from bnode.posterior.export.export import Export
from bnode.posterior.export.selection import Selection
from bnode.posterior.report.builder import ReportBuilder
from bnode.posterior.report.network import draws as chosen_draws
from bnode.posterior.storage import reading
from bnode.posterior.storage.shards import BLOCK_BYTES, DamagedShardError, write_shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import open_store
from bnode.tasks.network.build import first_model
from tests.training import conjugate
from tests.written_job import MANIFEST as WRITTEN

SHAPES = {f"small.{number}": (number + 1,) for number in range(20)} | {"large": (100, 200)}
MANIFEST = WRITTEN.model_copy(update={"chains": 2, "parameters": SHAPES})
FLAT = np.random.default_rng(0).standard_normal((2, 12, MANIFEST.parameter_count), np.float32)
DAMAGES = {
    "missing": lambda store, name, _: store.delete([name]),
    "empty": lambda store, name, _: store.write(name, b""),
    "cut": lambda store, name, content: store.write(name, content[:-1]),
    "changed": lambda store, name, content: store.write(name, content[:-4] + b"rot!"),
}


@pytest.fixture
def stored(store_url):
    store = open_store(store_url)
    shards = [
        write_shard(store, MANIFEST, first, [*range(first + 1, first + 5)], FLAT[:, first:][:, :4])
        for first in (0, 4, 8)
    ]
    return StoredDraws(store, MANIFEST, shards)


@pytest.fixture
def reads(stored, monkeypatch):
    """The size of each."""
    sizes, read = [], type(stored.store).read

    def counted(*arguments):
        sizes.append(len(content := read(*arguments)))
        return content

    monkeypatch.setattr(type(stored.store), "read", counted)
    return sizes


def export(stored, draws=range(12)):
    return Export(stored, Selection([0, 1], draws, list(SHAPES)), {}, [])


def download(export):
    return safetensors.numpy.load(b"".join(export.read(0, export.size_bytes)))


def flat(draws):
    return [np.concatenate(list(draw.values()), axis=None) for draw in draws]


def spoil(stored, damage):
    name, size = stored.shards[1].file_name, stored.shards[1].size_bytes
    DAMAGES[damage](stored.store, name, sound := stored.store.read(name, 0, size))
    return lambda: stored.store.write(name, sound)


def test_draws_come_chain_after_chain(stored):
    np.testing.assert_array_equal(flat(stored.read(range(1, 12, 3))), np.vstack(FLAT[:, 1::3]))
    np.testing.assert_array_equal(flat(stored.read(range(3, 9), [1])), FLAT[1, 3:9])


def test_many_small_arrays_cost_one_request_a_shard(stored, reads):
    thinned = export(stored, range(0, 12, 2))
    reads.clear()
    arrays = download(thinned)
    np.testing.assert_array_equal(arrays["small.1"], FLAT[:, ::2, 1:3])
    np.testing.assert_array_equal(arrays["large"].reshape(2, 6, -1), FLAT[:, ::2, -20_000:])
    assert len(reads) == len(stored.shards)


def test_shards_are_hashed_once_and_a_range_reads_only_its_blocks(stored, reads):
    export(stored)
    assert sum(reads) == sum(shard.size_bytes for shard in stored.shards)
    reads.clear()
    again = export(stored)
    assert b"".join(again.read(again.size_bytes - 4, again.size_bytes)) == FLAT.tobytes()[-4:]
    assert sum(reads) <= BLOCK_BYTES


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_shard_is_named_first_and_spares_the_rest_until_it_is_restored(stored, damage):
    restore = spoil(stored, damage)
    with pytest.raises(DamagedShardError, match=r"0000000004-1\.safetensors, with draws 4 to 7"):
        export(stored)
    with pytest.raises(DamagedShardError, match="draws 4 to 7"):
        list(stored.read(range(12)))
    np.testing.assert_array_equal(
        download(export(stored, range(8, 12)))["small.0"], FLAT[:, 8:, :1]
    )
    restore()
    np.testing.assert_array_equal(download(export(stored))["small.0"], FLAT[..., :1])


def test_a_large_download_starts_at_once_breaks_off_at_damage_and_then_names_it(
    stored, reads, monkeypatch
):
    monkeypatch.setattr(reading, "HASHED_FIRST_BYTES", BLOCK_BYTES)
    spoil(stored, "changed")
    reads.clear()
    started = export(stored)
    assert not reads
    with pytest.raises(DamagedShardError):
        download(started)
    with pytest.raises(DamagedShardError, match="draws 4 to 7, has changed"):
        export(stored)


def test_a_report_sees_the_same_draws_kept_or_not_and_none_that_are_damaged(tmp_path, monkeypatch):
    spec, splits = conjugate.plane_job()
    stored = conjugate.store(tmp_path, splits, conjugate.white())

    def chosen():
        draws = chosen_draws.ChosenDraws(
            ReportBuilder(stored), 32, first_model(spec, splits, conjugate.CPU), 8
        )
        return [(chain, place, *flat([draw])[0]) for chain, place, draw in draws]

    kept = chosen()
    monkeypatch.setattr(chosen_draws, "KEPT_BYTES", 0)
    assert chosen() == kept
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-4] + b"rot!")
    with pytest.raises(DamagedShardError, match="draws 0 to 63"):
        chosen()
