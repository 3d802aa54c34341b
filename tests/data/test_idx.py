import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bnode.data.arrays import DataError
from bnode.data.builtin.mnist import read_idx, read_idx_shape
from tests.data.idx_files import idx_bytes

ARRAYS = arrays.arrays(np.uint8, arrays.array_shapes(max_dims=4, min_side=0, max_side=4))
PACKINGS = st.sampled_from([bytes, gzip.compress])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("idx") / "values.gz"


@given(ARRAYS, PACKINGS)
def test_an_array_reads_back_whether_or_not_it_is_packed(path, values, pack):
    path.write_bytes(pack(idx_bytes(values)))
    assert read_idx_shape(path) == values.shape
    np.testing.assert_array_equal(read_idx(path), values, strict=True)


@given(ARRAYS, PACKINGS, st.data())
def test_a_file_cut_short_anywhere_is_refused_by_name(path, values, pack, data):
    content = pack(idx_bytes(values))
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(DataError, match=path.name):
        read_idx(path)


@given(st.sampled_from([b"", b"\0\0\x08", b"\0\0\x08\x01\0\0\0", b"\x1f\x8b\x08"]), st.binary())
def test_any_bytes_give_their_own_array_or_a_data_error(path, start, rest):
    path.write_bytes(start + rest)
    try:
        values = read_idx(path)
    except DataError:
        return
    assert idx_bytes(values) == start + rest


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (idx_bytes(np.zeros(3)) + b"\n", "holds more"),
        (b"\0\0\x08\x03" + struct.pack(">3I", *[2**32 - 1] * 3), "holds only 0"),
        (b"\0\0\x0d\x01" + struct.pack(">If", 1, 0.5), "IDX file of bytes"),
        (b"<html>Not found</html>", "IDX file of bytes"),
    ],
    ids=["trailing bytes", "enormous header", "floats", "web page"],
)
def test_a_wrong_file_is_refused_with_the_cause(path, content, words):
    path.write_bytes(content)
    with pytest.raises(DataError, match=words):
        read_idx(path)
