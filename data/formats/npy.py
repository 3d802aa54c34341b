"""NumPy's .npy files. An .npz is a zip of them, and has been unpacked by now."""

from collections.abc import Sequence
from tokenize import TokenError

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Format, Reading
from bnode.data.formats.arrays.storing import ARRAY_OPTIONS, store_arrays
from bnode.data.formats.arrays.unlabelled import read_examples
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled
from bnode.data.uploads.description import Arrays
from bnode.data.uploads.raw import RawArray


def _read(entries: Sequence[Entry], reading: Reading) -> Arrays:
    return store_arrays(_arrays(entries), reading)


def _read_unlabelled(
    entries: Sequence[Entry], reading: Reading, wanted: ExpectedInputs
) -> Unlabelled:
    return read_examples(_arrays(entries), reading, wanted)


def _arrays(entries: Sequence[Entry]) -> dict[str, RawArray]:
    return {entry.name.removesuffix(".npy"): _array(entry) for entry in entries}


def _array(entry: Entry) -> RawArray:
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


NPY = Format(
    "npy", lambda head: head.startswith(b"\x93NUMPY"), _read, _read_unlabelled, ARRAY_OPTIONS
)
