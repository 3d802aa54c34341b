"""The formats with one array to a file: NumPy's .npy, and MNIST's IDX."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError

import numpy as np

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Reading
from bnode.data.formats.format import ArrayFormat, Entries
from bnode.data.uploads.description import Arrays
from bnode.data.uploads.raw import RawArray

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class Npy(ArrayFormat):
    """An .npz file is a zip of these, and has been unpacked before a format is chosen."""

    name = "npy"

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"\x93NUMPY")

    @contextmanager
    def open(self, entries: Entries) -> Iterator[dict[str, RawArray]]:
        yield {entry.name.removesuffix(".npy"): _npy_array(entry) for entry in entries}


class Idx(ArrayFormat):
    name = "idx"

    def recognises(self, head: bytes) -> bool:
        return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in IDX_TYPES and 1 <= head[3] <= 4

    @contextmanager
    def open(self, entries: Entries) -> Iterator[dict[str, RawArray]]:
        yield {entry.name: _idx_array(entry) for entry in entries}

    def store(self, entries: Entries, reading: Reading) -> Arrays:
        if len(entries) == 1:
            raise DataError(
                f"{entries[0].name} is one IDX file, and images and labels each have their own: "
                "upload them together, as several files or in one archive."
            )
        return super().store(entries, reading)


def _npy_array(entry: Entry) -> RawArray:
    try:
        array = RawArray.from_npy(entry.path)
    except (ValueError, SyntaxError, TokenError) as error:
        raise DataError(f"{entry.name} is damaged ({error}): save it again.") from None
    if array.dtype.hasobject:
        raise DataError(
            f"{entry.name} holds pickled Python objects, which are never read: convert it with "
            "astype(str) or astype(float), and save it again."
        )
    array.check_length(entry.name)
    return array


def _idx_array(entry: Entry) -> RawArray:
    head = entry.head()
    if len(head) < (offset := 4 + 4 * head[3]):
        raise DataError(f"{entry.name} is cut short within its header: copy it again.")
    shape = struct.unpack(f">{head[3]}I", head[4:offset])
    array = RawArray(entry.path, offset, shape, np.dtype(IDX_TYPES[head[2]]))
    array.check_length(entry.name)
    return array
