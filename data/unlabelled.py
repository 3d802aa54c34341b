"""Reads files as inputs for a trained model, by the readers of uploads. Not for the API process."""

from collections.abc import Sequence

from bnode.data.arrays import DataError
from bnode.data.convert import choose_format
from bnode.data.reading.archives import Unpacker
from bnode.data.reading.context import Entry, Reading
from bnode.data.reading.wanted import Unlabelled, Wanted

# The model settles all that the other options of an upload do.
ARRAY_OPTIONS = ("inputs", "axes", "shape")
TABLE_OPTIONS = (
    *("encoding", "separator", "sheet", "decimal"),
    *("header", "skip", "comments", "missing"),
)


def read_files(files: Sequence[Entry], reading: Reading, wanted: Wanted) -> Unlabelled:
    """In the order given, and by name within an archive. The archives are used up."""
    entries = Unpacker(reading.folder, reading).unpack_in_order(files)
    if not entries:
        raise DataError("There are no data files among those given: check the folder or archive.")
    chosen, ours = choose_format(entries, reading)
    # An archive may hold anything, but whoever names a file expects an answer for it.
    unread = set(entries) - set(ours)
    if stray := next((file for file in files if file in unread and "/" not in file.name), None):
        raise DataError(
            f"{stray.name} is damaged, or is not in the format of {ours[0].name}: send files of "
            "one kind at a time."
        )
    offered = ARRAY_OPTIONS if "inputs" in chosen.options else TABLE_OPTIONS
    heeded = [option for option in offered if option in chosen.options]
    if idle := reading.options.given().keys() - {"format", *heeded}:
        raise DataError(
            f"The option `{min(idle)}` does not apply to predicting from {chosen.name} files: "
            f"remove it. They take {', '.join(['format', *heeded])}."
        )
    return chosen.read_unlabelled(ours, reading, wanted)
