"""Image files. Those of an upload lie in one folder for each class."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np

from bnode.data.arrays import DataError
from bnode.data.files import Entry, Reading, quoted
from bnode.data.formats.format import Entries, Format
from bnode.data.formats.image_pixels import ImageHeader, decode, inspect
from bnode.data.formats.split_names import SPLITS, split_named, split_of
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled
from bnode.data.uploads.description import INPUTS_FILE, LABELS_FILE, Arrays, Column
from bnode.data.uploads.limits import CLASSES, PIXELS
from bnode.data.uploads.raw import writing_npy
from bnode.spec.dataset import Shape

SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP"
    rb"|P[2356]\r?\n[#\d]|P[56] \d+ \d+ 255\s",
    re.DOTALL,
)
# Images of mixed sizes are mostly photographs, far larger than a network wants them.
LONGEST_GUESSED_SIDE = 256


Folders = tuple[str, ...]


class Labelled(NamedTuple):
    entry: Entry
    label: str


class Images(Format):
    name = "image"
    options = ("shape",)

    def recognises(self, head: bytes) -> bool:
        return bool(SIGNATURE.match(head))

    def store(self, entries: Entries, reading: Reading) -> Arrays:
        splits = _label_by_folder(entries, reading)
        examples = [example for split in splits.values() for example in split]
        codes = {name: code for code, name in enumerate(sorted({e.label for e in examples}))}
        CLASSES.check(len(codes), "The upload")
        traits = Counter(inspect(example.entry) for example in examples)
        shape = _choose_shape(traits, reading)
        _list_conversions(traits, shape, reading)

        all_deep = all(kind.deep for kind in traits)
        dtype: Literal["uint8", "float32"] = "float32" if all_deep else "uint8"
        size_bytes = len(examples) * math.prod(shape) * np.dtype(dtype).itemsize
        subject = f"At {list(shape)} each (see the option `shape`), the upload"
        reading.check_room(size_bytes, subject)
        with writing_npy(reading.folder / INPUTS_FILE, (len(examples), *shape), dtype) as append:
            for example in examples:
                pixels = decode(example.entry, shape)
                append(pixels if all_deep else pixels.round())
        with writing_npy(reading.folder / LABELS_FILE, (len(examples), 1), np.float64) as append:
            append(np.array([codes[example.label] for example in examples]))
        return Arrays(
            splits={name: len(split) for name, split in splits.items()},
            input_shape=shape,
            input_dtype=dtype,
            labels=Column(name="the folders' names", type="text", values=tuple(codes)),
        )

    def read_inputs(self, entries: Entries, reading: Reading, wanted: ExpectedInputs) -> Unlabelled:
        shape = wanted.input_shape
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise DataError(
                f"{entries[0].name} is an image, and the model takes examples shaped "
                f"{list(shape)}: send them in the form of its training data."
            )
        wanted.check_count(len(entries))
        traits = [inspect(entry) for entry in entries]
        _list_conversions(Counter(traits), shape, reading)
        stretched = sum((kind.height, kind.width) != shape[1:] for kind in traits)
        changes = {
            f"are stretched to height {shape[1]} and width {shape[2]}": stretched,
            "are colour, and are made grey": sum(shape[0] == 1 and not t.grey for t in traits),
        }
        _report(Counter(changes), len(traits), reading)
        values = np.empty((len(entries), *shape), np.float32)
        for index, entry in enumerate(entries):
            pixels = decode(entry, shape)
            values[index] = pixels.round() if wanted.precedent.whole_pixels else pixels
        return Unlabelled(values, [entry.name for entry in entries])


def _choose_shape(traits: Counter[ImageHeader], reading: Reading) -> Shape:
    channels = 1 if all(kind.grey for kind in traits) else 3
    if given := reading.options.shape:
        shape = (channels, *given * (2 // len(given))) if len(given) < 3 else tuple(given)
        if shape[0] not in (1, 3):
            raise DataError("For images, the option `shape` is [1 or 3 channels,] height, width.")
        PIXELS.check(shape[1] * shape[2], "The option `shape`")
        return shape
    sizes = Counter((kind.height, kind.width) for kind in traits.elements())
    ((height, width), count), *others = sizes.most_common()
    if others:
        if 2 * count <= sizes.total():
            height, width = map(median_low, zip(*sizes.elements(), strict=True))
        scale = min(1, LONGEST_GUESSED_SIDE / max(height, width))
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        reading.guess(
            f"The images have {len(sizes):,} sizes, and are all stretched to height {height} and "
            f"width {width}. The option `shape` changes that."
        )
    return channels, height, width


def _list_conversions(traits: Counter[ImageHeader], shape: Shape, reading: Reading) -> None:
    changes: Counter[str] = Counter()
    for kind, count in traits.items():
        changes["are turned upright, as their EXIF data says"] += count * kind.turned
        changes["have transparency, and are laid on white"] += count * kind.transparent
        changes["have 16 bits, and are scaled to 0..255"] += count * kind.deep
        changes["are grey, and are made colour"] += count * (kind.grey and shape[0] == 3)
    _report(changes, traits.total(), reading)


def _report(changes: Counter[str], total: int, reading: Reading) -> None:
    for change, count in (+changes).items():
        reading.guess(f"{count:,} of the {total:,} images {change}.")


def _label_by_folder(entries: Sequence[Entry], reading: Reading) -> dict[str, list[Labelled]]:
    """Each split's images and their classes. Split folders may be above class folders, or below."""
    by_folders: dict[Folders, list[Entry]] = {}
    for entry in entries:
        by_folders.setdefault(tuple(entry.name.split("/")[:-1]), []).append(entry)
    splits: dict[str, list[Labelled]] = {}
    for split, paths in _by_split(list(by_folders), reading).items():
        rests = list(paths.values())
        # What all share merely wraps the classes, unless the split has one class only.
        shared = _shared_depth(rests) if len(rests) > 1 else max(0, len(rests[0]) - 1)
        if loose := [by_folders[path][0].name for path, rest in paths.items() if not rest[shared:]]:
            if split != "test" or len(paths) > 1:
                raise DataError(
                    f"{loose[0]} is not in one of several class folders: give each class a "
                    "folder, as in cats/1.png and dogs/2.png."
                )
            reading.guess(f"The test images have no class folders, and are left out: {loose[0]}.")
            continue
        if nested := ["/".join(path) for path, rest in paths.items() if rest[shared + 1 :]]:
            reading.guess(f"Folders within a class folder count as that class: {quoted(nested)}.")
        splits[split] = [
            Labelled(entry, rest[shared])
            for path, rest in paths.items()
            for entry in by_folders[path]
        ]
    trained = {example.label for example in splits["train"]}
    if unseen := {example.label for examples in splits.values() for example in examples} - trained:
        reading.guess(
            f"These are kept as classes, with no training images: {quoted(sorted(unseen))}."
        )
    return splits


def _by_split(paths: list[Folders], reading: Reading) -> dict[str, dict[Folders, Folders]]:
    """Each split's paths, and what is left of each without the split's folder."""
    top = _shared_depth(paths)
    for depth in (top, top + 1):
        names = {path[depth] if len(path) > depth else "" for path in paths}
        found = {name: split_of(name) for name in sorted(names)}
        if None not in found.values() and "train" in found.values():
            taken = ", ".join(f"{name!r} for {split}" for name, split in found.items())
            reading.guess(f"Folders are taken for splits: {taken}.")
            splits = {
                split: {p: p[top:depth] + p[depth + 1 :] for p in paths if found[p[depth]] == split}
                for split in SPLITS
            }
            return {split: members for split, members in splits.items() if members}
        # A class may be called "train", but hardly beside one that is called "test".
        if len({split_named(name) for name in names} - {None}) > 1:
            raise DataError(
                f"The images lie in {quoted(sorted(name or '.' for name in names))}: with split "
                "folders, one must be train, and each image must be in train, validation or test."
            )
    return {"train": {path: path[top:] for path in paths}}


def _shared_depth(paths: list[Folders]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
