"""HDF5, which includes MATLAB's -v7.3 files, NetCDF-4 and Julia's JLD2."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import h5py

from bnode.data.arrays import DataError
from bnode.data.files import Entry
from bnode.data.formats.arrays.keys import Array
from bnode.data.formats.format import ArrayFormat, Entries
from bnode.data.formats.hdf5_conventions import interpret, is_bare_dimension

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# A writer may put a block of its own first.
SIGNATURE_OFFSETS = (0, 512, 1024, 2048)
# That block begins so in the files of MATLAB, JLD2 and JLD, which store axes in reverse.
COLUMN_MAJOR_WRITERS = (b"MATLAB", b"HDF5-based Julia Data Format", b"Julia data file (HDF5)")


class Hdf5(ArrayFormat):
    name = "hdf5"

    def recognises(self, head: bytes) -> bool:
        return any(head.startswith(SIGNATURE, offset) for offset in SIGNATURE_OFFSETS)

    def is_column_major(self, entry: Entry) -> bool:
        return entry.head().startswith(COLUMN_MAJOR_WRITERS)

    @contextmanager
    def open(self, entries: Entries) -> Iterator[dict[str, Array]]:
        arrays: dict[str, Array] = {}
        with ExitStack() as files:
            for entry in entries:
                folder = entry.as_folder() if len(entries) > 1 else ""
                try:
                    found = _datasets(files.enter_context(_open(entry)), entry.name)
                    for key, dataset in found.items():
                        arrays[folder + key] = interpret(folder + key, dataset)
                except (OSError, KeyError, RuntimeError, TypeError, UnicodeError) as error:
                    raise DataError(
                        f"{entry.name} is damaged or cut short ({error}): close it in the "
                        "program that writes it, and copy it again."
                    ) from None
            yield arrays


def _open(entry: Entry) -> h5py.File:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    # With the examples last, reads are short and far apart, and each would fill this buffer.
    access.set_sieve_buf_size(0)
    return h5py.File(h5py.h5f.open(os.fsencode(entry.path), h5py.h5f.ACC_RDONLY, access))


def _datasets(file: h5py.File, name: str) -> dict[str, h5py.Dataset]:
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    # All are checked before any is followed, since a soft link can lead through an external one.
    for key, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            raise _reaches_outside(key, name)
    # MATLAB keeps the parts of its cell arrays under #refs#.
    nodes = {key: file.get(key) for key in links if not key.startswith("#")}
    datasets = {key: node for key, node in nodes.items() if isinstance(node, h5py.Dataset)}
    for key, dataset in datasets.items():
        if dataset.is_virtual or dataset.external:
            raise _reaches_outside(key, name)
    return {key: dataset for key, dataset in datasets.items() if not is_bare_dimension(dataset)}


def _reaches_outside(key: str, name: str) -> DataError:
    return DataError(
        f"{key!r} in {name} refers to another file, which is never followed: copy its values in."
    )
