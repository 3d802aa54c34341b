"""What a file format provides, and the two families that most formats belong to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from bnode.data.files import Entry, Reading
from bnode.data.formats.arrays.examples import read_examples, store_arrays
from bnode.data.formats.arrays.keys import Array
from bnode.data.formats.tables.grid import Sheet
from bnode.data.formats.tables.storing import store_table
from bnode.data.formats.tables.unlabelled import read_rows
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled
from bnode.data.uploads.description import Arrays, Table

Entries = Sequence[Entry]


class Format(ABC):
    name: str
    """What the option `format` calls it."""
    options: tuple[str, ...]
    """The options that say how its files are written. Any other is refused."""
    upload_options: tuple[str, ...] = ()
    """Further options of an upload. In a prediction, the model has settled what they say."""

    @abstractmethod
    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with `head` is in this format."""

    @abstractmethod
    def store(self, entries: Entries, reading: Reading) -> Arrays | Table:
        """Writes an upload's files as arrays into the reading's folder, and describes those."""

    @abstractmethod
    def read_inputs(self, entries: Entries, reading: Reading, wanted: ExpectedInputs) -> Unlabelled:
        """Reads files that need have no labels, as inputs for a trained model."""


class ArrayFormat(Format):
    """A format whose files hold named arrays."""

    options = ("inputs", "axes", "shape")
    upload_options = (
        "labels",
        "validation_inputs",
        "validation_labels",
        "test_inputs",
        "test_labels",
    )

    @abstractmethod
    def open(self, entries: Entries) -> AbstractContextManager[Mapping[str, Array]]:
        """The arrays of all the files, by their keys."""

    def is_column_major(self, entry: Entry) -> bool:
        """Whether the program that wrote the file stores every array's axes in reverse."""
        return False

    def store(self, entries: Entries, reading: Reading) -> Arrays:
        with self.open(entries) as arrays:
            return store_arrays(arrays, reading, self.is_column_major(entries[0]))

    def read_inputs(self, entries: Entries, reading: Reading, wanted: ExpectedInputs) -> Unlabelled:
        with self.open(entries) as arrays:
            return read_examples(arrays, reading, wanted, self.is_column_major(entries[0]))


class TableFormat(Format):
    """A format whose files hold rows of cells."""

    options: tuple[str, ...] = ("decimal", "header", "skip", "comments", "missing")
    upload_options = ("dates", "earliest_year", "types")

    @abstractmethod
    def sheets(self, entry: Entry, reading: Reading, features: Sequence[str]) -> list[Sheet]:
        """The tables of one file. `features` names a model's inputs, and is empty in an upload."""

    def store(self, entries: Entries, reading: Reading) -> Table:
        sheets = [sheet for entry in entries for sheet in self.sheets(entry, reading, ())]
        return store_table(sheets, reading)

    def read_inputs(self, entries: Entries, reading: Reading, wanted: ExpectedInputs) -> Unlabelled:
        features = wanted.input_names or ()
        sheets = [sheet for entry in entries for sheet in self.sheets(entry, reading, features)]
        return read_rows(sheets, reading, wanted)
