import hashlib
import io
import json
import os
import zipfile
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bnode.posterior.export import npz, pieces
from bnode.posterior.export import selection as selecting
from bnode.posterior.export.export import Export, as_safetensors
from bnode.posterior.export.netcdf import as_netcdf
from bnode.posterior.export.pointwise import Pointwise
from bnode.posterior.export.selection import Selection
from bnode.posterior.storage import reading
from bnode.posterior.storage.manifest import DrawLayout, Manifest
from bnode.posterior.storage.shards import DamagedShardError, write_shard
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.posterior.stores import LocalStore
from bnode.spec.dataset import Scaling

MANIFEST = Manifest(
    chains=2,
    parameters={"z.weight": (2, 3), "z.bias": (1,), "a.weight": (4,)},
    input_shape=(3,),
    input_range=(0, 1),
    scaling=Scaling(mean=(0,), deviation=(1,)),
    classes=(0, 1),
)
DRAWS = np.arange(2 * 12 * 11, dtype=np.float32).reshape(2, 12, 11)
ARRAYS = {
    "z.weight": DRAWS[..., :6].reshape(2, 12, 2, 3),
    "z.bias": DRAWS[..., 6:7],
    "a.weight": DRAWS[..., 7:],
}
EVERYTHING = Selection([0, 1], range(12), list(ARRAYS))
SELECTIONS = st.builds(
    Selection,
    st.lists(st.sampled_from([0, 1]), min_size=1, unique=True),
    st.builds(
        range, st.integers(0, 12), st.integers(0, 12).map(lambda n: 12 - n), st.integers(1, 7)
    ),
    st.lists(st.sampled_from(list(ARRAYS)), min_size=1, max_size=4),
)


def store(folder, draws=DRAWS):
    files = LocalStore(folder)
    shards = [
        write_shard(files, MANIFEST, start, list(range(start + 1, stop + 1)), draws[:, start:stop])
        for start, stop in [(0, 5), (5, 6), (6, 9), (9, 12)]
    ]
    return StoredDraws(files, MANIFEST, shards)


def exported(stored, selection=EVERYTHING, layout=as_safetensors):
    return Export(stored, selection, spec={"name": "é"}, warnings=[], layout=layout)


def whole(export):
    return b"".join(export.read(0, export.size_bytes))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return store(tmp_path_factory.mktemp("shards"))


@given(SELECTIONS)
def test_any_selection_opens_in_safetensors_as_the_same_slice_of_the_draws(stored, selection):
    export = exported(stored, selection)
    assert len(whole(export)) == export.size_bytes
    tensors = safetensors.numpy.load(whole(export))
    assert set(tensors) == set(selection.parameters)
    for name, tensor in tensors.items():
        expected = ARRAYS[name][selection.chains][:, list(selection.draws)]
        np.testing.assert_array_equal(tensor, expected, strict=True)


@given(SELECTIONS, st.data())
def test_any_npz_opens_in_numpy_though_its_end_is_read_first(stored, selection, data):
    export = exported(stored, selection, npz.as_npz)
    cut = export.size_bytes - data.draw(st.integers(0, export.size_bytes))
    pieces.known_checksums.cache_clear()  # As after a restart of the server.
    end = b"".join(export.read(cut, export.size_bytes))
    content = b"".join(export.read(0, cut)) + end
    assert zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    arrays = np.load(io.BytesIO(content))
    for name in selection.parameters:
        expected = ARRAYS[name][selection.chains][:, list(selection.draws)]
        np.testing.assert_array_equal(arrays[name], expected, strict=True)


