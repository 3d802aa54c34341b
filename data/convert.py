"""Turns a user's files into a stored data set, or into inputs for a trained model.

The parsers are slow to import and meet untrusted files, so the API process never imports this.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Reading, quoted
from bnode.data.formats import FORMATS
from bnode.data.formats.archives import Unpacker
from bnode.data.formats.format import Format
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled
from bnode.data.uploads.description import Arrays, Description, Preview, Submission
from bnode.data.uploads.options import Options
from bnode.data.uploads.view import open_view
from bnode.spec.dataset import Data
from bnode.spec.section import FieldError

# Files that people do bring, by how they start, and what to do about each.
UNREADABLE = {
    rb"\Z": "is empty: check that it was saved",
    rb"\x80[\x02-\x05]": "is a pickle, which is never read: save the arrays with numpy.savez",
    rb"MATLAB 5": "is in MATLAB's older format: save it with -v7.3",
    rb"CDF[\x01\x02\x05]": "is in NetCDF's classic format: convert it with `nccopy -k nc4`",
    rb"\xd0\xcf\x11\xe0": "is an .xls workbook, or has a password: save it as plain .xlsx or CSV",
    rb"PK.{28}mimetype": "is an OpenDocument file: save it as .xlsx or CSV",
    rb"ARROW1\0": "is an Arrow or Feather file: save it as Parquet or CSV",
    rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd": "is a 7z, RAR or Zstandard archive: use zip or tar",
    rb"(?i:\s*<(!doctype|html|\?xml))": "is a web page or XML: download the data file itself",
    rb'\s*(\[\s*[\[{]|\{\s*")': "is JSON: save it as CSV",
}


def convert(submission: Submission, paths: Sequence[Path], scratch: Path, folder: Path) -> None:
    """Fills `folder` from the submission's files, which lie at `paths`. Archives are deleted."""
    reading = Reading(Options.model_validate(submission.options), folder)
    files = [Entry(file.name, path) for file, path in zip(submission.files, paths, strict=True)]
    entries = sorted(Unpacker(scratch, reading).unpack(files, as_folders=len(files) > 1))
    if not entries:
        raise DataError(f"There are no data files in {files[0].name}: check what was packed.")
    if twice := [name for name, n in Counter(entry.name for entry in entries).items() if n > 1]:
        raise DataError(f"The upload holds {quoted(twice)} more than once: keep one of each name.")
    chosen, entries = _choose_format(entries, reading)
    _refuse_other_options(submission.options, chosen.options + chosen.upload_options, chosen.name)
    contents = chosen.store(entries, reading)
    description = Description(
        submission=submission,
        uploaded_at=datetime.now(UTC),
        read_as=chosen.name,
        contents=contents,
        guesses=tuple(reading.guesses),
    )
    description.model_copy(update={"preview": _preview(folder, description)}).write(folder)


def read_files(files: Sequence[Entry], reading: Reading, wanted: ExpectedInputs) -> Unlabelled:
    """Inputs for a model, in the order of the files, and by name within an archive.

    Archives are deleted once they are unpacked.
    """
    entries = Unpacker(reading.folder, reading).unpack(files, as_folders=True)
    if not entries:
        raise DataError("There are no data files among those given: check the folder or archive.")
    chosen, ours = _choose_format(entries, reading)
    # An archive may hold anything, but whoever names a file expects an answer for it.
    unread = set(entries) - set(ours)
    if stray := next((file for file in files if file in unread and "/" not in file.name), None):
        raise DataError(
            f"{stray.name} is damaged, or is not in the format of {ours[0].name}: send files of "
            "one kind at a time."
        )
    _refuse_other_options(reading.options.given(), chosen.options, f"predicting from {chosen.name}")
    return chosen.read_inputs(ours, reading, wanted)


def _choose_format(entries: list[Entry], reading: Reading) -> tuple[Format, list[Entry]]:
    """The format that most of the bytes are in, and its files."""
    groups: dict[Format | None, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(_recognise(entry), []).append(entry)
    names = [group.name for group in groups if group]
    if (wanted := reading.options.format) and wanted not in names and names:
        raise DataError(
            f"The option `format` is {wanted!r:.60}, but the files are {quoted(names)}."
        )
    candidates = [g for g in groups if not wanted or g is None or g.name == wanted]
    sizes = {g: sum(entry.path.stat().st_size for entry in groups[g]) for g in candidates}
    chosen = max(candidates, key=lambda g: (bool(g and wanted), sizes[g]))
    if chosen is None:
        culprit = max(groups[None], key=lambda entry: entry.path.stat().st_size)
        known = ", ".join(known.name for known in FORMATS)
        reason = _why_unreadable(culprit.head()) or f"is in none of the formats {known}: convert it"
        raise DataError(f"{culprit.name} {reason}.")
    ours = groups.pop(chosen)
    others = [entry for group in groups.values() for entry in group]
    # A file that is named like the ones that are read, and is unlike them, is one of them gone bad.
    suffixes = {Path(entry.name).suffix.lower() for entry in ours} - {""}
    for entry in others:
        if Path(entry.name).suffix.lower() in suffixes:
            raise DataError(f"{entry.name} is empty or damaged: replace it, or remove it.")
    if others:
        reading.guess(
            f"Only the {chosen.name} files are read, and not {quoted(e.name for e in others)}. "
            "The option `format` changes that."
        )
    return chosen, ours


def _recognise(entry: Entry) -> Format | None:
    head = entry.head()
    return None if _why_unreadable(head) else next((f for f in FORMATS if f.recognises(head)), None)


def _why_unreadable(head: bytes) -> str | None:
    return next((why for start, why in UNREADABLE.items() if re.match(start, head, re.S)), None)


def _preview(folder: Path, description: Description) -> Preview:
    try:
        data = Data(dataset=description.submission.name, group=True, validation=0)
        view = open_view(folder, description, data, "auto")
    except (FieldError, DataError) as error:
        if isinstance(description.contents, Arrays):
            raise
        # A job can still use a table, by giving its columns other roles.
        where = f"{error.key}: " if isinstance(error, FieldError) else ""
        return Preview(problem=f"{where}{error}")
    counts = view.labels.counts
    return Preview(info=view.info, class_counts=tuple(counts.values()) if counts else None)


def _refuse_other_options(given: Iterable[str], allowed: Sequence[str], subject: str) -> None:
    if others := set(given) - {"format", *allowed}:
        raise DataError(
            f"The option `{min(others)}` does not apply to {subject} files: remove it. They take "
            f"{', '.join(['format', *allowed])}."
        )
