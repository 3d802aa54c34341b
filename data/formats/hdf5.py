"""HDF5, which includes MATLAB's -v7.3 files, NetCDF-4 and Julia's JLD2.

Attributes say what a dataset's numbers mean. NetCDF's are those of the CF conventions, sections
2.5.1 and 8.1.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.files import Entry
from bnode.data.formats.arrays.keys import Array
from bnode.data.formats.format import ArrayFormat, Entries
from bnode.spec.dataset import Shape

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# A writer may put a block of its own first.
SIGNATURE_OFFSETS = (0, 512, 1024, 2048)
# That block begins so in the files of MATLAB, JLD2 and JLD, which store axes in reverse.
COLUMN_MAJOR_WRITERS = (b"MATLAB", b"HDF5-based Julia Data Format", b"Julia data file (HDF5)")
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# HDF5's own fill value stands wherever nothing was written. One as small as 0 or 255 is data too.
LEAST_TELLING_FILL = 999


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
                        arrays[folder + key] = _interpret(folder + key, dataset)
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
    # NetCDF stores each dimension as a dataset, even if it has no values.
    names = {key: _text_attribute(dataset, "NAME") for key, dataset in datasets.items()}
    return {key: datasets[key] for key in datasets if not names[key].startswith(BARE_DIMENSION)}


def _reaches_outside(key: str, name: str) -> DataError:
    return DataError(
        f"{key!r} in {name} refers to another file, which is never followed: copy its values in."
    )


def _interpret(key: str, dataset: h5py.Dataset) -> Array:
    """The dataset as an array of the numbers or texts that its attributes say it holds."""
    matlab_class = _text_attribute(dataset, "MATLAB_class")
    shape: Shape = dataset.shape or ()
    if matlab_class == "char" and len(shape) == 2:
        # A matrix has one text in each row, and a lone row one letter for each example.
        return _Letters(dataset, axis=0 if shape[1] > 1 else 1)
    if matlab_class == "cell" and h5py.check_ref_dtype(dataset.dtype):
        return _Cells(dataset)
    if dataset.dtype == "S1" and len(shape) == 2 and "DIMENSION_LIST" in dataset.attrs:
        return _Letters(dataset, axis=1)
    return _Numbers(key, dataset) if dataset.dtype.kind in "iuf" else _Plain(dataset)


class _Plain:
    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self.shape: Shape = dataset.shape or ()
        self.dtype: np.dtype[Any] = dataset.dtype

    def read(self, axis: int, start: int, stop: int) -> NDArray[Any]:
        return np.asarray(self._dataset[(slice(None),) * axis + (slice(start, stop),)])


class _Numbers(_Plain):
    """Numbers, unpacked by `scale_factor` and `add_offset`. A missing one raises a DataError."""

    def __init__(self, key: str, dataset: h5py.Dataset) -> None:
        super().__init__(dataset)
        self._key, self._stored = key, dataset.dtype
        if self._stored.kind == "i" and _text_attribute(dataset, "_Unsigned").lower() == "true":
            self._stored = np.dtype(self._stored.str.replace("i", "u"))
        self._scale, self._offset = self._numbers("scale_factor"), self._numbers("add_offset")
        self.dtype = np.dtype(np.float64) if self._scale or self._offset else self._stored

    def read(self, axis: int, start: int, stop: int) -> NDArray[Any]:
        block: NDArray[Any] = super().read(axis, start, stop).view(self._stored)
        for mark, missing in self._missing(block).items():
            if missing.any():
                found = np.moveaxis(missing, axis, 0)
                example, *place = map(int, np.unravel_index(found.argmax(), found.shape))
                raise DataError(
                    f"{self._key!r} has a missing value in example {start + example} (counting "
                    f"from 0){f', at {place}' if place else ''}, as its {mark} says of "
                    f"{np.moveaxis(block, axis, 0)[example, *place]:g}: fill it in, or remove "
                    "that example."
                )
        if self._scale or self._offset:
            block = block.astype(np.float64) * (self._scale or [1])[0] + (self._offset or [0])[0]
        return block

    def _missing(self, block: NDArray[Any]) -> dict[str, NDArray[np.bool_]]:
        """Where each attribute that the dataset has says that there is no value."""
        marks = {name: self._as_stored(name) for name in ("_FillValue", "missing_value")}
        if abs(float(fill := self._dataset.fillvalue)) >= LEAST_TELLING_FILL:
            marks["fill value"] = np.array([fill]).astype(self._stored)
        found = {name: np.isin(block, values) for name, values in marks.items() if values.size}
        for name in ("valid_min", "valid_max", "valid_range"):
            if (limits := self._as_stored(name)).size and self._limits_stored_values(name):
                least = -np.inf if name == "valid_max" else limits[0]
                most = np.inf if name == "valid_min" else limits[-1]
                found[name] = (block < least) | (block > most)
        return found

    def _limits_stored_values(self, name: str) -> bool:
        """Whether a range is in stored units. Some writers give it unpacked, as floats."""
        return self._stored.kind == "f" or np.asarray(self._dataset.attrs[name]).dtype.kind != "f"

    def _as_stored(self, name: str) -> NDArray[Any]:
        """An attribute in the type of the values: a float32 differs from the double it rounds."""
        values = np.array(self._numbers(name))
        if self._stored.kind == "f" or self._stored != self._dataset.dtype:
            with np.errstate(over="ignore", invalid="ignore"):
                return values.astype(self._stored)
        return values

    def _numbers(self, name: str) -> list[float]:
        values = np.ravel(self._dataset.attrs.get(name, ()))
        try:
            return list(values.tolist() if values.dtype.kind in "iuf" else map(float, values))
        except (TypeError, ValueError):
            message = f"The attribute {name} of {self._key!r} is not a number: fix or remove it."
            raise DataError(message) from None


@dataclass(frozen=True)
class _Letters:
    """Texts stored as a matrix of character codes. `axis` runs along each text."""

    dataset: h5py.Dataset
    axis: int
    dtype = np.dtype(object)

    @property
    def shape(self) -> Shape:
        return (self.dataset.shape[1 - self.axis],)

    def read(self, axis: int, start: int, stop: int) -> NDArray[Any]:
        block = _Plain(self.dataset).read(1 - self.axis, start, stop)
        return np.array([_decode(codes) for codes in np.moveaxis(block, self.axis, 1)], object)


class _Cells(_Plain):
    """A MATLAB cell array of texts. Any other element is read as None."""

    def read(self, axis: int, start: int, stop: int) -> NDArray[Any]:
        return np.asarray(np.vectorize(self._text, [object])(super().read(axis, start, stop)))

    def _text(self, reference: h5py.Reference) -> str | None:
        element = self._dataset.file[reference] if reference else None
        if not isinstance(element, h5py.Dataset) or element.is_virtual or element.external:
            return None
        is_text = _text_attribute(element, "MATLAB_class") == "char"
        return _decode(element[()]) if is_text and "MATLAB_empty" not in element.attrs else None


def _decode(codes: NDArray[Any]) -> str:
    if codes.dtype.kind == "S":
        return codes.tobytes().decode().rstrip("\0")
    return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0")


def _text_attribute(dataset: h5py.Dataset, name: str) -> str:
    value = dataset.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
