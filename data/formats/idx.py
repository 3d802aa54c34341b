"""IDX, the format of MNIST: one array to a file."""

import struct
from collections.abc import Sequence

import numpy as np

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Format, Reading
from bnode.data.formats.arrays.storing import ARRAY_OPTIONS, store_arrays
from bnode.data.formats.arrays.unlabelled import read_examples
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled
from bnode.data.uploads.description import Arrays
from bnode.data.uploads.raw import RawArray

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def _recognises(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in DTYPES and 1 <= head[3] <= 4


def _read(entries: Sequence[Entry], reading: Reading) -> Arrays:
    if len(entries) == 1:
        raise DataError(
            f"{entries[0].name} is one IDX file, and images and labels each have their own: "
            "upload them together, as several files or in one archive."
        )
    return store_arrays({entry.name: _array(entry) for entry in entries}, reading)


def _read_unlabelled(
    entries: Sequence[Entry], reading: Reading, wanted: ExpectedInputs
) -> Unlabelled:
    return read_examples({entry.name: _array(entry) for entry in entries}, reading, wanted)


def _array(entry: Entry) -> RawArray:
    head = entry.head()
    if len(head) < (offset := 4 + 4 * head[3]):
        raise DataError(f"{entry.name} is cut short within its header: copy it again.")
    shape = struct.unpack(f">{head[3]}I", head[4:offset])
    array = RawArray(entry.path, offset, shape, np.dtype(DTYPES[head[2]]))
    array.check_length(entry.name)
    return array


IDX = Format("idx", _recognises, _read, _read_unlabelled, ARRAY_OPTIONS)