@given(SELECTIONS, st.integers(1, 64), st.data())
def test_any_byte_range_is_the_same_slice_of_the_whole_file(stored, selection, chunk_bytes, data):
    export = exported(stored, selection)
    # Counted from the end, or most ranges would lie within the header.
    start = export.size_bytes - data.draw(st.integers(0, export.size_bytes))
    stop = data.draw(st.integers(start, export.size_bytes))
    gathered_bytes = data.draw(st.integers(0, 1200))
    with (
        mock.patch.object(pieces, "CHUNK_BYTES", chunk_bytes),
        mock.patch.object(reading, "REQUEST_BYTES", chunk_bytes),
        mock.patch.object(selecting, "GATHERED_BYTES", gathered_bytes),
    ):
        chunks = list(export.read(start, stop))
    assert b"".join(chunks) == whole(exported(stored, selection))[start:stop]
    assert all(len(chunk) < chunk_bytes + max(chunk_bytes, gathered_bytes) for chunk in chunks[1:])


@pytest.mark.parametrize(
    "change",
    [{"draws": range(13)}, {"draws": range(-1, 3)}, {"chains": [2]}, {"parameters": ["nope"]}],
)
def test_a_selection_beyond_what_is_stored_is_refused(stored, change):
    with pytest.raises(ValueError, match=r"12 stored|There is no"):
        exported(stored, replace(EVERYTHING, **change))


def test_the_fingerprint_follows_the_bytes_and_not_later_shards(stored, tmp_path):
    early = replace(EVERYTHING, draws=range(6))
    fingerprint = exported(stored, early).fingerprint
    assert exported(replace(stored, shards=stored.shards[:2]), early).fingerprint == fingerprint
    assert exported(stored).fingerprint != fingerprint
    assert exported(store(tmp_path, DRAWS + 1), early).fingerprint != fingerprint


def test_a_shard_is_a_safetensors_file_of_the_recorded_size_and_digest(stored):
    shard = stored.shards[2]
    content = (stored.store.root / shard.file_name).read_bytes()
    assert (len(content), hashlib.sha256(content).hexdigest()) == (shard.size_bytes, shard.sha256)
    for name, tensor in safetensors.numpy.load(content).items():
        np.testing.assert_array_equal(tensor, ARRAYS[name][:, 6:9])


def test_a_write_that_fails_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=OSError("bad disk")))
    with pytest.raises(OSError, match="bad disk"):
        store(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_damaged_shard_is_named_before_any_byte_is_sent_and_spares_the_rest(tmp_path, damage):
    stored = store(tmp_path)
    damage(tmp_path / stored.shards[2].file_name)
    with pytest.raises(DamagedShardError, match="draws 6 to 8"):
        exported(stored)
    assert whole(exported(stored, replace(EVERYTHING, draws=range(6))))


class ToyManifest(DrawLayout):
    colour: str


def test_draws_of_any_kind_of_job_are_exported_with_all_of_their_manifest(tmp_path):
    manifest = ToyManifest(chains=2, parameters={"é": (), "none": (0,), "b": (10,)}, colour="red")
    shard = write_shard(files := LocalStore(tmp_path), manifest, 0, [*range(1, 13)], DRAWS)
    toy, selection = StoredDraws(files, manifest, [shard]), Selection([1], range(12), ["é", "none"])
    archive = np.load(io.BytesIO(whole(exported(toy, selection, npz.as_npz))))
    assert json.loads(archive["__metadata__"].item())["manifest"]["colour"] == "red"
    for arrays in (archive, safetensors.numpy.load(whole(exported(toy, selection)))):
        np.testing.assert_array_equal(arrays["é"], DRAWS[1:, :, 0], strict=True)
        assert arrays["none"].shape == (1, 12, 0)


@pytest.mark.parametrize("name", ["draw", "a/b", "b_dim_0"])
def test_a_name_that_netcdf_cannot_hold_is_refused(tmp_path, name):
    manifest = DrawLayout(chains=2, parameters={name: (), "b": (10,)})
    shard = write_shard(files := LocalStore(tmp_path), manifest, 0, [*range(1, 13)], DRAWS)
    layout = partial(
        as_netcdf,
        readings=mock.Mock(names=[]),
        lay_out=mock.Mock(),
        pointwise=Pointwise(),
        arrays=[],
    )
    stored = StoredDraws(files, manifest, [shard])
    with pytest.raises(ValueError, match="NetCDF cannot hold the name"):
        exported(stored, Selection([0], range(1), ["b", name]), layout)
